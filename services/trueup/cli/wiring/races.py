from trueup.cli.wiring import Plane
from trueup.races.service import SERVICE
from trueup.runtime.service import Service


def build(plane: Plane) -> Service:
    """Report races between writers."""
    return SERVICE
