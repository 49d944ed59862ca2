"""`make bench`: trueup and its peers in turn on this machine, as a Markdown table."""

import asyncio
import resource
import tempfile
import time
import traceback
from pathlib import Path

import click
import uvloop

from benchmarks import (
    api,
    builds,
    changes,
    control_planes,
    delivery,
    figures,
    footprint,
    machine,
    scale,
)
from rigs.programs import CHECKOUT

PAGE = CHECKOUT / "docs" / "benchmarks.md"
LIMIT_SECONDS = 2400
USUAL = (
    *(api.writes, api.watch, footprint.startup, delivery.disk, delivery.ansible),
    *(delivery.mitogen, delivery.salt, delivery.pyinfra, delivery.render, footprint.agent),
    *(changes.apply, builds.rebuild),
)
ON_REQUEST = (scale.fleet, scale.release, api.ceiling)
BENCHMARKS = {benchmark.__name__: benchmark for benchmark in (*USUAL, *ON_REQUEST)}


@click.command(
    epilog="\b\n"
    + "\n".join(f"{name:10} {benchmark.__doc__}" for name, benchmark in BENCHMARKS.items())
)
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)), metavar="[NAME]...")
@click.option("--write", is_flag=True, help="Also put the rows in docs/benchmarks.md.")
@click.option(
    "--rounds", type=click.IntRange(1), default=control_planes.Bench.rounds, show_default=True
)
@click.option(
    "--nodes",
    type=click.IntRange(200),
    default=control_planes.Bench.nodes,
    show_default=True,
    help="The size of the largest fleet. `release` has a tenth of it.",
)
def main(names, write, rounds, nodes):
    """Run the named benchmarks, or those above `fleet`, which takes longer than they all do.

    A missed target is a result; only a benchmark that crashes is an error.
    """
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    rows, failed = [], []
    with (
        tempfile.TemporaryDirectory(prefix="trueup-bench-") as root,
        control_planes.collector() as url,
    ):
        bench = control_planes.Bench(Path(root), url, rounds, nodes)
        hardware = machine.describe(bench.root)
        for benchmark in [BENCHMARKS[name] for name in names] or USUAL:
            try:
                rows += _run(benchmark, bench)
            except Exception:
                traceback.print_exc()
                failed.append(benchmark.__name__)
    click.echo(figures.table(rows, hardware))
    if write:
        PAGE.write_text(figures.rewritten(PAGE.read_text(), rows, hardware))
    if failed:
        raise click.ClickException(f"these did not finish, and have no rows: {', '.join(failed)}")


def _run(benchmark, bench):
    click.echo(f"{benchmark.__name__}: {benchmark.__doc__}", err=True)
    began = time.perf_counter()
    rows = uvloop.run(asyncio.wait_for(benchmark(bench), LIMIT_SECONDS))
    for row in rows:
        click.echo(f"  {row.line()}", err=True)
    click.echo(f"  took {time.perf_counter() - began:.0f} s", err=True)
    return rows


main(prog_name="make bench ARGS=")
