"""Checks that a pool takes the new image of its base's tag when its policy says, and only then."""

from dataclasses import dataclass

from trueup.core.domain.view import View
from trueup.core.runtime.store import Entry
from trueup.simulator.parts.registry import FakeRegistry
from trueup.simulator.world import World
from trueup_schemas.base import Record
from trueup_schemas.builds import Resolution
from trueup_schemas.policies import RolloutPolicy

POLICY = "updates"


def delay_in(view: View) -> int | None:
    """The delay in seconds, or None if pools do not follow the tag."""
    policy = view.get(RolloutPolicy, POLICY)
    updates = policy.spec.image_updates if policy else None
    return int((updates.delay or "0s").removesuffix("s")) if updates else None


@dataclass
class Tags:
    """Observes every write to the store. A rebuild deletes the Resolution, and is not judged."""

    world: World
    registry: FakeRegistry

    def __call__(self, entry: Entry, before: Record | None, after: Record | None) -> None:
        if not (isinstance(before, Resolution) and isinstance(after, Resolution) and before.image):
            return
        world, pool = self.world, f"pool {after.name}"
        if after.error or not after.image:
            world.broke("quiet", f"{pool} lost its base image, though its tag is the same")
        elif after.image != before.image:
            world.tally["image updates"] += 1
            delay, pushed = delay_in(world.records.at(entry.provenance.as_of)), self.registry.bases
            if delay is None:
                world.broke("quiet", f"{pool} took a new base image, and no policy asks for that")
            elif world.loop.time() < pushed[after.image] + delay:
                world.broke("quiet", f"{pool} took a new base image before its delay was over")


def is_behind(view: View, registry: FakeRegistry, image: str) -> bool:
    """Whether pools follow the tag, and this image was built on a base that the tag has left."""
    made = registry.made.get(image)
    base = made.facts.labels["baseOSContainerImage"] if made else registry.base
    return delay_in(view) is not None and base != registry.base
