"""Deletes the objects whose owners were deleted, as Kubernetes' garbage collector does.

Kubernetes also deletes an object whose owner it has never seen. Here that would remove a config
that was exported from a cluster, and reboot its nodes. So an owner counts as deleted only if a
`KnownOwner` record says that it was here, and any other owner counts as alive.
"""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

from msgspec.structs import replace

from trueup.api.rules.admission import checks
from trueup.core.domain.events import announce
from trueup.core.domain.refusal import Refused
from trueup.core.domain.steps import Delete, Propagation, Put, Step
from trueup.core.domain.view import ChangedKeys, Draft, View
from trueup.core.objects import deletion
from trueup.core.objects.deletion import FOREGROUND, ORPHAN, waits_for
from trueup_schemas import catalog
from trueup_schemas.base import Record
from trueup_schemas.machines import Machine
from trueup_schemas.nodes import Node
from trueup_schemas.owners import KnownOwner
from trueup_schemas.resource import OwnerReference, Resource, resource_key


def note_owners(view: View, dependent: Resource) -> Iterator[Put]:
    """Record the dependent's owners that exist. The API does so before it stores the dependent."""
    if dependent.api.made_by:
        return  # Its service deletes it, within the rollout's budget if it is a machine.
    references = dependent.metadata.owner_references
    for uid in {each.uid: None for each in references if _owner(view, dependent, each)}:
        if not view.get(KnownOwner, uid):
            yield Put(KnownOwner(name=uid))


def collect(view: View, _key: str, now: datetime) -> Iterator[Step]:
    """Take the next step for every object. Each step wakes the rule for the one after it."""
    return _Collection(view, now).steps()


def _owner(view: View, dependent: Resource, reference: OwnerReference) -> Resource | None:
    if not (kind := catalog.kinds().get(reference.kind)):
        return None
    namespace = dependent.metadata.namespace if kind.api.namespaced else ""
    owner = view.get(kind, resource_key(namespace, reference.name))
    return owner if owner and owner.metadata.uid == reference.uid else None


class _LinkedNodes:
    """An index of the few Nodes that have an owner, own another object, or are being deleted."""

    def __init__(self) -> None:
        self._changed = ChangedKeys()

    def note(self, kind: type[Record], key: str) -> None:
        if kind is KnownOwner:
            self._changed = ChangedKeys()  # Its key is a uid, which could be any Node's.
        elif kind is Node:
            self._changed.add(key)

    def find(self, view: View) -> list[Node]:
        nodes, owners, linked = view.all(Node), view.all(KnownOwner), []
        for node in self._changed.take_from(nodes):
            metadata = node.metadata
            if metadata.owner_references or metadata.deletion_timestamp or metadata.uid in owners:
                linked.append(node)
                self._changed.add(node.key)  # The next call must find it too.
        return linked


class _Collection:
    def __init__(self, view: View, now: datetime) -> None:
        self._view, self._now = view, now
        self._remaining = Draft(view)
        """The store without what this pass deletes, so that admission sees the deletions add up."""
        kinds = (kind for kind in catalog.kinds().values() if kind is not Node)
        self._objects = [resource for kind in kinds for resource in view.all(kind).values()]
        self._objects += view.index(_LinkedNodes).find(view)
        self._by_uid = {resource.metadata.uid: resource for resource in self._objects}
        self._dependents: defaultdict[str, list[Resource]] = defaultdict(list)
        for resource in self._objects:
            for reference in resource.metadata.owner_references:
                if reference.uid != resource.metadata.uid:
                    self._dependents[reference.uid].append(resource)

    def steps(self) -> Iterator[Step]:
        noted: dict[str, Put] = {}
        changes: list[Step] = []
        for resource in self._objects:
            if resource.metadata.owner_references or resource.metadata.deletion_timestamp:
                noted |= {put.record.key: put for put in note_owners(self._view, resource)}
                changes += self._next_steps(resource)
        # Owners are recorded before anything else is done. If one were deleted first, its
        # dependents would count it as an owner that was never here, and would stay.
        yield from noted.values() or changes
        for uid in self._view.all(KnownOwner):
            if uid not in self._by_uid and not self._collectable(uid):
                yield Delete(KnownOwner, uid)

    def _collectable(self, uid: str) -> list[Resource]:
        return [resource for resource in self._dependents[uid] if not resource.api.made_by]

    def _next_steps(self, resource: Resource) -> list[Step]:
        metadata = resource.metadata
        owners = () if resource.api.made_by else metadata.owner_references
        deleted = [owner for owner in owners if self._is_deleted(owner.uid)]
        if owners and len(deleted) == len(owners):
            if not metadata.deletion_timestamp:
                return self._delete(resource, deleted[0])
            deleted = []  # It goes on blocking its owners until its own finalizers are removed.
        kept = tuple(
            owner
            for owner in metadata.owner_references
            if owner not in deleted and not self._is_orphaning(owner.uid)
        )
        finalizers = tuple(name for name in metadata.finalizers if not self._done(resource, name))
        edited = replace(metadata, owner_references=kept, finalizers=finalizers)
        steps: list[Step] = []
        if deletion.is_finalized(replace(resource, metadata=edited)):
            try:
                self._admit(resource, replace(resource, metadata=edited))
            except Refused as refusal:
                message = f"Its deletion cannot be completed: {refusal}"
                steps += self._report(resource, metadata.uid, message)
                edited = replace(edited, finalizers=metadata.finalizers)
        return [*steps, Put(replace(resource, metadata=edited))] if edited != metadata else steps

    def _is_deleted(self, uid: str) -> bool:
        owner = self._by_uid.get(uid)
        return bool(self._view.get(KnownOwner, uid)) and (not owner or waits_for(owner, FOREGROUND))

    def _is_orphaning(self, uid: str) -> bool:
        return uid in self._by_uid and waits_for(self._by_uid[uid], ORPHAN)

    def _done(self, owner: Resource, finalizer: str) -> bool:
        """Whether this is one of the collector's own finalizers, with nothing left to wait for."""
        uid = owner.metadata.uid
        if finalizer not in (FOREGROUND, ORPHAN) or not deletion.is_terminating(owner):
            return False
        if finalizer == ORPHAN:
            return not self._dependents[uid]
        return not any(isinstance(each, Machine) for each in self._dependents[uid]) and not any(
            reference.uid == uid and reference.block_owner_deletion
            for dependent in self._collectable(uid)
            for reference in dependent.metadata.owner_references
        )

    def _delete(self, resource: Resource, owner: OwnerReference) -> list[Step]:
        kind, uid = type(resource), resource.metadata.uid
        # If one of its dependents is in a foreground deletion, the two may own each other. Waiting
        # for that one would never end.
        below = self._dependents[uid]
        awaited = any(each.uid in self._by_uid for each in resource.metadata.owner_references)
        waits = awaited and below and not any(waits_for(each, FOREGROUND) for each in below)
        propagation: Propagation | None = "Foreground" if waits else None
        try:
            self._admit(resource, deletion.marked(resource, propagation, self._now))
        except Refused as refusal:
            why = f"Its owner {owner.kind} {owner.name} was deleted, but it cannot be: {refusal}"
            return self._report(resource, owner.uid, why)
        return [Delete(kind, resource.key, propagation=propagation)]

    def _admit(self, resource: Resource, terminating: Resource) -> None:
        """Check a write that starts a deletion or completes one. Raises `Refused`."""
        checks.admit(self._remaining, resource, terminating)
        self._remaining.delete(type(resource), resource.key)

    def _report(self, resource: Resource, owner_uid: str, message: str) -> list[Step]:
        """Report in one Event why an object stays. The `KnownOwner` notes that it was reported."""
        stored = self._view.get(KnownOwner, owner_uid)
        known = stored or KnownOwner(name=owner_uid)
        if resource.metadata.uid in known.refused:
            return []
        if self._remaining.get(KnownOwner, owner_uid) != stored:
            return []  # This pass writes the record already, and the next pass reports this one.
        self._remaining.put(
            known := replace(known, refused=(*known.refused, resource.metadata.uid))
        )
        subject, now = resource.reference(), self._now
        event = announce(subject, "DeletionRefused", message, source="api", now=now, warning=True)
        return [Put(known), event]
