"""Decides what to write to the store so that it matches the cluster, and in which order.

What this copy of the service has seen may be stale, and so may an empty list. So unless a write
replaces a stored version with a higher one, it needs proof: the cluster is asked again after the
write has been decided. Its compare-and-set then fails if another copy has stored something newer.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime

from trueup.api.rules.admission import checks
from trueup.bootimage.rules.verdicts import replaces_custom_image
from trueup.cluster.rules import takeover
from trueup.cluster.rules.copies import copy_of
from trueup.cluster.rules.objects import ClusterObject, Collection, Container, Seen, listing
from trueup.core.domain import digests
from trueup.core.domain.events import announce
from trueup.core.domain.refusal import Refused
from trueup.core.domain.steps import Address, Delete, Put, Step
from trueup.core.domain.view import View
from trueup.core.objects.mirrored import MANIFEST_KINDS, origin_of
from trueup.core.objects.stamping import stamp
from trueup.machines.rules.provider_specs import describe
from trueup_schemas.base import Problem
from trueup_schemas.bootimages import BootImageResult
from trueup_schemas.clusters import Origin
from trueup_schemas.columns import at
from trueup_schemas.configs import MachineConfig
from trueup_schemas.core import Event
from trueup_schemas.machines import MACHINE_GROUP, MachineSet
from trueup_schemas.policies import RolloutPolicy
from trueup_schemas.pools import MachineConfigPool
from trueup_schemas.resource import ObjectReference, Resource
from trueup_schemas.settings import MachineConfiguration

NAME = "cluster"


@dataclass(frozen=True)
class Absent:
    """A mirrored object that the cluster no longer lists."""

    collection: Collection
    stored: Resource


def stored_for(view: View, found: ClusterObject) -> Resource | None:
    kind = found.collection.stored_as
    return view.get(kind, found.key) if kind else None


def is_current(view: View, found: ClusterObject, *, observe: bool = False) -> bool:
    origin = origin_of(stored_for(view, found))
    wanted = found.digest, found.container.uid, observe
    return origin is not None and (origin.digest, origin.container, origin.observed) == wanted


def due(
    view: View, seen: Seen, collections: Iterable[Collection], *, observe: bool
) -> list[ClusterObject | Absent]:
    """The differences between the cluster and the store, in the order in which to settle them."""
    found: list[ClusterObject | Absent] = []
    for collection in collections:
        objects, kind = listing(seen, collection), collection.stored_as
        found += (
            each
            for each in objects.values()
            if not (kind is MachineConfig and checks.is_reserved(each.name))
            if not is_current(view, each, observe=observe)
        )
        if seen.get(collection) is objects:
            gone = (each for each in copies_in(view, collection) if each.key not in objects)
            found += (Absent(collection, each) for each in gone)
    return sorted(found, key=_turn)


def copies_in(view: View, collection: Collection) -> Iterator[Resource]:
    for stored in view.all(collection.stored_as).values() if collection.stored_as else ():
        named = not collection.name or stored.key == collection.key_for(collection.name)
        if named and (origin := origin_of(stored)) and origin.kind == collection.kind:
            yield stored


def _turn(change: ClusterObject | Absent) -> int:
    """The sort key. Pauses and policies go before configs, and what may lift them goes after."""
    kind = change.collection.stored_as
    if isinstance(change, Absent):
        return 3 if kind in (RolloutPolicy, MachineConfiguration) else 2
    if kind is MachineConfigPool:
        return 0 if at("spec", "paused")(change.manifest) else 4
    return 0 if kind in (RolloutPolicy, MachineConfiguration) else 1


def store(
    view: View, found: ClusterObject, server: str, now: datetime, *, observe: bool
) -> Iterator[Step]:
    """Store a copy of the object, or raise `Refused`, which leaves the last good copy in force."""
    origin = Origin(
        server=server,
        kind=found.collection.kind,
        resource_version=found.version,
        digest=found.digest,
        container=found.container.uid,
        observed=observe,
    )
    old, new = stored_for(view, found), copy_of(found, origin)
    if type(new) in MANIFEST_KINDS:
        checks.admit(view, old, stamp(old, new, now))
    # A manifest keeps its uid, as the progress of a rollout is recorded under its pool's.
    recreate = new.api.group == MACHINE_GROUP and not (old and old.metadata.uid == found.uid)
    takeover.admit(old, new, recreate=recreate)
    because: Address | None = None
    if isinstance(old, MachineSet) and isinstance(new, MachineSet) and not recreate:
        was, image = _image(old), _image(new)
        result = view.get(BootImageResult, new.key)
        if was != image and result and result.target == image:
            because = BootImageResult, new.key
        elif was != image and replaces_custom_image(view, old, image, now):
            message = f"the stock image {image} has replaced {was}, which no stream has listed"
            yield from warning(view, found, "CustomBootImageReplaced", message, now)
    yield Put(new, because, recreate, mirrored=True)


def needs_proof(view: View, found: ClusterObject) -> bool:
    origin = origin_of(stored_for(view, found))
    return origin is None or found.version <= origin.resource_version


def proves(live: ClusterObject, found: ClusterObject, *, replaces: bool) -> bool:
    """Whether `live`, which the cluster has just returned, shows that `found` may be stored.

    An object's first copy may be of an earlier version, so that history records that version. A
    copy that replaces another must be the live one. Its version may still be lower than the stored
    one, if the cluster is restored or new.
    """
    return live.digest == found.digest if replaces else live.uid == found.uid


def remove(view: View, absent: Absent, container: Container | None) -> Delete:
    """Raises `Refused` unless the object itself was deleted, and trueup can do without it."""
    origin = origin_of(absent.stored)
    if not (origin and container and origin.container == container.uid):
        what = "CRD" if absent.collection.group else "namespace"
        raise Refused([Problem("", f"went with its {what}, or is from another cluster")])
    if type(absent.stored) in MANIFEST_KINDS:
        checks.admit(view, absent.stored, None)
    return Delete(type(absent.stored), absent.stored.key)


def warning(
    view: View, found: ClusterObject, reason: str, message: str, now: datetime
) -> Iterator[Put]:
    """An Event that is named for this version of the object, so that all copies make it once."""
    stored = stored_for(view, found)
    subject: ObjectReference = stored.reference() if stored else found.reference()
    name = f"{subject.name[:200]}.{digests.of_values(found.digest, reason, message)[:16]}"
    put = announce(subject, reason, message, source=NAME, now=now, warning=True, name=name)
    if not view.get(Event, put.record.key):
        yield put


def _image(machine_set: MachineSet) -> str:
    return describe(machine_set.spec.template.spec.provider_spec.value).image
