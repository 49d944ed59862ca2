"""Each MachineSet, with its boot image and the boot images that its Machines were made from."""

from collections import Counter, defaultdict

from trueup.bootimage.rules import managed_images
from trueup.core.domain.lookups import status_of
from trueup.core.domain.view import View
from trueup.core.objects.mirrored import origin_of
from trueup.machines.rules.provider_specs import describe
from trueup_schemas.base import Struct
from trueup_schemas.bootimages import BootImage, BootImageState, BootImageSummary
from trueup_schemas.machines import BOOT_IMAGE, Machine, MachineSet, MachineSetStatus
from trueup_schemas.resource import resource_key

READS = (*managed_images.READS, Machine, MachineSetStatus)


class MachineSetSummary(Struct, omit_defaults=False):
    key: str
    replicas: int
    ready: int | None
    """None for a cluster's set, whose status stays in the cluster."""
    image: str
    state: BootImageState | None
    """None until the bootimage service has seen the latest change."""
    reason: str
    too_old: bool
    made_from: tuple[tuple[str, int], ...]
    """Each boot image that the set's Machines have, and how many have it."""


def summarise_sets(view: View) -> tuple[MachineSetSummary, ...]:
    if not (sets := view.all(MachineSet)):
        return ()
    verdicts, made_from = _verdicts(view), _made_from(view)
    return tuple(_set(view, sets[key], verdicts.get(key), made_from[key]) for key in sorted(sets))


def _verdicts(view: View) -> dict[str, BootImage]:
    summary = view.get(BootImageSummary, BootImageSummary.NAME)
    if not summary or summary.inputs != managed_images.inputs(view):
        return {}
    return {verdict.machine_set: verdict for verdict in summary.images}


def _made_from(view: View) -> defaultdict[str, Counter[str]]:
    found = defaultdict[str, Counter[str]](Counter)
    for machine in view.all(Machine).values():
        metadata, provider = machine.metadata, machine.spec.provider_spec.value
        image = metadata.annotations.get(BOOT_IMAGE) or describe(provider).image
        for owner in metadata.owner_references:
            found[resource_key(metadata.namespace, owner.name)][image] += 1
    return found


def _set(
    view: View, machine_set: MachineSet, verdict: BootImage | None, made_from: Counter[str]
) -> MachineSetSummary:
    status = status_of(view, MachineSetStatus, machine_set)
    ready = status.ready_replicas if status else 0
    return MachineSetSummary(
        key=machine_set.key,
        replicas=machine_set.spec.replicas,
        ready=None if origin_of(machine_set) else ready,
        image=describe(machine_set.spec.template.spec.provider_spec.value).image,
        state=verdict.state if verdict else None,
        reason=verdict.reason if verdict else "",
        too_old=bool(verdict and verdict.behind),
        made_from=tuple(sorted(made_from.items())),
    )
