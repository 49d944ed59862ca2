from trueup.cli.wiring import Plane
from trueup.rollout.service import SERVICE
from trueup.runtime.service import Service


def build(plane: Plane) -> Service:
    """Give each node a target, within the budget."""
    return SERVICE
