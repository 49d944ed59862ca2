"""What an agent says while an update goes wrong."""

import anyio
import pytest

from rigs.agents import FaultyHost, ScriptedControlPlane, goal, running, sandbox
from trueup.agent import health, reporter
from trueup.core.domain.failure import Failure
from trueup_schemas.assignments import HealthCheck, Phase

ONE, TWO, BAD = (goal({"/etc/app.conf": text}) for text in ("one", "two", "bad"))


class UnhealthyHost(FaultyHost):
    sick = False

    async def check(self, check):
        if self.sick:
            raise Failure("app.service is not active")


@pytest.fixture
async def host(tmp_path):
    with sandbox(tmp_path, UnhealthyHost) as host:
        yield host


async def test_an_update_with_a_reboot_does_not_report_that_it_briefly_wrote_files(
    host, monkeypatch
):
    monkeypatch.setattr(reporter, "BRIEF_SECONDS", 60)
    async with running(host, plane := ScriptedControlPlane()):
        plane.assign(TWO)
        await plane.answer()
    disrupting = {report.phase for report in plane.reports if report.phase.disrupting}
    assert disrupting == {Phase.DRAINING, Phase.REBOOTING, Phase.VERIFYING}


async def test_a_rollback_says_why_before_it_reboots(host):
    async with running(host, plane := ScriptedControlPlane()):
        plane.assign(BAD)
        await plane.answer()
    going_back = [report for report in plane.reports if report.phase == Phase.ROLLING_BACK]
    assert {(report.rollback_cause, report.reboots) for report in going_back} == {
        ("app.service failed", True)
    }
    assert plane.reports[-1].rollback_cause == ""


async def test_a_disk_that_fills_in_an_update_is_named_until_there_is_room(host):
    def stalled(report):
        return report.failure and "No space left" in report.failure.message

    plane = ScriptedControlPlane()
    plane.drains = False
    async with running(host, plane):
        plane.assign(TWO)
        await plane.hears(lambda report: report.phase == Phase.DRAINING)
        host.full, plane.drains = True, True
        plane.notify()
        report = await plane.hears(stalled)
        assert (report.phase, report.failure.reason) == (Phase.DRAINING, "UpdateStalled")
        host.full = False
        await plane.hears(lambda report: report.current == TWO.target and not report.failure)


async def test_an_agent_that_starts_on_a_full_disk_in_an_update_says_so(host, monkeypatch):
    plane = ScriptedControlPlane()
    with monkeypatch.context() as hanging:
        hanging.setattr(host, "reboot", anyio.sleep_forever)
        async with running(host, plane):
            plane.assign(TWO)
            await plane.hears(lambda report: report.phase == Phase.REBOOTING)
    host.full = True
    async with running(host, plane):
        report = await plane.hears(lambda report: report.failure)
        assert "No space left" in report.failure.message
        host.full = False
        await plane.hears(lambda report: report.current == TWO.target and not report.failure)


async def test_a_canary_reports_a_failing_check_at_once_and_again_when_its_time_is_up(
    host, monkeypatch
):
    monkeypatch.setattr(health, "SOAK_CHECK_SECONDS", 0.01)
    monkeypatch.setattr(health, "RECHECK_SECONDS", 0.01)
    async with running(host, plane := ScriptedControlPlane()):
        plane.assign(ONE, soaking=True, checks=(HealthCheck(unit="app", timeout_seconds=0.2),))
        assert (await plane.answer()).failing_check is None
        host.sick = True
        await plane.hears(lambda report: report.failing_check and report.failing_check.timed_out)
        first = next(report.failing_check for report in plane.reports if report.failing_check)
        assert (first.message, first.timed_out) == ("app.service is not active", False)
        host.sick = False
        await plane.hears(lambda report: report.failing_check is None)
        host.sick = True
        await plane.hears(lambda report: report.failing_check)
        plane.amend(soaking=False)
        await plane.hears(lambda report: report.failing_check is None)
