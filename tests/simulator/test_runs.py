import json
import os
import subprocess
import sys
from collections import Counter

import anyio
import pytest
from click.testing import CliRunner

from rigs.waiting import progressed
from trueup.bootimage.rules import verdicts
from trueup.cli.commands import simulate as cli
from trueup.simulator.parts.loop import Stuck, VirtualLoop
from trueup.simulator.run import simulate
from trueup.simulator.world import Fault, Feature, World
from trueup_schemas.bootimages import Listing

SHARES, RUNS_A_SHARE = 3, 80
IN_EVERY_SHARE = {
    *map(str, Fault),
    *("grants", "reboots", "unit restarts", "drains", "stale statuses masked"),
    *("images built", "failed builds", "images pinned", "images pruned"),
    *("machines launched", "machines terminated", "boot images updated"),
    *("grants under canary steps", "nodes lost in an update"),
    *("grants one zone at a time", "grants through a gate", "images kept"),
    *("agents upgraded", "agents put back", "deliveries to old agents"),
    *("failed boots", "boots that fell back", "package upgrades"),
    *("changes committed", "changes rolled back"),
    *("doubled services", "services killed", "coalesced batches", "writes that lost a race"),
    *(
        f"nodes that reported {reason}"
        for reason in ("RolledBack", "RollbackFailed", "StagingFailed")
    ),
}


def trueup(*words, hash_seed):
    command = [sys.executable, "-m", "trueup", "simulate", *words]
    environment = os.environ | {"PYTHONHASHSEED": hash_seed}
    return subprocess.run(command, env=environment, capture_output=True, check=True).stdout


@pytest.mark.slow
@pytest.mark.parametrize("share", range(SHARES))
def test_every_promise_holds_in_runs_that_meet_every_fault(share):
    tally = Counter()
    for outcome in map(simulate, range(share * RUNS_A_SHARE, (share + 1) * RUNS_A_SHARE)):
        replay = f"trueup simulate --seed {outcome.seed} --runs 1"
        assert not outcome.breach, "\n".join([*outcome.timeline, replay])
        tally.update(outcome.tally)
        progressed()
    assert IN_EVERY_SHARE - tally.keys() == set()


@pytest.mark.slow
def test_a_seed_fixes_the_run_in_any_process():
    words = ("--seed", "1", "--runs", "12", "--timeline", "-o", "json")
    one = json.loads(trueup(*words, hash_seed="1"))["outcomes"]
    other = json.loads(trueup(*words, "--jobs", "2", hash_seed="2"))["outcomes"]
    assert one == other
    assert {name for outcome in one for name in outcome["features"]} == set(Feature)
    assert len({outcome["fingerprint"] for outcome in one}) == 12
    assert simulate(12).fingerprint == one[-1]["fingerprint"]


def test_a_failure_prints_a_short_timeline_and_the_command_that_replays_it(monkeypatch):
    monkeypatch.setattr(verdicts, "_listing", lambda *_: Listing(architecture="x86_64", release=""))
    with_machines = (n for n in range(999) if Feature.MACHINES in World(n).features)
    seed = next(n for n in with_machines if simulate(n).breach)
    first = CliRunner().invoke(cli.command, ["--seed", str(seed), "--runs", "1"])
    report, _, rest = first.output.partition("  replay: trueup simulate ")
    assert first.exit_code == 1 and "0 of 1 runs passed" in rest
    assert report.startswith(f"seed {seed} broke hands-off: the custom boot image")
    assert "MachineSet" in report.splitlines()[-1] and len(report.splitlines()) < 50
    again = CliRunner().invoke(cli.command, rest.splitlines()[0].split())
    assert set(report.splitlines()) < set(again.output.splitlines())


def test_virtual_time_passes_at_once():
    async def a_year_and_a_bit():
        await anyio.sleep(365 * 86400)
        with anyio.move_on_after(1):
            await anyio.sleep_forever()
        return anyio.current_time()

    assert VirtualLoop().run(a_year_and_a_bit()) == 365 * 86400 + 1


async def spin():
    while True:
        await anyio.lowlevel.checkpoint()


@pytest.mark.parametrize("task", [spin, anyio.sleep_forever])
def test_a_loop_that_can_make_no_progress_raises_stuck(task):
    with pytest.raises(Stuck):
        VirtualLoop().run(task())
