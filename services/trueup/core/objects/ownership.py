"""Which service may write which fields of an API object. The runtime refuses any other write.

API objects belong to users, who write them through the API, where admission checks each write.
A service may do to them only what `OWNERS` lists, except that every service may write Events.
Each other kind of record, such as a status, has one writer: the service that declares it.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from trueup.core.objects.deletion import is_terminating
from trueup.core.objects.field_paths import FieldPath, changed_paths, dotted
from trueup_schemas import names
from trueup_schemas.base import Record
from trueup_schemas.core import Event, Secret
from trueup_schemas.enrolment import JoinToken
from trueup_schemas.machines import Machine, MachineSet
from trueup_schemas.nodes import Node
from trueup_schemas.os_images import MachineOSBuild, MachineOSConfig
from trueup_schemas.resource import Resource

_GENERATION = ("metadata", "generation")

STUB_UPGRADED_TO = f"{names.MCO_GROUP}/stub-ignition-upgraded-to"
STUB_UPGRADED_AT = f"{names.MCO_GROUP}/stub-ignition-upgraded-at"


@dataclass(frozen=True)
class Rights:
    create: bool = False
    delete: bool = False
    update: tuple[FieldPath, ...] = ()
    """The fields that it may change in an existing object, with everything beneath them."""


def _annotation(key: str) -> FieldPath:
    return "metadata", "annotations", key


# `dev` is the part of `trueup dev` that enrols its local nodes.
OWNERS: Mapping[type[Record], Mapping[str, Rights]] = {
    Node: {
        "gateway": Rights(create=True),
        "drain": Rights(update=(("metadata", "labels"), _annotation(names.MIRRORED_LABELS))),
        "machines": Rights(delete=True),
        "dev": Rights(delete=True),
    },
    JoinToken: {
        "gateway": Rights(delete=True),
        "machines": Rights(create=True, delete=True),
        "dev": Rights(create=True, delete=True),
    },
    Machine: {"machines": Rights(create=True, delete=True)},
    MachineSet: {"bootimage": Rights(update=(("spec", "template", "spec", "providerSpec"),))},
    Secret: {
        "bootimage": Rights(
            update=(
                ("data", "userData"),
                _annotation(STUB_UPGRADED_TO),
                _annotation(STUB_UPGRADED_AT),
            )
        ),
    },
    MachineOSConfig: {"builder": Rights(update=(_annotation(names.REBUILD),))},
    MachineOSBuild: {
        "builder": Rights(create=True, delete=True, update=(("metadata", "ownerReferences"),)),
    },
}


def violations(
    service: str, kind: type[Record], old: Record | None, new: Record | None
) -> Iterator[str]:
    """Name what a write does that the service may not, such as "change spec.replicas"."""
    if kind is Event or not issubclass(kind, Resource):
        return
    rights = OWNERS.get(kind, {}).get(service, Rights())
    if not isinstance(new, Resource) or (is_terminating(new) and not is_terminating(old)):
        if not rights.delete:
            yield "delete it"
    elif not isinstance(old, Resource) or old.metadata.uid != new.metadata.uid:
        if not rights.create:
            yield "create it"
        if old and not rights.delete:
            yield "delete it"
    else:
        for path in changed_paths(old, new):
            if not any(path[: len(owned)] == owned for owned in (*rights.update, _GENERATION)):
                yield f"change {dotted(path)}"
