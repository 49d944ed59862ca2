"""Finds the rendered configs that are still in use, and so must not be pruned."""

from collections.abc import Iterable, Iterator

from trueup.core.domain.view import View
from trueup_schemas.assignments import Assignment, Report
from trueup_schemas.builds import ImageResult
from trueup_schemas.configs import RenderResult
from trueup_schemas.ledger import Ledger
from trueup_schemas.pools import PoolStatus
from trueup_schemas.targets import Target

READS = (RenderResult, ImageResult, PoolStatus, Ledger, Assignment, Report)


def unused(view: View, configs: Iterable[str]) -> set[str]:
    """The nodes are read only for a config that no pool needs, so a rollout seldom reads them."""
    left = set(configs) - {status.configuration.name for status in view.all(PoolStatus).values()}
    left -= {target.config for target in _of_pools(view) if target}
    return left and left - {target.config for target in _of_nodes(view) if target}


def _of_pools(view: View) -> Iterator[Target | None]:
    yield from (
        result.rendering.target for result in view.all(RenderResult).values() if result.rendering
    )
    yield from (image.target for image in view.all(ImageResult).values())
    for ledger in view.all(Ledger).values():
        yield from (pool.last_good for pool in ledger.pools.values())


def _of_nodes(view: View) -> Iterator[Target | None]:
    yield from (assignment.target for assignment in view.all(Assignment).values())
    yield from (report.current for report in view.all(Report).values())
