"""Which PinnedImageSets a pool's nodes are given."""

from trueup.core.domain.builtin import MASTER, WORKER
from trueup.core.domain.membership import Membership
from trueup.core.domain.selectors import matches
from trueup.core.domain.view import View
from trueup_schemas.assignments import PinnedSet
from trueup_schemas.pins import PinnedImageSet
from trueup_schemas.pools import MachineConfigPool
from trueup_schemas.references import Reference

READS = (MachineConfigPool, PinnedImageSet)


def pins_of_member(view: View, membership: Membership) -> tuple[PinnedSet, ...]:
    """As in MCO, a worker in a custom pool also has the worker pool's sets, each only once."""
    names = [membership.pool]
    if membership.pool != MASTER and WORKER in membership.matched:
        names.append(WORKER)
    sets = {pin.name: pin for name in names for pin in pins_for(view, name)}
    return tuple(sets[name] for name in sorted(sets))


def pins_for(view: View, pool_name: str) -> tuple[PinnedSet, ...]:
    """The sets that the pool selects, in order of name."""
    pool = view.get(MachineConfigPool, pool_name)
    selector = pool.spec.machine_config_selector if pool else None
    return tuple(
        PinnedSet(
            name=name,
            uid=pin.metadata.uid,
            generation=pin.metadata.generation,
            images=tuple(
                sorted({str(Reference.of(image.name)) for image in pin.spec.pinned_images})
            ),
        )
        for name, pin in sorted(view.all(PinnedImageSet).items())
        if matches(selector, pin.metadata.labels)
    )
