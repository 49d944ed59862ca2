"""Plans or judges a request against a copy of the cache. The routes run this in a thread."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from msgspec.structs import replace

from trueup.api.changes import saved_plans
from trueup.api.changes.proposing import Proposing
from trueup.api.changes.saved_plans import Stale
from trueup.api.http import permissions
from trueup.api.http.exchange import Access, Caller
from trueup.api.rules.access import private
from trueup.api.rules.admission import mirrors
from trueup.api.rules.changes import undo
from trueup.api.rules.changes.proposal import Proposal, about, subject
from trueup.api.rules.plan import planner
from trueup.core.domain.refusal import Refused
from trueup.core.domain.steps import Address
from trueup.core.objects.mirrored import MANIFEST_KINDS
from trueup.core.runtime.cache import Cache
from trueup_schemas.base import Problem
from trueup_schemas.changes import ChangeContents
from trueup_schemas.nodes import Node
from trueup_schemas.plans import ChangeRequest, Outcome, Plan, PlanRequest, Proposed, SavedChange
from trueup_schemas.resource import Resource


@dataclass(frozen=True)
class Undone:
    """The change that a request asks to undo."""

    number: int
    digest: str
    contents: ChangeContents


def make_plan(
    cache: Cache,
    blobs: Mapping[str, bytes],
    caller: Caller,
    asked: PlanRequest,
    undone: Undone | None,
    now: datetime,
    save: Callable[[Proposing], SavedChange],
) -> Plan:
    making = planner.Planner(cache, blobs)
    proposing = _propose(cache, making.proposal, caller, asked, undone)
    making.leave_out_bookkeeping()
    saved = save(proposing) if asked.save else None
    absent = [at for at in proposing.named if not (cache.get(*at) or at in making.proposal.writes)]
    warnings = [
        *proposing.warnings,
        *(Problem(subject(*at), "is not there to delete") for at in absent),
    ]
    plan = making.plan(now, show_private=asked.show_private)
    if caller.access is Access.PLANNER:
        plan = private.without_private(plan, private.private_paths(cache))
    elif caller.pools:
        plan = replace(plan, pools=tuple(it for it in plan.pools if it.name in caller.pools))
    return replace(plan, warnings=(*map(str, warnings), *plan.warnings), saved=saved)


def _propose(
    cache: Cache, proposal: Proposal, caller: Caller, asked: Proposed, undone: Undone | None
) -> Proposing:
    proposing = Proposing(proposal, caller)
    proposing.add(asked.edits, asked.prune)
    if undone:
        _undo(cache, proposing, undone)
    if caller.access > Access.PLANNER:
        permissions.check_change(caller, proposal)
    return proposing


def _undo(cache: Cache, proposing: Proposing, undone: Undone) -> None:
    def is_last_write(address: Address) -> bool:
        last = cache.last_change(*address)
        return last is not None and last.provenance.change == undone.digest

    if later := [*undo.changed_since(cache, undone.contents, is_last_write)]:
        raise Stale(f"change {undone.number} cannot be undone", later)
    for address, was in undo.inverse(cache, undone.contents):
        if was:
            proposing.put(was)
        elif isinstance(now := cache.get(*address), Resource):
            proposing.proposal.delete(now)


def check_edits(cache: Cache, caller: Caller, asked: ChangeRequest) -> None:
    """Refuse a limited editor's saved plan if it edits objects outside that editor's pools.

    Otherwise, whether the plan's seal matches could confirm a guess at private contents.
    """
    if caller.pools:
        _propose(cache, Proposal(cache, now=None), caller, asked, None)


def judge(
    cache: Cache,
    caller: Caller,
    asked: ChangeRequest,
    undone: Undone | None,
    now: datetime,
    limit: int,
) -> Proposing:
    proposing = _propose(cache, proposal := Proposal(cache, now), caller, asked, undone)
    if asked.basis:
        saved_plans.check_for_newcomers(cache, proposing, asked.basis)
    for new in proposal.writes.values():
        if mirrored := mirrors.refusal(cache.get(type(new), new.key), new):
            raise Refused(about(new, [mirrored]))
    proposing.warnings += proposal.admit(limit)
    if failures := [*proposal.render_failures()]:
        raise Refused(failures)
    return proposing


def overtaken(judged: Cache, now: Cache, proposing: Proposing, asked: ChangeRequest) -> bool:
    """Whether a write that matters landed while the change was judged."""
    watched = [*proposing.proposal.writes, *proposing.named]
    if asked.basis:
        watched += map(saved_plans.address, asked.basis.versions)
        watched += ((kind, key) for kind in MANIFEST_KINDS for key in now.all(kind))
        if now.all(Node) != judged.all(Node):
            return True
    return any(judged.revision(*address) != now.revision(*address) for address in watched)


def outcomes(proposing: Proposing) -> Iterator[Outcome]:
    proposal = proposing.proposal
    for address in (*proposing.named, *proposing.pruned):
        old, left = proposal.before.get(*address), proposal.after.get(*address)
        edit, (kind, key) = proposing.named.get(address), address
        namespace, _, name = key.rpartition("/")
        outcome = partial(Outcome, kind=kind.__name__, namespace=namespace, name=name)
        if not edit or (edit.manifest is None and edit.patch is None):
            held = left.metadata.finalizers if isinstance(left, Resource) else ()
            yield outcome(
                result=("deleted" if edit else "pruned") if old else "absent", finalizers=held
            )
        elif address in proposal.writes:
            yield outcome(result="configured" if old else "created")
        else:
            yield outcome(result="unchanged")
