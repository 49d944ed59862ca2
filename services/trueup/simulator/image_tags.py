"""What the simulated operator does with the tag of the base image."""

import random

from trueup.simulator import manifests
from trueup.simulator.checks import tags
from trueup_schemas.image_updates import ImageUpdates
from trueup_schemas.policies import RolloutPolicy


def policy(rng: random.Random) -> RolloutPolicy:
    """A policy that follows the tag or, now and then, has stopped following it."""
    interval, delay = rng.choice(("3s", "15s")), rng.choice((None, "5s", "25s"))
    updates = ImageUpdates(interval=interval, delay=delay) if rng.random() < 0.8 else None
    return manifests.policy(tags.POLICY, image_updates=updates)
