"""A change that is not stored yet, judged as a whole. `apply`, `undo` and `plan` all use this."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from msgspec.structs import replace

from trueup.api.rules import dependents
from trueup.api.rules.admission import checks, terminating
from trueup.api.rules.admission.parsing import MAX_PROBLEMS
from trueup.core.domain.lookups import last_rendering
from trueup.core.domain.refusal import Refused
from trueup.core.domain.steps import Address, Delete, Put, Step
from trueup.core.domain.view import Draft, View
from trueup.core.objects import changes, deletion
from trueup.core.objects.stamping import stamp
from trueup.render.rules import inputs
from trueup.render.rules.host_configs import MissingValue
from trueup.render.rules.reconcilable import render_next
from trueup_schemas.base import Problem, Record
from trueup_schemas.configs import MachineConfig
from trueup_schemas.names import LAST_APPLIED
from trueup_schemas.pools import MachineConfigPool
from trueup_schemas.resource import Resource

_SOME_TIME = datetime.fromtimestamp(0, UTC)
"""A plan shows no deletion timestamp, so any will do."""


class Proposal:
    def __init__(self, view: View, now: datetime | None) -> None:
        """`now` is None for a plan, which stamps no times on its objects."""
        self.before, self.after, self.now = view, Draft(view), now
        self.writes: dict[Address, Resource] = {}
        """Each object that changes, as it will be. One that is deleted has a deletion timestamp."""

    def put(self, resource: Resource) -> None:
        self._write(stamp(self.before.get(type(resource), resource.key), resource, self.now))

    def delete(self, old: Resource) -> None:
        self._write(deletion.marked(old, None, self.now or _SOME_TIME))

    def leave(self, kind: type[Record], key: str) -> None:
        """Take an object out of the change."""
        self.writes.pop((kind, key), None)
        self._show(kind, key, self.before.get(kind, key))

    def admit(self, max_objects: int = checks.MAX_OBJECTS) -> list[Problem]:
        """Return the warnings, or raise `Refused`.

        Each write is checked as if it were the last, so the order of the writes does not matter.
        """
        warnings: list[Problem] = []
        refusals: list[Problem] = []
        for_configs = Draft(self.after, self._new_pools_without_nodes())
        for (kind, key), new in self.writes.items():
            view = for_configs if kind is MachineConfig else self.after
            old = self.before.get(type(new), key)
            self._show(kind, key, old)
            try:
                if old and (problems := [*terminating.edit_problems(old, new)]):
                    raise Refused(problems)
                warnings += about(new, checks.admit(view, old, new, max_objects=max_objects))
            except Refused as refusal:
                refusals += about(new, refusal.problems)
            self._show(kind, key, deletion.after_put(new, self.now))
        if refusals:
            raise Refused(refusals[:MAX_PROBLEMS])
        return warnings

    def render_failures(self) -> Iterator[Problem]:
        """Why pools would stop rendering. One that fails already may be fixed in several steps."""
        for name, pool in self.after.all(MachineConfigPool).items():
            was = self.before.get(MachineConfigPool, name)
            if was and inputs.selected(self.before, was) == inputs.selected(self.after, pool):
                continue
            problems = _render_problems(self.after, pool)
            if problems and not (was and _render_problems(self.before, was)):
                failures = (
                    Problem("", f"would not render: {it.message}", it.remedy) for it in problems
                )
                yield from about(pool, failures)

    def steps(self) -> list[Step]:
        """The runtime stores the objects as one, after the notes of their owners."""
        noted: dict[str, Step] = {}
        writes: list[Step] = []
        for (kind, key), new in self.writes.items():
            if changes.action(self.before.get(kind, key), new) == "delete":
                writes.append(Delete(kind, key))
            else:
                noted |= {put.record.key: put for put in dependents.note_owners(self.after, new)}
                writes.append(Put(new, has_owners=True))
        return [*noted.values(), *writes]

    def _new_pools_without_nodes(self) -> Iterator[MachineConfigPool]:
        """No node runs a new pool's configs yet, so they may set what only a first boot can."""
        for name, pool in self.after.all(MachineConfigPool).items():
            if not self.before.get(MachineConfigPool, name):
                yield replace(pool, spec=replace(pool.spec, node_selector=None))

    def _write(self, new: Resource) -> None:
        kind, key = type(new), new.key
        if new == self.before.get(kind, key):
            self.leave(kind, key)
        else:
            self.writes[kind, key] = new
            self._show(kind, key, deletion.after_put(new, self.now))

    def _show(self, kind: type[Record], key: str, record: Record | None) -> None:
        if record:
            self.after.put(record)
        else:
            self.after.delete(kind, key)


def subject(kind: type[Record], key: str) -> str:
    """How messages and saved plans name an object."""
    return f"{kind.__name__}/{key}"


def about(resource: Resource, problems: Iterable[Problem]) -> list[Problem]:
    name = subject(type(resource), resource.key)
    return [
        Problem(f"{name}: {it.path}".removesuffix(": "), it.message, it.remedy) for it in problems
    ]


def as_written(resource: Resource) -> Resource:
    """An object without what the server and `apply` note on it for their own use."""
    annotations = {k: v for k, v in resource.metadata.annotations.items() if k != LAST_APPLIED}
    metadata = replace(
        resource.metadata,
        annotations=annotations,
        uid="",
        generation=0,
        creation_timestamp=None,
        managed_fields=(),
    )
    return replace(resource, metadata=metadata)


def _render_problems(view: View, pool: MachineConfigPool) -> tuple[Problem, ...]:
    try:
        render_next(view, pool.key, inputs.selected(view, pool), last_rendering(view, pool))
    except Refused as refusal:
        return tuple(
            it for it in refusal.problems[:MAX_PROBLEMS] if not isinstance(it, MissingValue)
        )
    return ()
