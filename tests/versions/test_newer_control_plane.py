"""This release's agent, if a newer control plane sends it more than it understands."""

import json

import msgspec
import pytest
from msgspec.structs import replace

from rigs.agents import FaultyHost, ScriptedControlPlane, goal, policy, running, sandbox
from trueup.agent.control import Goal
from trueup.core.domain import digests
from trueup.core.protocol import gateway_client
from trueup_schemas.assignments import FailureReason
from trueup_schemas.messages import Delivered

ONE, TWO = (goal({"/etc/app.conf": text}) for text in ("one", "two"))


class NewerControlPlane(ScriptedControlPlane):
    """Its answers are edited as JSON, and then read as the agent reads a gateway's."""

    edit = None

    async def exchange(self, report, traceparent):
        delivery = await super().exchange(report, traceparent)
        answer = Delivered(delivery=delivery, revision=1, mark="", beat_seconds=10)
        data = json.loads(msgspec.json.encode(answer)) | {"load": 0.5}
        if self.edit:
            self.edit(data["delivery"])
        return gateway_client._answer(json.dumps(data).encode()).delivery


@pytest.fixture
async def host(tmp_path):
    with sandbox(tmp_path, FaultyHost) as host:
        yield host


@pytest.fixture
async def plane(host):
    plane = NewerControlPlane()
    async with running(host, plane):
        plane.assign(ONE, policy=policy({"/": "None"}))
        await plane.answer()
        yield plane


async def refusal(host, plane):
    report = await plane.answer()
    assert (report.current, host.config, host.actions) == (ONE.target, "one", [])
    assert report.failure.reason == FailureReason.UNSUPPORTED
    return report.failure.message


async def test_a_config_with_a_new_field_is_refused_and_not_reported_as_a_success(host, plane):
    spec = json.loads(msgspec.json.encode(TWO.spec)) | {"flatpaks": ["nginx"]}
    spec["config"]["storage"]["files"][0]["secretKeyRef"] = {}
    blob = digests.of_bytes(data := json.dumps(spec).encode())
    plane.assign(Goal(replace(TWO.target, blob=blob), TWO.spec))
    plane.blobs[blob] = data
    assert "has config.storage.files[0].secretKeyRef, flatpaks, " in await refusal(host, plane)


def new_action(delivery):
    delivery["assignment"]["policy"] = {"files": [{"path": "/", "actions": [{"type": "Kexec"}]}]}


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        (new_action, "assignment.policy.files[0].actions[0].type=Kexec"),
        (lambda delivery: delivery["assignment"].update(gate="open"), "assignment.gate"),
        (lambda delivery: delivery.update(secrets={}), "secrets"),
        (lambda delivery: delivery["assignment"]["target"].update(needs=["users"]), "users"),
    ],
)
async def test_a_delivery_with_something_new_is_read_and_refused_by_name(host, plane, edit, named):
    plane.edit = edit
    plane.assign(TWO)
    assert f"it needs {named}, which " in await refusal(host, plane)

    plane.edit = None
    plane.amend()
    assert (await plane.answer()).current == TWO.target
