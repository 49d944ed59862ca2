"""The dashboard of `trueup dev`, opened at the address that it prints."""

import json
import re
import signal
from datetime import UTC, datetime

import msgspec
import pytest

from builders import machine_config
from rigs.fleet import Fleet, SplitFleet
from rigs.images import login, os_config, require_image_tools, running
from rigs.side_workloads import example_race
from rigs.waiting import eventually
from trueup.api.dashboard import pages
from trueup.races.rules.detection import SETTLE
from trueup_schemas.timelines import Race

pytestmark = pytest.mark.slow

JAEGER = "https://jaeger.test"


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, registry):
    flags = ("--jaeger-url", JAEGER, "--insecure-registry", registry.host)
    with Fleet(tmp_path_factory.mktemp("fleet"), "worker=2", flags=flags) as fleet:
        fleet.wait()
        yield fleet


@pytest.fixture
def address(fleet):
    return eventually(lambda: re.search(r"dashboard: (\S+)\n", fleet.logs()))[1]


def pause(fleet, paused):
    fleet.kubectl("patch", "mcp/worker", "--type=merge", f'-p={{"spec":{{"paused":{paused}}}}}')


def test_a_rollout_is_shown_as_explain_tells_it(fleet, address, page, expect):
    page.goto(address)
    pool = page.get_by_role("region", name="Pool worker")
    expect(page.get_by_role("banner")).to_contain_text("viewer (read-only)")

    pause(fleet, "true")
    fleet.apply(machine_config("50-motd", {"/etc/motd": "hello"}))
    expect(pool).to_contain_text("0 of 2 nodes run")
    told = json.loads(fleet.trueup("explain", "mcp/worker", "-o", "json").stdout)
    for text in (told["summary"], told["causes"][0]["message"], told["causes"][0]["command"]):
        expect(pool).to_contain_text(text)
    expect(pool.get_by_role("button", name="Waiting")).to_have_count(2)
    expect(pool).to_contain_text(re.compile(r"Change \d+ by admin .*MachineConfig/50-motd"))

    pause(fleet, "false")
    expect(pool.get_by_role("button", name="Updated")).to_have_count(2)
    expect(pool).to_contain_text("is updated: 2 of 2")
    assert [fleet.read(node, "/etc/motd") for node in fleet.nodes] == ["hello", "hello"]


def test_the_page_says_when_it_is_not_live_and_then_recovers(fleet, address, page, expect):
    page.goto(address)
    status = page.get_by_role("status")
    expect(status).to_have_text("Live")

    # The connection stays open, and nothing comes.
    fleet.parts["dev"].process.send_signal(signal.SIGSTOP)
    expect(status).to_have_text("Not live")
    expect(page.get_by_role("alert")).to_contain_text("may be out of date")
    expect(page.get_by_role("main")).to_have_css("filter", "grayscale(1)")

    fleet.restart("dev")
    expect(status).to_have_text("Live")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_an_api_that_has_lost_its_store_is_not_live(tmp_path, page, expect):
    with SplitFleet(tmp_path, "", services=("api",)) as split:
        directory = split.directory
        page.goto(pages.address(directory.site.api, directory.users.find("viewer").token))
        expect(page.get_by_role("status")).to_have_text("Live")

        split.kill("nats")

        expect(page.get_by_role("status")).to_have_text("Not live")
        assert split.parts["api"].running


def test_a_race_is_marked_in_its_writers_lanes_with_links_to_jaeger(fleet, address, page, expect):
    example_race(fleet)
    [race] = eventually(lambda: json.loads(fleet.trueup("races", "-o", "json").stdout)["items"])

    page.goto(f"{address}&view=timeline")
    races = page.get_by_role("region", name="Races")
    expect(races).to_contain_text(race["consequence"])
    races.get_by_role("link", name="MachineSet/").click()
    expect(page.get_by_role("heading", name="MachineSet/")).to_be_visible()

    rows, marks = page.locator("tr.racing"), page.locator("path.racing")
    expect(rows).to_have_count(2)
    for index, write in enumerate((race["rival"], race["stale"])):
        mark, row = marks.nth(index).bounding_box(), rows.nth(index).bounding_box()
        lane = page.locator("th").get_by_text(write["writer"], exact=True).bounding_box()
        assert lane["x"] < mark["x"] < lane["x"] + lane["width"]
        assert row["y"] < mark["y"] < row["y"] + row["height"] / 2
        link = rows.nth(index).get_by_role("link", name="Jaeger").get_attribute("href")
        assert link.startswith(f"{JAEGER}/trace/{write['traceID']}")

    sets = page.context.new_page()
    sets.goto(f"{address}&view=machines")
    expect(sets.get_by_role("list", name="MachineSets")).to_contain_text("Current1 race")
    expect(sets.get_by_role("region", name="Races")).to_contain_text(race["consequence"])
    shown = sets.get_by_role("region", name="MachineSet")
    expect(shown).to_contain_text(re.compile(r"1 from \S+, which the set no longer uses"))
    sets.close()

    # A Machine that is deleted within moments makes the race a harmless one.
    found = msgspec.convert(race, Race)
    eventually(lambda: datetime.now(UTC) > found.time + SETTLE)
    _, *remedy = races.locator("code.command").text_content().split()
    fleet.kubectl(*remedy)
    eventually(lambda: "until it was deleted" in fleet.trueup("races").stdout)
    page.get_by_role("button", name="Refresh").click()
    expect(races).to_contain_text("until it was deleted")


def test_a_reader_is_sent_nothing_that_a_build_or_a_file_holds(
    fleet, address, base_image, registry, page, expect
):
    require_image_tools()
    fleet.apply(
        login(name="hush-login"),
        machine_config("00-base", {"/etc/key": "hush-file"}, os_image_url=base_image),
        os_config(
            running("cat /etc/key; false hush-step"), registry.host, push="hush-login", pull=""
        ),
    )
    fleet.wait(condition="ImageBuildDegraded")
    [build] = [build["metadata"]["name"] for build in fleet.get("machineosbuilds")["items"]]
    views = {
        "node=worker-0": "Labels",
        "view=builds": f"Build {build} for pool worker failed.",
        "view=machines": "MachineSet",
        "view=timeline": "MachineOSConfig/worker",
    }
    # All that the page is sent, streams too, passes through one of these.
    page.add_init_script(
        """const real = fetch;
        window.fetch = async (...given) => {
            const answer = await real(...given);
            const write = (text) => { sessionStorage.sent += text; };
            const text = answer.clone().body.pipeThrough(new TextDecoderStream());
            text.pipeTo(new WritableStream({write})).catch(() => {});
            return answer;
        };"""
    )

    def sent_to(address):
        for place, last in views.items():
            page.goto("about:blank")
            page.goto(f"{address}&{place}")
            expect(page.get_by_role("main")).to_contain_text(last)
        return page.evaluate("sessionStorage.sent")

    to_reader = sent_to(address)
    assert "STEP" in to_reader and "BuildFailed" in to_reader
    assert re.findall(r"hush-file|hush-step|\"Secret\"", to_reader) == []
    page.get_by_role("link", name="Fleet").click()
    page.get_by_role("region", name="Pool worker").get_by_role("link", name=build).click()
    expect(page.get_by_role("main")).to_contain_text("a read-only token does not see its log")

    directory = fleet.directory
    to_admin = sent_to(pages.address(directory.site.api, directory.users.find("admin").token))
    assert all(text in to_admin for text in ("hush-file", "hush-step", '"Secret"'))
    page.get_by_role("link", name="Builds").click()
    expect(page.get_by_role("region", name="Log")).to_contain_text("hush-file")
