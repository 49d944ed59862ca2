"""Finds the rendered configs that are still in use, and so must not be pruned."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from trueup.core.domain.view import ChangedKeys, View
from trueup_schemas.assignments import Assignment, Report
from trueup_schemas.base import Record
from trueup_schemas.builds import ImageResult
from trueup_schemas.configs import RenderResult
from trueup_schemas.ledger import Ledger
from trueup_schemas.pools import PoolStatus
from trueup_schemas.targets import Target

READS = (RenderResult, ImageResult, PoolStatus, Ledger, Assignment, Report)


def unused(view: View, configs: Iterable[str]) -> set[str]:
    """The configs that nothing uses. Nodes are read only if there is one that no pool needs."""
    left = set(configs) - {status.configuration.name for status in view.all(PoolStatus).values()}
    left -= {target.config for target in _of_pools(view) if target}
    return left and left - view.index(_NodesByConfig).configs(view)


def _of_pools(view: View) -> Iterator[Target | None]:
    yield from (
        result.rendering.target for result in view.all(RenderResult).values() if result.rendering
    )
    yield from (image.target for image in view.all(ImageResult).values())
    for ledger in view.all(Ledger).values():
        yield from (pool.last_good for pool in ledger.pools.values())


class _NodesByConfig:
    """The nodes that run each config or are assigned it. Only changed nodes are read again."""

    def __init__(self) -> None:
        self._nodes = defaultdict[str, set[str]](set)
        self._changed = ChangedKeys()

    def note(self, kind: type[Record], key: str) -> None:
        if kind is Assignment or kind is Report:
            self._changed.add(key)

    def configs(self, view: View) -> set[str]:
        assignments, reports = view.all(Assignment), view.all(Report)
        if (changed := self._changed.take(len(reports))) is None:
            self._nodes.clear()
            changed = {*assignments, *reports}
        for config, names in list(self._nodes.items()):
            names -= changed
            if not names:
                del self._nodes[config]
        for name in changed:
            if (assignment := assignments.get(name)) and assignment.target:
                self._nodes[assignment.target.config].add(name)
            if (report := reports.get(name)) and report.current:
                self._nodes[report.current.config].add(name)
        return set(self._nodes)
