"""The state machine, on a real sandbox and a scripted control plane."""

import pytest
from msgspec.structs import replace

from builders import machine_config
from rigs.agents import FaultyHost, ScriptedControlPlane, goal, policy, running, sandbox, snapshot
from trueup.agent import goals, staging
from trueup.agent.control import Goal
from trueup.agent.rules import journal_file
from trueup.core.domain.failure import Failure
from trueup.core.runtime import backoff
from trueup.render.rules.rendering import render
from trueup_schemas.assignments import FailureReason, HealthCheck, Phase

ONE, TWO, BAD = (goal({"/etc/app.conf": text}) for text in ("one", "two", "bad"))
RESTART = policy({"/etc/app.conf": "Restart app.service"})


@pytest.fixture
async def host(tmp_path):
    with sandbox(tmp_path, FaultyHost) as host:
        yield host


@pytest.fixture
async def plane(host):
    """Its node is on ONE, and has done nothing yet."""
    plane = ScriptedControlPlane()
    async with running(host, plane):
        plane.assign(ONE, policy=policy({"/": "None"}))
        await plane.answer()
        yield plane


async def test_a_node_stages_at_once_but_changes_nothing_until_it_is_granted(host, plane):
    before = plane.reports[-1].facts.boot_id
    plane.assign(TWO, granted=False)
    staged = await plane.answer()
    assert (staged.phase, staged.pending, staged.reboots) == (Phase.STAGED, TWO.target, True)
    assert (host.config, host.actions) == ("one", [])
    plane.amend(granted=True)
    done = await plane.answer()
    assert (done.phase, done.current, done.previous) == (Phase.IDLE, TWO.target, ONE.target)
    assert (host.config, host.actions) == ("two", ["reboot"])
    assert done.facts.boot_id != before


async def test_a_grant_is_not_answered_before_it_is_used(plane):
    plane.assign(TWO)
    await plane.answer()
    answers = [sent for sent in plane.reports if sent.serial == plane.serial]
    assert [sent.phase.disrupting for sent in answers] == [True] * (len(answers) - 1) + [False]
    assert answers[0].phase == Phase.DRAINING


@pytest.mark.parametrize(
    ("actions", "done", "drains"),
    [
        ("None", [], False),
        ("Reload app.service", ["reload app.service"], False),
        ("Restart app.service, DaemonReload", ["daemon-reload", "restart app.service"], False),
        ("Drain, Restart app.service", ["restart app.service"], True),
        ("Reboot", ["reboot"], True),
    ],
)
async def test_the_policy_chooses_the_disruption(host, plane, actions, done, drains):
    plane.assign(TWO, policy=policy({"/etc": actions}))
    await plane.answer()
    assert (host.config, host.actions) == ("two", done)
    assert any(sent.drain for sent in plane.reports) == drains
    assert not plane.reports[-1].drain


async def test_a_new_pull_secret_disrupts_nothing(host, plane):
    plane.assign(goal({"/etc/app.conf": "one", "/var/lib/kubelet/config.json": "{}"}))
    await plane.answer()
    assert (host.tree.get("/var/lib/kubelet/config.json"), host.actions) == (b"{}", [])


async def test_a_change_that_nets_out_to_nothing_disrupts_nobody(host, plane):
    same = goal([{"path": "/etc/app.conf", "mode": 0o644, "contents": {"source": "data:,one"}}])
    plane.assign(same)
    assert (await plane.answer()).current == same.target != ONE.target
    assert host.actions == []
    assert not any(sent.drain for sent in plane.reports)


async def test_a_new_node_that_matches_already_needs_no_grant(host):
    host.tree.put("/etc/app.conf", b"one")
    async with running(host, plane := ScriptedControlPlane()):
        plane.assign(ONE, granted=False)
        assert (await plane.answer()).current == ONE.target
    assert host.actions == []


async def test_a_node_waits_for_its_drain_and_gives_up_if_the_grant_is_taken_back(host, plane):
    plane.drains = False
    plane.assign(TWO)
    await plane.hears(lambda report: report.drain)
    plane.amend(granted=False)
    report = await plane.answer()
    assert (report.phase, report.drain, host.config) == (Phase.STAGED, "", "one")


async def test_a_failed_change_is_rolled_back_and_tried_again_only_on_request(host, plane):
    plane.assign(BAD, policy=RESTART)
    report = await plane.answer()
    assert (report.failure.reason, report.failure.target) == (FailureReason.ROLLED_BACK, BAD.target)
    assert (report.failure.message, report.current) == ("app.service failed", ONE.target)
    plane.amend()
    assert (await plane.answer()).failure == report.failure
    assert (host.config, host.actions) == ("one", ["restart app.service"] * 2)
    plane.amend(repair="again")
    await plane.answer()
    assert len(host.actions) == 4


@pytest.mark.parametrize("fix", [ONE, TWO])
async def test_a_fix_or_a_revert_supersedes_a_failed_target(host, plane, fix):
    plane.assign(BAD)
    assert (await plane.answer()).failure
    assert host.actions == ["reboot", "reboot"]
    plane.assign(fix)
    report = await plane.answer()
    assert (report.current, report.failure) == (fix.target, None)


async def test_a_first_target_that_fails_leaves_the_host_as_it_was(host):
    before = snapshot(host.tree.root)
    async with running(host, plane := ScriptedControlPlane()):
        plane.assign(BAD)
        assert (await plane.answer()).current is None
    assert snapshot(host.tree.root) == before


async def test_a_node_cut_off_by_a_change_goes_back_with_no_network(tmp_path):
    plane = ScriptedControlPlane()

    class Firewalled(FaultyHost):
        async def act(self, action):
            plane.reachable = self.config != "two"

    with sandbox(tmp_path, Firewalled) as host:
        async with running(host, plane, rollback_after=0.2):
            plane.assign(TWO, policy=RESTART)
            failure = (await plane.answer()).failure
    assert failure.reason == FailureReason.ROLLED_BACK
    assert "the control plane was out of reach" in failure.message
    assert host.config == ""


async def test_a_failed_health_check_rolls_back(host, plane):
    plane.assign(TWO, checks=(HealthCheck(unit="app.service", timeout_seconds=0.2),))
    assert "app.service is missing or masked" in (await plane.answer()).failure.message
    assert host.config == "one"


async def test_a_failed_rollback_keeps_the_node_drained_until_it_is_fixed(host, plane):
    host.unwritable = ONE.target
    plane.assign(BAD)
    lost = await plane.answer()
    assert lost.failure.reason == FailureReason.ROLLBACK_FAILED
    assert lost.failure.message == "app.service failed; then the rollback failed: the disk is full"
    host.unwritable = None
    plane.assign(ONE, granted=False)
    waiting = await plane.answer()
    assert (waiting.phase, waiting.failure, waiting.drain) == (
        Phase.STAGED,
        lost.failure,
        lost.drain,
    )
    plane.amend(granted=True)
    fixed = await plane.answer()
    assert (fixed.failure, fixed.drain, host.config) == (None, "", "one")
    assert lost.drain


async def test_a_rollback_does_all_it_can_of_a_target_that_the_host_no_longer_suits(host, plane):
    plane.assign(goal({"/etc/app.conf": "one"}, users=[{"name": "core", "passwordHash": "!"}]))
    await plane.answer()
    host.tree.put("/etc/shadow", b"root:*:::::::\n")
    plane.assign(BAD, policy=RESTART)
    failure = (await plane.answer()).failure
    assert (host.config, host.actions) == ("one", ["restart app.service"] * 2)
    assert failure.reason == FailureReason.ROLLBACK_FAILED
    assert "user core: is not in /etc/shadow" in failure.message


async def test_a_kernel_argument_taken_away_by_hand_is_drift_and_comes_back(host, plane):
    plane.assign(goal({"/etc/app.conf": "one"}, kernel_arguments=("nosmt",)))
    await plane.answer()
    for name in ("cmdline", "next-cmdline"):
        host.tree.root.with_name(name).write_text("quiet\n")
    plane.amend(granted=False, repair="1")
    (drift,) = (await plane.answer()).drift
    assert (drift.path, drift.difference) == ("/proc/cmdline", "lacks nosmt")
    plane.amend(granted=True)
    report = await plane.answer()
    assert (report.failure, report.drift, host.command_line()) == (None, (), "quiet nosmt\n")


async def test_a_disk_too_full_for_the_journal_shows_until_there_is_room(host, plane):
    host.full = True
    plane.assign(TWO)
    failure = (await plane.hears(lambda report: report.failure)).failure
    assert (failure.reason, failure.target) == (FailureReason.STAGING_FAILED, TWO.target)
    assert "No space left" in failure.message
    host.full = False
    await plane.hears(lambda report: report.current == TWO.target and not report.failure)


async def test_what_the_host_lacks_is_reported_untouched_and_clears_by_itself(
    host, plane, monkeypatch
):
    monkeypatch.setattr(staging, "UNSUPPORTED_SECONDS", 0.02)
    wanted = goal(users=[{"name": "core", "groups": ["ops"]}])
    plane.assign(wanted)
    failure = (await plane.answer()).failure
    assert (failure.reason, host.config) == (FailureReason.UNSUPPORTED, "one")
    host.tree.put("/etc/group", host.tree.get("/etc/group") + b"ops:x:1001:\n")
    await plane.hears(lambda report: report.current == wanted.target and not report.failure)


async def test_superseded_staging_is_not_a_failure(host, plane):
    host.slow = BAD.target
    plane.assign(BAD, granted=False)
    await plane.hears(lambda report: (report.phase, report.pending) == (Phase.STAGING, BAD.target))
    plane.assign(ONE, granted=False)
    assert (await plane.answer()).phase == Phase.IDLE
    assert not any(sent.failure for sent in plane.reports)


@pytest.mark.parametrize("lost", [0, 1], ids=["at once", "after a lost exchange"])
async def test_a_target_withdrawn_before_the_node_has_heard_is_not_a_failure(
    host, plane, monkeypatch, lost
):
    losses = []

    async def probe():
        if losses:
            raise losses.pop()

    async def refused(*_):
        losses.extend([Failure("the gateway did not answer")] * lost)
        plane.serial += 1  # The node is not notified.
        plane.assignment = replace(plane.assignment, serial=plane.serial, target=ONE.target)
        raise Failure("that config is not this node's target")

    monkeypatch.setattr(goals, "FETCHES", 1)
    monkeypatch.setattr(plane, "fetch", refused)
    monkeypatch.setattr(plane, "probe", probe)
    plane.assign(TWO, granted=False)
    asked = plane.serial

    await plane.hears(lambda report: report.serial > asked)
    assert not any(sent.failure for sent in plane.reports)


async def test_drift_is_reported_and_repaired_only_under_a_grant_that_asks(host, plane):
    host.tree.put("/etc/app.conf", b"edited")
    await plane.hears(lambda report: [drift.path for drift in report.drift] == ["/etc/app.conf"])
    plane.amend(policy=RESTART)
    await plane.answer()
    plane.amend(granted=False, repair="1")
    assert ((await plane.answer()).phase, host.config) == (Phase.STAGED, "edited")
    plane.amend(granted=True)
    assert (await plane.answer()).drift == ()
    assert (host.config, host.actions) == ("one", ["restart app.service"])


async def test_the_force_file_brings_a_drain_and_a_reboot(host, plane):
    host.tree.put("/run/machine-config-daemon-force", b"")
    await plane.hears(lambda report: report.forced)
    plane.amend(repair="1")
    assert not (await plane.answer()).forced
    assert host.actions == ["reboot"]
    assert any(sent.drain for sent in plane.reports)


async def test_a_forced_try_that_fails_before_its_reboot_is_not_asked_for_again(
    host, plane, monkeypatch
):
    async def refuse():
        raise Failure("the reboot is inhibited")

    monkeypatch.setattr(host, "reboot", refuse)
    host.tree.put("/run/machine-config-daemon-force", b"")
    plane.amend(repair="1")
    report = await plane.answer()
    assert (report.failure.reason, report.forced) == (FailureReason.ROLLED_BACK, False)


async def test_the_force_file_asks_for_nothing_while_the_target_cannot_be_staged(host, plane):
    host.tree.put("/run/machine-config-daemon-force", b"")
    await plane.hears(lambda report: report.forced)
    plane.assign(goal(extensions=("usbguard",)))
    assert not (await plane.answer()).forced
    plane.assign(ONE, granted=False)
    assert (await plane.answer()).forced


@pytest.mark.parametrize(("epoch", "serial"), [("another", 1), ("another", 50), ("first", 1)])
async def test_a_node_keeps_what_it_has_from_an_empty_or_older_store(host, plane, epoch, serial):
    plane.amend()
    await plane.answer()
    plane.epoch = epoch
    plane.assign(goal(), serial=serial)
    report = await plane.hears(lambda report: report.failure)
    assert (report.failure.reason, report.current) == (FailureReason.OLDER_STORE, ONE.target)
    assert host.config == "one"
    if epoch != "first":
        plane.assign(TWO, serial=report.serial + 1)
        report = await plane.hears(lambda report: report.serial == plane.serial)
        assert (report.failure.reason, host.config) == (FailureReason.OLDER_STORE, "one")
    plane.assign(TWO, serial=report.serial + 1, repair="follow this store")
    await plane.hears(lambda report: report.current == TWO.target and not report.failure)


async def test_a_node_fills_in_its_own_values_and_stops_at_a_missing_one(host, plane):
    config = machine_config("50-name", {"/etc/app.conf": "I am ${node.name}"})
    metadata = replace(config.metadata, annotations={"trueup.dev/per-node": "true"})
    rendered = render("worker", [replace(config, metadata=metadata)])
    target, (variable,) = rendered.rendering.target, rendered.rendering.variables
    plane.assign(Goal(target, rendered.spec))
    assert ((await plane.answer()).failure.reason, host.config) == (
        FailureReason.UNSUPPORTED,
        "one",
    )
    for name in ("first", "second"):
        plane.assign(Goal(replace(target, values={variable: name}), rendered.spec))
        await plane.answer()
        assert host.config == f"I am {name}"


async def test_a_restart_says_nothing_new_and_needs_no_copy_on_the_server(host):
    plane = ScriptedControlPlane()
    async with running(host, plane):
        plane.assign(ONE)
        last = await plane.answer()
    plane.blobs.clear()
    plane.reports.clear()
    async with running(host, plane):
        assert await plane.answer() == last
        plane.assign(BAD)
        assert ((await plane.answer()).current, host.config) == (ONE.target, "one")


async def test_a_node_that_lost_its_journal_takes_its_target_afresh_and_can_still_undo(host):
    before, plane = snapshot(host.tree.root), ScriptedControlPlane()
    async with running(host, plane):
        plane.assign(ONE)
        await plane.answer()
    host.state.remove(f"/kept/{journal_file.NAME}")
    async with running(host, plane):
        plane.assign(goal())
        await plane.answer()
    assert snapshot(host.tree.root) == before


@pytest.mark.parametrize(
    ("stored", "remedy"), [(b"{", "damaged; remove it"), (b'{"version":99}', "newer trueup")]
)
def test_a_journal_that_cannot_be_read_is_not_guessed_at(stored, remedy):
    with pytest.raises(Failure, match=remedy):
        journal_file.decode(stored)


async def test_a_rollback_after_one_that_failed_reboots_the_host(host, plane):
    host.unwritable = ONE.target
    plane.assign(BAD)
    await plane.answer()
    host.unwritable, before = TWO.target, len(host.actions)
    plane.assign(TWO)
    assert (await plane.answer()).failure.reason == FailureReason.ROLLED_BACK
    assert (host.config, host.actions[before:]) == ("one", ["reboot"])


async def test_a_node_that_is_cut_off_keeps_trying_to_roll_back(host, plane, monkeypatch):
    write, refusals = host.write, [Failure("the disk is busy")] * 2

    async def cutting(goal):
        if goal.target == ONE.target and refusals:
            raise refusals.pop()
        await write(goal)
        plane.reachable = goal.target != BAD.target

    monkeypatch.setattr(backoff, "LONGEST_SECONDS", 0.01)
    monkeypatch.setattr(host, "write", cutting)
    plane.assign(BAD, policy=RESTART)
    assert (await plane.answer()).failure.reason == FailureReason.ROLLED_BACK
    assert (host.config, refusals) == ("one", [])
