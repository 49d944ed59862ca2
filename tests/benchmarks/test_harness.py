"""The benchmarks' own arithmetic, and the load generator. Nothing here is timed."""

import contextlib
import json
import os
import time
from collections import defaultdict

import pytest

from benchmarks import control_planes, figures, large_fleets, machine
from benchmarks.figures import at_least, at_most, bounded, compared, faster
from rigs.programs import CHECKOUT


def test_a_percentile_is_a_value_that_was_seen():
    samples = list(range(200, 0, -1))
    assert [figures.percentile(samples, share) for share in (0, 50, 99, 100)] == [1, 100, 198, 200]


def test_numbers_keep_three_digits():
    shown = map(figures.number, (0, 0.012345, 1.2345, 123.45, 12345.6))
    assert list(shown) == ["0", "0.0123", "1.23", "123", "12,346"]


def test_a_ratio_pairs_each_round_with_the_peers_and_shows_the_spread():
    row = compared("Work", "/s", [300, 800, 500], "peer", [100, 200, 250], at_least(3))
    assert row.line() == (
        "| Work | 500/s (300 to 800) | peer: 200/s (100 to 250) | 3.00x (2.00 to 4.00) "
        "| at least 3x | met |"
    )


@pytest.mark.parametrize(
    ("ours", "target", "met"),
    [
        ([29, 29, 90], at_least(3), False),
        ([5, 5, 9], at_most(0.5), True),
        ([1, 6, 6], at_most(0.5), False),
        ([1, 1, 2], faster(10), True),
        ([100, 100, 100], faster(10), False),
    ],
)
def test_the_median_decides_a_verdict(ours, target, met):
    row = compared("Work", " s", ours, "peer", [10], target)
    assert (row.met, "missed" in row.line(), row.theirs) == (met, not met, "peer: 10.0 s (once)")


def test_a_limit_must_hold_in_every_round():
    assert bounded("Work", " MiB", [40, 40, 49], 50).met
    assert not bounded("Work", " MiB", [40, 40, 50], 50).met


def test_writing_the_page_changes_only_the_rows_that_ran():
    def page(first, hardware):
        rows = [bounded("First", "", [first], 5), bounded("Second", "", [2], 5)]
        return f"# Title\n\n{figures.table(rows, hardware)}\n\n## Method\n| a | b |\n"

    rerun = [bounded("First", "", [9], 5)]
    assert figures.rewritten(page(1, "old."), rerun, "new.") == page(9, "new.")


def test_the_real_page_can_be_rewritten():
    page = (CHECKOUT / "docs/benchmarks.md").read_text()
    hardware = page.partition(f"\n{figures.MACHINE}")[2].partition("\n")[0]
    assert figures.rewritten(page, [], hardware) == page


def test_cpu_time_is_what_the_process_itself_counts():
    assert machine.cpu_seconds(os.getpid()) == pytest.approx(time.process_time(), abs=0.1)


@pytest.fixture
def bench(tmp_path):
    with control_planes.collector() as collector:
        yield control_planes.Bench(tmp_path, collector)


@pytest.mark.slow
async def test_generated_agents_are_rolled_out_to_and_come_back_undisturbed(bench):
    async with large_fleets.empty(bench) as large:
        await large.join(12)
        assert (await large.roll_out()).cpu > 0
        assert [host[1:] for host in await large.hosts()] == [[1, 2]] * 12  # Adopted, then written.
        await large.reconnect()


@pytest.mark.slow
async def test_a_light_node_reports_the_phases_that_a_real_agent_does(bench):
    async with (
        large_fleets.of_light_nodes(bench, 2) as large,
        large.fleet.store() as store,
        contextlib.aclosing(store.watch()) as batches,
    ):
        await large.join(1)  # With a budget of 1, this waits its turn as the light node does.
        await anext(batches)
        await large.roll_out()
        phases, last = defaultdict(list), await store.revision()
        async for batch in batches:
            for entry in (entry for entry in batch if entry.kind == "Report"):
                phases[entry.key].append(json.loads(entry.data)["phase"])
            if batch[-1].revision >= last:
                break
    light, real = phases["node-000001"], phases["node-000002"]
    assert real == light and {"Staged", "Rebooting"} <= set(real)
