"""Draining with the operator's commands, and with nothing."""

from pathlib import Path

import pytest

from builders import NOW, node, report
from rigs.waiting import until
from trueup.drain import service
from trueup.drain.commands import Commands
from trueup.runtime.errors import Failure
from trueup_schemas.drains import ClusterNode, DrainResult, DrainSetup
from trueup_schemas.nodes import Node


def logging_to(log):
    return Commands(f'echo "out $TRUEUP_NODE" >> {log}', f'echo "in $TRUEUP_NODE" >> {log}')


async def drained(world):
    await world.put(node("a"), report("a", drain="first"))
    await world.wait(DrainResult, "a", lambda result: result.state == "Drained")


async def test_each_command_runs_once_even_if_the_service_restarts_between(world, tmp_path):
    log = tmp_path / "log"
    first = await world.start(service.with_commands(logging_to(log)))
    await drained(world)
    await world.stop(first)

    await world.start(service.with_commands(logging_to(log)))
    await world.put(report("a"))

    await until(lambda: world.get(DrainResult, "a") is None)
    assert log.read_text() == "out a\nin a\n"


async def test_a_deleted_node_is_not_put_back_in_service(world, tmp_path):
    await world.start(service.with_commands(logging_to(tmp_path / "log")))
    await drained(world)

    await world.delete(Node, "a")

    await until(lambda: world.get(DrainResult, "a") is None)
    assert (tmp_path / "log").read_text() == "out a\n"


async def test_a_failing_command_is_quoted_and_tried_until_it_succeeds(world, tmp_path):
    command = f"test -e {tmp_path}/idle || {{ echo noise >&2; echo 3 sessions >&2; exit 7; }}"
    await world.start(service.with_commands(Commands(command, "")))

    await world.put(node("a"), report("a", drain="first"))

    result = await world.wait(DrainResult, "a", lambda result: result.blocker)
    assert result.blocker == "the drain command exited with 7: 3 sessions"
    (tmp_path / "idle").touch()
    await world.wait(DrainResult, "a", lambda result: result.state == "Drained")


async def test_a_withdrawn_request_kills_the_drain_and_undoes_it(world, tmp_path):
    child = tmp_path / "child"
    commands = Commands(f"sleep 100 & echo $! > {child}; wait", f"touch {tmp_path}/back")
    await world.start(service.with_commands(commands))
    await world.put(node("a"), report("a", drain="first"))
    pid = await until(lambda: child.exists() and child.read_text().strip())

    await world.put(report("a"))

    await until(lambda: (tmp_path / "back").exists() and not running(pid))


def running(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


async def test_a_command_that_hangs_is_given_up():
    with pytest.raises(Failure, match=r"the undrain command did not end within 0\.05 s"):
        await Commands("", "sleep 100", timeout_seconds=0.05).restore("a", "")


async def test_with_no_way_to_drain_nothing_is_left_to_wait_for(world):
    await world.put(
        DrainSetup(name=DrainSetup.NAME, method="cluster"),
        ClusterNode(name="a", ready=False),
        DrainResult(name="a", request="first", state="Draining", since=NOW),
    )

    await world.start(service.with_nothing())

    await until(lambda: not any(map(world.all, (DrainSetup, ClusterNode, DrainResult))))
