"""Lists in pages, and lists and watches of metadata only."""

import json

import pytest

from builders import machine_config, node, with_metadata
from rigs.api import CONFIGS, NODES
from trueup.api.resources.selection import Selection
from trueup_schemas.names import LAST_APPLIED
from trueup_schemas.nodes import Node

NAMES = [f"n{index}" for index in range(5)]
OUTLINE = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1"


@pytest.fixture(autouse=True)
def nodes(api_plane):
    api_plane.put(*(node(name, labels={"odd": str(int(name[1]) % 2)}) for name in NAMES))


def following(http, page, **query):
    return http.get(NODES, params={"continue": page["metadata"]["continue"], **query})


def names(page):
    return [item["metadata"]["name"] for item in page["items"]]


def test_pages_show_the_list_as_it_was_at_the_first_whichever_copy_serves_them(api, api_plane):
    other = api_plane.api()
    whole, first = api.http.get(NODES).json(), api.http.get(NODES, params={"limit": 2}).json()
    assert first["metadata"]["remainingItemCount"] == 3

    api_plane.put(node("n2", labels={"changed": "yes"}), node("n25"))
    api_plane.delete(Node, "n4")
    second = following(other.http, first, limit=2).json()
    third = following(api.http, second, limit=2).json()
    exact = {
        "resourceVersionMatch": "Exact",
        "resourceVersion": whole["metadata"]["resourceVersion"],
    }

    assert first["items"] + second["items"] + third["items"] == whole["items"]
    assert third["metadata"] == whole["metadata"]
    assert api.http.get(NODES, params=exact).json() == whole
    api_plane.delete(Node, "n25")


def test_a_limit_counts_selected_objects(api):
    query = {"limit": 2, "labelSelector": "odd=0"}
    first = api.http.get(NODES, params=query).json()
    assert names(first) == ["n0", "n2"] and "remainingItemCount" not in first["metadata"]
    assert names(following(api.http, first, **query).json()) == ["n4"]


@pytest.mark.parametrize("query", [{}, {"fieldSelector": "spec.unschedulable=false"}])
def test_a_page_does_not_examine_the_objects_of_later_pages(api, monkeypatch, query):
    examined, selects = [], Selection.selects
    monkeypatch.setattr(
        Selection, "selects", lambda self, it: examined.append(it.key) or selects(self, it)
    )
    assert names(api.http.get(NODES, params={"limit": 2, **query}).json()) == NAMES[:2]
    assert examined == NAMES[:3]


def test_the_count_of_remaining_objects_is_that_of_the_namespace(api):
    for namespace in ("default", "openshift-config"):
        for name in "abc":
            path = f"/api/v1/namespaces/{namespace}/configmaps"
            api.http.post(path, json={"metadata": {"name": name}}).raise_for_status()
    first = api.http.get("/api/v1/namespaces/default/configmaps?limit=1").json()
    assert first["metadata"]["remainingItemCount"] == 2


def test_a_page_that_can_no_longer_be_served_as_it_was_is_expired(api_plane):
    forgetful = api_plane.api(watch_events=1)
    first = api_plane.api().http.get(NODES, params={"limit": 2}).json()
    api_plane.put(node("n3", labels={"a": "1"}), node("n4", labels={"a": "1"}))

    for copy in (forgetful, api_plane.api()):
        status = following(copy.http, first).json()
        assert (status["code"], status["reason"]) == (410, "Expired")


@pytest.mark.slow
def test_kubectl_follows_the_pages_of_a_table(api):
    rows = api.kubectl()("get", "nodes", "--chunk-size=2", "--no-headers").splitlines()
    assert [row.split()[0] for row in rows] == NAMES


def test_metadata_alone_is_listed_and_watched(api):
    whole = api.http.get(NODES).json()
    listed = api.http.get(NODES, headers={"Accept": OUTLINE.format("List")}).json()
    outline = {"kind": "PartialObjectMetadata", "apiVersion": "meta.k8s.io/v1"}
    assert listed["kind"] == "PartialObjectMetadataList"
    assert listed["items"] == [outline | {"metadata": item["metadata"]} for item in whole["items"]]

    query = {"watch": "true", "sendInitialEvents": "true"}
    with api.http.stream(
        "GET", NODES, params=query, headers={"Accept": OUTLINE.format("")}
    ) as answer:
        events = map(json.loads, answer.iter_lines())
        assert [next(events)["object"] for _ in NAMES] == listed["items"]
        assert next(events)["object"].items() >= outline.items()  # The bookmark.


def test_metadata_alone_hides_as_much_from_a_reader(api, api_plane):
    api_plane.put(with_metadata(machine_config("a"), annotations={LAST_APPLIED: "hush"}))
    answer = api.reader.get(f"{CONFIGS}/a", headers={"Accept": OUTLINE.format("")})
    assert answer.json()["metadata"]["annotations"] == {LAST_APPLIED: "(hidden)"}
