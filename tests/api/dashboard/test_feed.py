"""What the server sends: the files, and the stream of summaries."""

import contextlib
from collections import Counter

import pytest
from hatchling.builders.wheel import WheelBuilder

from builders import NOW, node, pool
from rigs.api import POOLS
from rigs.programs import CHECKOUT
from rigs.waiting import eventually
from trueup.api.dashboard import feed, pages
from trueup.api.http.exchange import Access, Caller
from trueup.rollout.service import SERVICE as ROLLOUT
from trueup_schemas.assignments import Drift, Failure, FailureReason, Phase, Presence
from trueup_schemas.drains import DrainResult
from trueup_schemas.nodes import Node
from trueup_schemas.targets import Target

pytestmark = pytest.mark.slow

OLD = Target(config="rendered-worker-old", blob="sha256:old")


def test_the_wheel_holds_every_file_that_is_served():
    wheel = WheelBuilder(str(CHECKOUT))
    shipped = {file.distribution_path for file in wheel.recurse_included_files()}
    served = {route.path.rpartition("/")[2] or "index.html" for route in pages.routes()}

    assert {"index.html", "main.js"} < served
    assert {f"trueup/api/dashboard/static/{name}" for name in served} <= shipped


def test_the_files_need_no_token_and_the_feed_does(site):
    anyone = site.api.client("")

    for route in pages.routes():
        policy = anyone.get(route.path).raise_for_status().headers["content-security-policy"]
        assert policy.startswith("default-src 'none';") and "unsafe" not in policy
    assert anyone.get("/dashboard/feed").status_code == 401
    assert site.api.reader.get("/dashboard/feed.py").status_code == 404


def test_each_node_has_one_state_and_the_states_add_up_to_the_pools_status(site):
    failure = Failure(reason=FailureReason.STAGING_FAILED, message="no room", target=site.target)
    site.plane.put(
        pool("red"),
        pool("blue"),
        *site.worker("done"),
        *site.worker("behind", current=OLD, phase=Phase.STAGED, pending=site.target),
        *site.worker("rebooting", current=OLD, phase=Phase.REBOOTING, online=False),
        *site.worker("gone", online=False),
        *site.worker("cordoned", resource=node("cordoned", unschedulable=True)),
        *site.worker("stuck", current=OLD, phase=Phase.DRAINING),
        DrainResult(name="stuck", request="1", state="Draining", since=NOW, blocker="a budget"),
        *site.worker("drifted", drift=(Drift(path="/etc/a", difference="content mismatch"),)),
        *site.worker("failed", current=OLD, failure=failure),
        *site.worker("torn", resource=node("torn", "red", "blue")),
    )
    site.plane.start(ROLLOUT)

    def settled():
        served = site.api.reader.get(f"{POOLS}/worker")
        return "BudgetInUse" in served.text and served.json()["status"]

    status = eventually(settled)

    with site.frames() as frames:
        frame = next(frames)

    assert {name: tile[:3] for name, tile in frame["nodes"].items()} == {
        "done": ["worker", "updated", ""],
        "behind": ["worker", "waiting", "Staged"],
        "rebooting": ["worker", "updating", "Rebooting"],
        "gone": ["worker", "silent", ""],
        "cordoned": ["worker", "blocked", "Cordoned"],
        "stuck": ["worker", "blocked", "DrainBlocked"],
        "drifted": ["worker", "degraded", "Drift"],
        "failed": ["worker", "degraded", "StagingFailed"],
        "torn": ["", "unpooled", "Contested"],
    }
    states = Counter(state for _, state, *_ in frame["nodes"].values())
    [shown] = [summary for summary in frame["pools"] if summary["name"] == "worker"]
    assert states["updated"] == status["readyMachineCount"]
    assert states["degraded"] == status["degradedMachineCount"]
    assert (shown["nodes"], shown["updated"], shown["conditions"]) == (
        status["machineCount"],
        status["updatedMachineCount"],
        [it for it in status["conditions"] if it["type"] not in ("Reconciling", "Stalled")],
    )


def test_later_frames_hold_only_the_nodes_that_changed(site):
    site.plane.put(*site.worker("a"), *site.worker("b"))
    with site.frames() as frames:
        assert {"a", "b"} <= next(frames)["nodes"].keys()
        changes = (frame["nodes"] for frame in frames if "nodes" in frame)

        site.plane.put(Presence(name="a", online=False, since=NOW))
        assert next(changes) == {"a": ["worker", "silent", "", None, False]}
        site.plane.delete(Node, "b")
        assert next(changes) == {"b": None}


def test_a_quiet_feed_sends_heartbeats_until_its_token_is_revoked(site, monkeypatch):
    monkeypatch.setattr(feed, "HEARTBEAT_SECONDS", 0.05)
    site.api.tokens["brief"] = Caller("brief", Access.READER)
    with site.frames("brief") as frames:
        assert "pools" in next(frames)
        beat = next(frame for frame in frames if "pools" not in frame)
        assert beat == {"user": "brief", "admin": False, "revision": beat["revision"]}

        del site.api.tokens["brief"]
        list(frames)
    assert site.api.client("brief").get("/dashboard/feed").status_code == 401


def test_a_viewer_over_the_limit_is_told_so_until_another_leaves(site, monkeypatch):
    def admitted(stack):
        answer = stack.enter_context(site.api.reader.stream("GET", "/dashboard/feed"))
        if answer.is_error:
            assert b"which is the limit" in answer.read()
        return answer.is_success

    monkeypatch.setattr(feed, "MOST_VIEWERS", 1)
    for _ in range(2):
        with contextlib.ExitStack() as stack:
            eventually(lambda: admitted(stack))
            assert not admitted(stack)
