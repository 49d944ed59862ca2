from trueup.cli.wiring import Plane
from trueup.render.service import SERVICE
from trueup.runtime.service import Service


def build(plane: Plane) -> Service:
    """Merge each pool's configs."""
    return SERVICE
