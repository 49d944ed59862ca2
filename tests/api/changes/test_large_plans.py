"""A saved plan for a large pool stays small, and still goes stale with any of its nodes."""

import pytest

from builders import machine_config, node
from trueup.api.changes import routes, saved_plans
from trueup_schemas.nodes import Node


@pytest.fixture(scope="module")
def http(api_plane):
    api_plane.put(*(node(f"n{number}") for number in range(5)))
    return api_plane.api(routes=routes.routes(b"key")).http


@pytest.mark.parametrize(
    ("meanwhile", "code"),
    [
        (lambda plane: plane.put(node("elsewhere", "master")), 200),
        (lambda plane: plane.put(node("n0", labels={"rack": "9"})), 409),
        (lambda plane: plane.put(node("new")), 409),
        (lambda plane: plane.delete(Node, "n1"), 409),
    ],
)
def test_one_digest_stands_for_many_nodes(http, api_plane, monkeypatch, meanwhile, code):
    monkeypatch.setattr(saved_plans, "NODES_NAMED", 2)
    manifest = machine_config("a", {"/etc/a": "1"}).manifest()
    edits = [{"kind": "MachineConfig", "name": "a", "manifest": manifest}]
    saved = http.post("/trueup/v1/plan", json={"edits": edits, "save": True}).json()["saved"]
    meanwhile(api_plane)

    asked = {"edits": saved["edits"], "basis": saved["basis"], "dryRun": True}
    answer = http.post("/trueup/v1/changes", json=asked)

    assert [name for name in saved["basis"]["versions"] if "Node" in name] == ["Node/*"]
    assert (answer.status_code, "the plan is stale" in answer.text) == (code, code == 409)
