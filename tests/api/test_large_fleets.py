"""What a request about nodes costs depends on what it is sent, and not on the size of the fleet."""

import asyncio

import pytest

from builders import node, report
from rigs.api import MCO, NODES, merge, watching
from trueup.api.resources import node_history, projections
from trueup.api.resources.scopes import resolve
from trueup.api.resources.selection import Selection
from trueup.api.resources.served import CachedObject
from trueup_schemas.assignments import Phase
from trueup_schemas.nodes import MachineConfigNode, Node

NAMES = [f"n{index:02}" for index in range(40)]


@pytest.fixture(scope="module", autouse=True)
def fleet(api_plane):
    api_plane.put(*(node(name, labels={"name": name}) for name in NAMES))


@pytest.fixture
def projected(monkeypatch):
    """The names of the nodes whose objects have been made."""
    names, project = set(), projections.project

    def noting(view, kind, key):
        names.update([key] if kind in (Node, MachineConfigNode) else [])
        return project(view, kind, key)

    monkeypatch.setattr(projections, "project", noting)
    return names


def name_of(manifest):
    return manifest["metadata"]["name"]


def test_no_node_is_projected_but_those_that_are_sent(api_plane, projected):
    http = api_plane.api().http
    since = http.get(NODES, params={"limit": 2}).json()["metadata"]["resourceVersion"]
    api_plane.put(*(report(name, serial=1) for name in NAMES))

    http.get(f"{MCO}/v1/machineconfignodes/n10").raise_for_status()
    merge(http, f"{NODES}/n11", {"metadata": {"labels": {"a": "b"}}}).raise_for_status()
    assert len(http.get(NODES, params={"labelSelector": "name=n12"}).json()["items"]) == 1
    with watching(http, NODES, fieldSelector="metadata.name=n13", resourceVersion=since) as events:
        assert name_of(next(events)["object"]) == "n13"

    assert projected == {"n00", "n01", "n10", "n11", "n12", "n13"}


def test_a_list_and_its_watch_outlast_more_changes_than_are_remembered(api_plane):
    http = api_plane.api(watch_events=2).http
    whole, first = http.get(NODES).json(), http.get(NODES, params={"limit": 30}).json()
    api_plane.put(*(report(name, phase=Phase.REBOOTING) for name in NAMES[35:]), node("n355"))
    api_plane.delete(Node, "n30")

    rest = http.get(NODES, params={"continue": first["metadata"]["continue"]}).json()
    with watching(http, NODES, resourceVersion=whole["metadata"]["resourceVersion"]) as events:
        seen = {name_of(it["object"]): it["type"] for it in (next(events) for _ in range(7))}

    assert first["items"] + rest["items"] == whole["items"]
    assert seen == dict.fromkeys(NAMES[35:], "MODIFIED") | {"n355": "ADDED", "n30": "DELETED"}


def test_a_list_that_is_abandoned_is_forgotten(api_plane, monkeypatch):
    monkeypatch.setattr(node_history, "SNAPSHOT_SECONDS", 0)
    http = api_plane.api(watch_events=1).http
    first = http.get(NODES, params={"limit": 2}).json()
    api_plane.put(*(report(name, serial=2) for name in NAMES[:3]))

    assert http.get(NODES, params={"continue": first["metadata"]["continue"]}).status_code == 410


def test_a_report_that_changes_nothing_served_sends_no_event(api, api_plane):
    api_plane.put(report("n20", serial=3))
    with watching(api.http, NODES, fieldSelector="metadata.name=n20") as events:
        next(events)
        api_plane.put(report("n20", serial=4))
        api.http.get(f"{NODES}/n20")
        api_plane.put(report("n20", serial=4, phase=Phase.REBOOTING))

        assert "Rebooting" in next(events)["object"]["metadata"]["annotations"].values()


async def test_other_requests_are_served_during_a_scan_that_selects_nothing():
    objects = {name: CachedObject.of(name, {"metadata": {}}, 1) for name in NAMES}
    selection = Selection.of(resolve(NODES), {"labelSelector": "absent"})
    other = asyncio.create_task(asyncio.Event().wait())
    other.cancel()

    assert [served async for served in selection.scan(objects, NAMES)] == []
    assert other.done()
