"""Decides when a pool that follows its image's tag takes the image that the tag has moved to.

An image is taken only by a check that finds it still under the tag once its delay is over. So an
image that is withdrawn in time never reaches a node, and a registry that is down changes nothing.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec.structs import replace

from trueup.builder.rules import layering
from trueup.core.domain.events import announce
from trueup.core.domain.lookups import policies_for
from trueup.core.domain.steps import Put, Step
from trueup.core.domain.view import View
from trueup.core.versions import newer
from trueup_schemas.builds import NewerImage, Resolution
from trueup_schemas.explanations import Cause
from trueup_schemas.policies import RolloutPolicy
from trueup_schemas.pools import MachineConfigPool

READS = (MachineConfigPool, Resolution, RolloutPolicy)


@dataclass(frozen=True)
class Schedule:
    interval: timedelta
    delay: timedelta

    def due(self, image: NewerImage) -> datetime:
        return image.since + self.delay


def schedule_of(view: View, pool_name: str) -> Schedule | None:
    """If several policies ask for updates, the shortest interval and the longest delay hold."""
    pool = view.get(MachineConfigPool, pool_name)
    policies = policies_for(view, pool) if pool else []
    asked = [policy.spec.image_updates for policy in policies if policy.spec.image_updates]
    if not asked or newer.first_newer(policies):
        return None
    return Schedule(min(it.interval_time for it in asked), max(it.delay_time for it in asked))


def tidied(view: View, resolution: Resolution) -> Resolution:
    """Forget what the checks found, if the pool no longer follows its tag."""
    if schedule_of(view, resolution.name):
        return resolution
    return replace(resolution, newer=None, check_error="")


def after_answer(
    view: View, known: Resolution, image: str, asked: datetime, now: datetime
) -> Iterator[Step]:
    """Note that the tag had this image at some time between `asked` and `now`."""
    if not (schedule := schedule_of(view, known.name)):
        return
    pool, settled = view.all(MachineConfigPool)[known.name], replace(known, check_error="")
    is_known = known.newer and known.newer.image == image
    found = known.newer if known.newer and is_known else NewerImage(image=image, since=now)
    if image == known.image:
        yield Put(replace(settled, newer=None))
    elif schedule.delay and asked < schedule.due(found):
        yield Put(replace(settled, newer=found))
    else:
        yield Put(replace(settled, image=image, newer=None))
        message = f"the pool takes {image} from the tag {known.tag}, in place of {known.image}"
        yield announce(pool.reference(), "ImageUpdated", message, source="builder", now=now)


def after_error(view: View, known: Resolution, error: str) -> Iterator[Step]:
    if schedule_of(view, known.name):
        yield Put(replace(known, check_error=error))


def next_check(schedule: Schedule, known: Resolution | None, asked: datetime) -> datetime:
    """The next check is after the interval, or sooner if a waiting image's delay ends first."""
    regular = asked + schedule.interval
    due = schedule.due(known.newer) if known and known.newer else regular
    return due if asked < due < regular else regular


def notices(view: View, pool_name: str) -> Iterator[Cause]:
    """What `explain` and `plan` say about the tag. None of it holds up a rollout."""
    schedule = schedule_of(view, pool_name)
    known = schedule and layering.resolution(view, pool_name, layering.request(view, pool_name))
    if not (schedule and known):
        return
    if known.newer:
        yield Cause(
            reason="NewerImageWaiting",
            message=f"the tag {known.tag} has moved to {known.newer.image}, which the pool takes "
            f"at {schedule.due(known.newer):%Y-%m-%d %H:%M:%S} UTC if the tag still has it",
            since=known.newer.since,
            advice="To take it sooner, shorten imageUpdates.delay.",
            command="kubectl get rolloutpolicies",
        )
    if known.check_error:
        yield Cause(
            reason="ImageCheckFailed",
            message=f"cannot check {known.tag} for a newer image: {known.check_error}",
            advice="The pool keeps its image, and the check is repeated at each interval.",
        )
