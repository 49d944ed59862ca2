"""A pool that follows the tag of its OS image."""

import json
from datetime import timedelta

import pytest

from builders import machine_config, policy, pool, rollout_policy
from rigs.build_fleet import BuildFleet
from rigs.images import ImageFleet
from rigs.registry import os_files
from rigs.waiting import eventually
from trueup.api.rules.admission.parsing import parse
from trueup.builder.rules import following
from trueup.core.domain.refusal import Refused
from trueup_schemas.builds import Resolution
from trueup_schemas.image_updates import ImageUpdates

A, B, C = (f"registry.test/base@sha256:{digit * 64}" for digit in "abc")


def updates(name="updates", **fields):
    return policy(name, image_updates=ImageUpdates(**fields))


@pytest.fixture
def fleet():
    fleet = BuildFleet()
    base = machine_config("00-base", os_image_url="registry.test/base:stable")
    fleet.apply(pool(), base, updates(interval="10m", delay="1h"))
    fleet.resolves(A)
    return fleet


def finds(fleet, image, minutes_later):
    fleet.now += timedelta(minutes=minutes_later)
    known = fleet.get(Resolution, "worker")
    fleet.play(following.after_answer(fleet, known, image, fleet.now, fleet.now))
    fleet.settle()
    return fleet.goal.target.image


@pytest.mark.parametrize("meanwhile", [A, C])
def test_an_image_that_loses_the_tag_starts_its_delay_again(fleet, meanwhile):
    checks = [(B, 0), (meanwhile, 30), (B, 20), (B, 59), (B, 1)]
    assert [finds(fleet, *check) for check in checks] == [A, A, A, A, B]


def test_the_longest_delay_and_the_shortest_interval_hold(fleet):
    fleet.apply(updates("other", interval="1m"))
    hold = following.Schedule(timedelta(minutes=1), timedelta(hours=1))
    assert following.schedule_of(fleet, "worker") == hold


def test_a_waiting_image_is_forgotten_once_no_policy_asks_for_it(fleet):
    finds(fleet, B, 0)
    fleet.apply(policy("updates"))
    assert finds(fleet, B, 120) == A
    fleet.apply(updates(interval="10m", delay="1h"))
    assert finds(fleet, B, 0) == A


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({}, "interval: is missing"),
        ({"interval": "0s"}, "interval: is too short"),
        ({"interval": "1h", "delay": "2d"}, "delay: '2d' is not a duration"),
    ],
)
def test_a_schedule_that_makes_no_sense_is_refused(fields, words):
    with pytest.raises(Refused, match=words):
        parse(rollout_policy("updates", imageUpdates=fields))


@pytest.mark.slow
def test_a_node_boots_the_new_image_after_its_delay_and_an_outage_takes_nothing(tmp_path, registry):
    def explains(reason):
        def probe():
            causes = json.loads(fleet.trueup("explain", "mcp/worker", "-ojson").stdout)["causes"]
            return next((cause["message"] for cause in causes if cause["reason"] == reason), "")

        return eventually(probe)

    def following_after(delay):
        return rollout_policy("updates", imageUpdates={"interval": "1s", "delay": delay})

    old = registry.push("followed:stable", os_files("Old"))
    with ImageFleet(tmp_path, registry, nodes="worker=1") as fleet:
        base = machine_config("00-base", os_image_url=f"{registry.host}/followed:stable")
        fleet.apply(base, following_after("1h"))
        fleet.wait()

        new = registry.push("followed:stable", os_files("New"))
        assert new in explains("NewerImageWaiting")
        plan = fleet.trueup("plan", "-ojson", "-f-", stdin=json.dumps(base.manifest()))
        assert new in "".join(json.loads(plan.stdout)["warnings"])
        with registry.down():
            # A check that was under way when the registry stopped fails with another message.
            eventually(lambda: "connection refused" in explains("ImageCheckFailed"))
            assert ("Updated" in fleet.holding(), fleet.images()) == (True, {old})

        fleet.apply(following_after("1s"))
        eventually(lambda: fleet.images() == {new})
        fleet.wait()
        assert new in fleet.kubectl("get", "events", "-A", "-ojson").stdout
        changes = json.loads(fleet.trueup("history", "-ojson").stdout)["items"]
        assert new not in {it.get("image") for change in changes for it in change["rollouts"]}
