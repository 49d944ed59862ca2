"""Makes the plan for a proposed change, from drafts of the store before and after it."""

from collections.abc import Iterator, Mapping
from datetime import datetime

from trueup.api.rules import dependents
from trueup.api.rules.admission import checks, terminating
from trueup.api.rules.changes.proposal import Proposal, as_written, subject
from trueup.api.rules.plan import forecast
from trueup.api.rules.plan.outcome import Comparison
from trueup.core.domain.steps import Delete, Put
from trueup.core.domain.view import Draft, View
from trueup.core.objects import deletion
from trueup.core.versions import newer
from trueup.rollout.rules import fleet
from trueup_schemas.assignments import Report
from trueup_schemas.base import Problem, Record
from trueup_schemas.builds import Build
from trueup_schemas.configs import RenderResult
from trueup_schemas.core import Event
from trueup_schemas.ignition import RenderedSpec
from trueup_schemas.ledger import Ledger
from trueup_schemas.plans import ObjectChange, Plan, Verb
from trueup_schemas.resource import Resource

READS: tuple[type[Record], ...] = (*checks.READS, *fleet.READS, *forecast.READS)


def blobs_needed(view: View) -> set[str]:
    """The specs that nodes run or may go back to, which today's inputs may no longer render to."""
    holders = [*view.all(Report).values(), *view.all(RenderResult).values()]
    blobs = {blob for record in (*holders, *view.all(Ledger).values()) for blob in record.blobs()}
    builds = view.all(Build).values()
    return blobs | {blob for build in builds for blob in (build.recipe.blob, build.last_served)}


class Planner:
    def __init__(self, view: View, blobs: Mapping[str, bytes], *, offline: bool = False) -> None:
        self._offline = offline
        self._before = Draft(view)
        stored = {digest: newer.decode(data, RenderedSpec)[0] for digest, data in blobs.items()}
        self._specs = forecast.settle(self._before, stored, offline=offline)
        self.proposal = Proposal(self._before, now=None)
        self._warnings: list[Problem] = []

    def put(self, resource: Resource) -> None:
        self.proposal.put(resource)

    def delete(self, kind: type[Resource], key: str) -> None:
        if old := self.proposal.after.get(kind, key):
            self.proposal.delete(old)
        else:
            self._warnings.append(Problem(subject(kind, key), "is not there to delete"))

    def leave_out_bookkeeping(self) -> None:
        """An object is no part of a plan if only its last-applied annotation would change."""
        for (kind, key), new in [*self.proposal.writes.items()]:
            if (old := self._before.get(type(new), key)) and as_written(old) == as_written(new):
                self.proposal.leave(kind, key)

    def plan(self, now: datetime, *, show_private: bool) -> Plan:
        """Raises `Refused`."""
        self._warnings += self.proposal.admit()
        after = self.proposal.after
        objects = [
            self._listed(self._before.get(type(new), new.key), new)
            for new in self.proposal.writes.values()
        ]
        objects += self._collect(after, now)
        specs = forecast.settle(after, self._specs, offline=self._offline)
        outcome = Comparison(self._before, after, specs, now, show_private)
        known = tuple(map(str, self._warnings))
        # Admission also warns of a node's move, if both pools exist already.
        more = [new for new in outcome.warnings() if not any(new in old for old in known)]
        return Plan(objects=tuple(objects), pools=tuple(outcome.pools()), warnings=(*known, *more))

    def _collect(self, after: Draft, now: datetime) -> Iterator[ObjectChange]:
        """Follow the deletions to the objects that go with their owners."""
        while steps := [*dependents.collect(after, "", now)]:
            for step in steps:
                match step:
                    case Delete(kind, key) if isinstance(old := after.get(kind, key), Resource):
                        _store(after, new := deletion.marked(old, step.propagation, now))
                        yield self._listed(old, new)
                    case Delete(kind, key):
                        after.delete(kind, key)
                    case Put(Event() as event):
                        name = f"{event.involved_object.kind}/{event.involved_object.name}"
                        self._warnings.append(Problem(name, event.message))
                    case Put(record):
                        _store(after, record)

    def _listed(self, old: Resource | None, new: Resource) -> ObjectChange:
        kind, metadata = type(new).__name__, new.metadata
        if metadata.deletion_timestamp and metadata.finalizers:
            message = f"stays until its finalizers are removed: {', '.join(metadata.finalizers)}"
            self._warnings.append(Problem(subject(type(new), new.key), message))
        verb: Verb = "delete" if terminating.deletes(old, new) else "change" if old else "create"
        return ObjectChange(
            action=verb, kind=kind, namespace=metadata.namespace, name=metadata.name
        )


def _store(draft: Draft, record: Record) -> None:
    draft.delete(type(record), record.key)
    if stored := deletion.after_put(record, now=None):
        draft.put(stored)
