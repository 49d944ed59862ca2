"""Policies, builds and MachineSets on the page. Most of these fleets run in memory."""

import re
from datetime import UTC, datetime

import msgspec
import pytest
from msgspec.structs import replace

from builders import disruption_policy, machine_config, node, policy, pool, report, with_metadata
from rigs.build_fleet import BASE, BuildFleet
from rigs.images import login
from rigs.machinesets import NAMESPACE, aws, machine_set
from trueup.api.dashboard import feed, limits
from trueup.api.dashboard.summary import summarise
from trueup_schemas.assignments import Presence
from trueup_schemas.builds import NewerImage, Resolution
from trueup_schemas.gates import Gate
from trueup_schemas.image_updates import ImageUpdates
from trueup_schemas.machines import MachineSet
from trueup_schemas.policies import After, CanaryStep, Topology
from trueup_schemas.resource import LabelSelector

MARKUP = '<img src=x onerror="alert(1)"><b class="made">&amp;</b>'
CANARIES = LabelSelector(match_labels={"canary": "true"})


@pytest.fixture
def show(site, page, monkeypatch):
    """Make the feed summarise an in-memory fleet, and open the page or let it follow."""

    def show(fleet, place=""):
        summary = summarise(fleet, fleet.now)
        monkeypatch.setattr(feed, "summarise", lambda *_: summary)
        site.plane.put(Presence(name="wakes-the-feed", online=True, since=datetime.now(UTC)))
        if page.url == "about:blank":
            page.goto(site.address(place=place))
        return page.get_by_role("region", name="Pool worker")

    return show


def row(card, term):
    return card.get_by_role("group", name="Limits").locator(f"dt:text-is('{term}') + dd")


def racked(table, racks, **topology):
    table.apply(pool(max_unavailable="100%"))
    for index, rack in enumerate(racks):
        table.join(node(f"n{index}", labels={"rack": rack} if rack else {}))
    table.apply(policy(topology=Topology(key="rack", **topology)))


@pytest.mark.slow
def test_nodes_are_grouped_by_zone_with_each_zones_budget_and_turn(table, show, page, expect):
    racked(table, ["b", "a", None, "a", "b", "a"], max_unavailable=2, one_at_a_time=True)
    table.change()
    card = show(table)

    expect(row(card, "Zones")).to_have_text("by rack, one at a time")
    expect(card.locator(".zone")).to_have_text(
        [
            "aIn progress0 of 3 updated · 2 of 2 out",
            "b0 of 2 updated · 0 of 2 out",
            "No label0 of 1 updated · 0 of 2 out",
        ]
    )
    expect(card.locator(".tile .name")).to_have_text(["n1", "n3", "n5", "n0", "n4", "n2"])

    card.get_by_role("button", name="n5:").focus()
    for key, name in (("Down", "n4"), ("Right", "n2"), ("Up", "n0"), ("Left", "n5")):
        page.keyboard.press(f"Arrow{key}")
        expect(card.get_by_role("button", name=f"{name}:")).to_be_focused()
    table.finishes("n1", "n3")
    table.finishes("n5")
    show(table)
    expect(card.locator(".zone", has_text="In progress")).to_contain_text("bIn progress")
    expect(card.get_by_role("button", name="n5: Updated")).to_be_focused()


def test_a_label_with_too_many_values_does_not_divide_the_page(table, monkeypatch):
    monkeypatch.setattr(limits, "MOST_ZONES", 2)
    racked(table, "abc", max_unavailable=1)

    summary = summarise(table, table.now)

    assert summary.pools[0].limits.zones.items == ()
    assert {tile.zone for tile in summary.nodes.values()} == {None}


@pytest.mark.slow
def test_a_change_is_followed_past_each_limit(table, show, page, expect):
    table.fleet(1, "staging")
    table.fleet(5)
    table.apply(with_metadata(pool(), labels={"name": "worker"}))
    table.label("worker-3", canary="true")
    steps = CanaryStep(nodes=1, soak="90m", node_selector=CANARIES), CanaryStep(nodes=2)
    gates = (Gate(http=f"https://gate.test/{MARKUP}?token=hush"),)
    after = After(pool="staging", delay="1h")
    table.apply(
        policy(
            pool_labels={"name": "worker"}, steps=steps, gates=gates, after=after, max_failures=1
        )
    )
    table.change()
    card = show(table)
    expect(row(card, "After")).to_have_text("Waitingpool staging, plus 1h")
    expect(row(card, "Canaries")).to_contain_text("0 of 1 labelled node, soak 1h30m2 nodes")
    expect(card.get_by_role("button", name="canary")).to_have_text(re.compile("worker-3"))

    table.waves()
    table.wait(hours=1)
    show(table)
    expect(row(card, "After")).to_have_text("pool staging, plus 1h")
    expect(row(card, "Gates")).to_have_text(f"Askinghttps://gate.test/{MARKUP}")
    table.gates_say("it said no")
    show(table)
    expect(row(card, "Gates")).to_contain_text("Closed")
    assert page.locator("main img, main .made").count() == 0
    assert b"hush" not in msgspec.json.encode(summarise(table, table.now))

    table.gates_say()
    table.finishes("worker-3")
    show(table)
    expect(row(card, "After")).to_contain_text("Promoted")
    expect(row(card, "Canaries")).to_contain_text("1 labelled node, soaking until")
    expect(row(card, "Gates")).to_have_text(f"https://gate.test/{MARKUP}")

    table.wait(minutes=90)
    table.finishes(*table.gates_say())
    table.fails(*table.gates_say())
    show(table)
    expect(row(card, "Canaries")).to_contain_text("1 labelled node, passed2 nodes, passed")
    expect(row(card, "Failures")).to_have_text("1 failed, 1 allowed")
    table.fails(*table.gates_say())
    show(table)
    expect(row(card, "Failures")).to_have_text("Halted2 failed, 1 allowed")


@pytest.mark.slow
def test_a_pool_links_to_its_build_and_the_builds_in_use_are_marked(show, page, expect):
    fleet = BuildFleet()
    base = machine_config("00-base", os_image_url=BASE)
    fleet.apply(pool(), login(), base, disruption_policy("/etc/motd"))
    fleet.builds("unused")
    fleet.apply(node("behind"), report("behind", current=fleet.builds("old")))
    old = fleet.build.name
    fleet.builds("new")
    fleet.change()

    build = row(show(fleet), "Build")

    expect(build).to_contain_text("kept from an earlier config")
    build.get_by_role("link", name=fleet.build.name).click()
    expect(page.get_by_role("region", name="Build")).to_contain_text("In usethe pool's target")
    listed = page.get_by_role("list", name="Builds").get_by_role("link")
    expect(listed).to_have_count(3)
    expect(listed.filter(has_text="In use").locator(".name")).to_have_text([fleet.build.name, old])
    listed.filter(has_text=old).click()
    expect(page.get_by_role("region", name="Build")).to_contain_text("In useon 1 node")


@pytest.mark.slow
def test_an_updated_pool_says_that_a_newer_image_waits(show, expect):
    fleet = BuildFleet()
    following = policy(image_updates=ImageUpdates(interval="1h", delay="24h"))
    fleet.apply(pool(), following, machine_config("00-base", os_image_url="registry.test/base:9"))
    fleet.resolves(BASE)
    card = show(fleet)
    expect(card.locator(".head .badge")).to_have_text(["Updated"])

    newer = NewerImage(image=BASE.replace("bb", "cc"), since=fleet.now)
    fleet.apply(replace(fleet.get(Resolution, "worker"), newer=newer))
    show(fleet)

    expect(card.locator(".head .badge")).to_have_text(["Updated", "Newer image waiting"])


@pytest.mark.slow
def test_a_machine_set_shows_only_its_boot_image_and_that_as_text(site, page, expect):
    page.goto(site.address(place="view=machines"))
    main = page.get_by_role("main")
    expect(page.get_by_text("There are no MachineSets.")).to_be_visible()

    site.plane.put(machine_set("web", aws(MARKUP, userData="hush"), 2))

    shown = page.get_by_role("region", name="MachineSet")
    expect(shown).to_contain_text(f"Boot image{MARKUP}")
    expect(shown).to_contain_text("Not checked")
    expect(shown).to_contain_text("has 0 of 2 Machines ready")
    expect(main).to_contain_text("None found in the last day")
    assert page.locator("main img, main .made").count() == 0
    with site.frames() as frames:
        assert "hush" not in str(next(frames))

    page.get_by_role("link", name="web").click()
    site.plane.delete(MachineSet, f"{NAMESPACE}/web")
    expect(page.get_by_text(f"No such MachineSet: {NAMESPACE}/web")).to_be_visible()
