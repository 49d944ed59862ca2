"""Judges a change by an editor who is limited to pools. Nothing outside those pools may change.

Every object that the change writes, takes with it or moves between pools must be the editor's own,
both before and after. `widening` then refuses what would reach further only later.
"""

from collections.abc import Iterable, Iterator, Set

from msgspec.structs import replace

from trueup.api.rules.access import widening
from trueup.api.rules.access.reach import BY_POOL, CONFIGS, DATA, FLEET, GENERATORS, Reach
from trueup.api.rules.access.references import reads
from trueup.api.rules.changes.basis import dependents_of
from trueup.api.rules.changes.proposal import Proposal, subject
from trueup.api.rules.changes.undo import restored
from trueup.core.domain.steps import Address
from trueup.core.domain.view import Draft, View
from trueup.core.domain.wording import listed
from trueup.core.objects.deletion import is_terminating
from trueup_schemas import catalog
from trueup_schemas.changes import ChangeContents
from trueup_schemas.names import POOLS
from trueup_schemas.os_images import MachineOSConfig
from trueup_schemas.pools import MachineConfigPool
from trueup_schemas.resource import Resource


def refusal(proposal: Proposal, pools: Set[str]) -> str:
    """Why this editor may not make the change, or nothing if it may."""
    before, written = Reach(proposal.before), {*proposal.writes}
    outcomes: list[tuple[View, set[Address]]] = [(proposal.after, written)]
    # A finalizer only delays a deletion, so it is judged both as begun and as completed.
    if deleted := [at for at, new in proposal.writes.items() if is_terminating(new)]:
        going = {*deleted, *dependents_of(proposal)}
        outcomes.append((_without(proposal.after, going), written | going))
    judges = ((_Judge(before, Reach(view), pools), touched) for view, touched in outcomes)
    return next((why for judge, touched in judges for why in judge.refusals(touched) if why), "")


def foreign(reach: Reach, resource: Resource, pools: Set[str], verb: str = "affects") -> str:
    """Why an object is not this editor's own, or nothing if it is."""
    name = subject(type(resource), resource.key)
    if reached := reach.of(resource):
        return _beyond(reach.view, f"{name} {verb}", reached, pools)
    hint = f"; an admin can give it to one with the annotation {POOLS}" * isinstance(resource, DATA)
    return f"{name} {verb} none of your pools{hint}"


def was_within(view: View, contents: ChangeContents, pools: Set[str]) -> bool:
    """Whether all that history keeps of a change would be this editor's own today."""
    if not all(each.kind in catalog.kinds() for each in contents.objects):
        return False
    kept = (restored(side) for each in contents.objects for side in (each.before, each.after))
    reach = Reach(view)
    return all(reach.is_within(version, pools) for version in kept if version)


def claimed(old: Resource | None, new: Resource, pools: Set[str]) -> Resource:
    """Annotate a new Secret or ConfigMap with its editor's pools, or keep a stored one's pools.

    Until another object refers to it, nothing else shows which pools it belongs to.
    """
    owners = old.metadata.annotations.get(POOLS) if old else ",".join(sorted(pools))
    if not (owners and isinstance(new, DATA)):
        return new
    annotations = {POOLS: owners} | new.metadata.annotations
    return replace(new, metadata=replace(new.metadata, annotations=annotations))


class _Judge:
    """Each check gives the reasons to refuse the change. An empty string means no objection."""

    def __init__(self, before: Reach, after: Reach, pools: Set[str]) -> None:
        self._before, self._after, self._pools = before, after, pools

    def refusals(self, touched: Set[Address]) -> Iterator[str]:
        pairs = [self._versions(address) for address in sorted(touched, key=str)]
        for old, new in pairs:
            yield from self._own(old, new)
        if any(kind is MachineConfigPool for kind, _ in touched):
            yield self._moved()
        for old, new in pairs:
            if new:
                yield from self._new_reads(old, new)
                yield from self._new_owners(old, new)
            elif old:
                yield self._still_read(old)
            yield from self._widened(old, new)
        # A build that loses its pool's own entitlement falls back on the fleet's.
        for key in sorted(self._after.view.all(MachineOSConfig)):
            old, new = self._versions((MachineOSConfig, key))
            yield from self._new_reads(old, new) if new else ()

    def _versions(self, address: Address) -> tuple[Resource | None, Resource | None]:
        old, new = (reach.view.get(*address) for reach in (self._before, self._after))
        assert isinstance(old, Resource | None) and isinstance(new, Resource | None)
        return old, new

    def _own(self, old: Resource | None, new: Resource | None) -> Iterator[str]:
        if old:
            yield foreign(self._before, old, self._pools)
        if new:
            yield foreign(self._after, new, self._pools, "would affect")

    def _moved(self) -> str:
        """A pool's labels and selectors move other objects into it and out of it."""
        moved, reached = list[str](), set[str]()
        for kind in (kind for kind in reversed(BY_POOL) if kind not in DATA):
            for key, resource in sorted(self._after.view.all(kind).items()):
                was, now = self._before.of(resource), self._after.of(resource)
                # A pool may stop taking a config that others go on taking.
                dropped = isinstance(resource, (*CONFIGS, *GENERATORS)) and now < was
                affected = was - now if dropped else was | now
                if was != now and not (affected <= self._pools and (dropped or (was and now))):
                    moved.append(subject(kind, key))
                    reached |= affected
        what = f"this would change the pools of {listed(moved)}"
        beyond = _beyond(self._after.view, f"{what}, and so affect", reached, self._pools)
        return (beyond or f"{what}, to or from none") if moved else ""

    def _new_reads(self, old: Resource | None, new: Resource) -> Iterator[str]:
        name = subject(type(new), new.key)
        known = reads(self._before.view, old) if old else ()
        for read in sorted({*reads(self._after.view, new)} - {*known}, key=str):
            was, now = self._versions((read.kind, read.key))
            if not now or is_terminating(now):
                # Someone else might make it later, for another pool.
                yield f"{name} would read {subject(read.kind, read.key)}, so create that first"
            elif was and (why := foreign(self._before, was, self._pools)):
                yield f"{name} would read what is not yours: {why}"

    def _still_read(self, old: Resource) -> str:
        readers = self._after.readers.get((type(old), old.key), ()) if isinstance(old, DATA) else ()
        names = listed([subject(type(reader), reader.key) for reader in readers])
        return names and f"{subject(type(old), old.key)} is still read by {names}"

    def _new_owners(self, old: Resource | None, new: Resource) -> Iterator[str]:
        """Refuse a new owner reference unless the owner exists and is the editor's own.

        A dependent can hold up its owner's deletion, and is itself deleted if its owner is gone.
        """
        name, known = subject(type(new), new.key), old.metadata.owner_references if old else ()
        for named in (it for it in new.metadata.owner_references if it not in known):
            kind = catalog.kinds().get(named.kind)
            stored = self._after.view.all(kind).values() if kind else ()
            owner = next((it for it in stored if it.metadata.uid == named.uid), None)
            if not owner or is_terminating(owner):
                yield f"{name} names an owner that is not here; remove that reference"
            elif why := foreign(self._after, owner, self._pools):
                yield f"{name} would have an owner that is not yours: {why}"

    def _widened(self, old: Resource | None, new: Resource | None) -> Iterator[str]:
        if resource := new or old:
            name = subject(type(resource), resource.key)
            for what, reached in widening.risks(self._before, old, new, self._pools):
                yield _beyond(self._before.view, f"{name}: {what}", reached, self._pools)


def _beyond(view: View, what: str, reached: Set[str], pools: Set[str]) -> str:
    """Complete the sentence with the pools that are not the editor's, if there are any."""
    if FLEET in reached:
        others = sorted(view.all(MachineConfigPool).keys() - pools)
        return f"{what} the whole fleet" + f", including {_named(others)}" * bool(others)
    return f"{what} {_named(others)}" if (others := sorted(reached - pools)) else ""


def _named(pools: list[str]) -> str:
    return f"{'pool' if len(pools) == 1 else 'pools'} {listed(pools)}"


def _without(view: View, addresses: Iterable[Address]) -> View:
    draft = Draft(view)
    for address in addresses:
        draft.delete(*address)
    return draft
