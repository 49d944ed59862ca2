import json

import pytest

from builders import NOW
from trueup_schemas.assignments import Presence

pytestmark = pytest.mark.slow

NODES = 2000


def test_two_thousand_nodes_stay_usable(site, page, expect):
    site.put_many(record for index in range(NODES) for record in site.worker(f"worker-{index}"))
    with site.frames() as frames:
        assert len(json.dumps(next(frames))) < 65 * NODES
    browser = page.context.new_cdp_session(page)
    browser.send("Performance.enable", {"timeDomain": "threadTicks"})

    def work():
        """The page's own processor time, which a busy machine does not stretch."""
        metrics = browser.send("Performance.getMetrics")["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")

    page.goto(site.address())
    expect(page.locator(".tile")).to_have_count(NODES)
    expect(page.locator(".summary").last).to_contain_text(f"{NODES} of {NODES} nodes")
    loaded = work()
    page.evaluate(
        """() => {
            window.touched = new Set();
            const note = (changes) => changes.forEach((change) => touched.add(change.target.value));
            const what = {subtree: true, attributeFilter: ["data-state", "title"]};
            new MutationObserver(note).observe(document.querySelector(".grid.small"), what);
        }"""
    )

    site.plane.put(Presence(name="worker-1234", online=False, since=NOW))
    expect(page.locator(".tile[data-state=silent]")).to_have_count(1)
    changed = work() - loaded

    assert page.evaluate("[...touched]") == ["worker-1234"]
    assert loaded < 3 and changed < 0.5
    page.locator(".filters [data-state=silent]").click()
    page.locator(".tile", has_text="worker-1234").click()
    expect(page.locator(".tile")).to_have_count(1)
    expect(page.locator(".panel")).to_contain_text("worker-1234 is not ready (no heartbeat)")
    page.locator(".filters [data-state=silent]").click()
    page.locator("[type=search]").fill("worker-199")
    expect(page.locator(".tile")).to_have_count(11)


def test_a_pool_too_large_to_draw_shows_its_troubled_nodes_and_finds_the_others(site, page, expect):
    def with_room_for_five(route):
        script = route.fetch()
        assert "MOST_DRAWN = 10000" in script.text()
        route.fulfill(response=script, body=script.text().replace("10000", "5"))

    site.put_many(record for index in range(9) for record in site.worker(f"zz-{index}"))
    site.plane.put(Presence(name="zz-8", online=False, since=NOW))
    page.route("**/grid.js", with_room_for_five)
    page.goto(site.address())

    expect(page.locator(".tile[value=zz-8]")).to_have_count(1)
    expect(page.locator(".tile")).to_have_count(5)
    expect(page.get_by_text("Only 5 are drawn")).to_be_visible()
    for index in range(9):
        page.locator("[type=search]").fill(f"zz-{index}")
        expect(page.locator(".tile")).to_contain_text([f"zz-{index}"])
