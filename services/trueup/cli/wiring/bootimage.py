from trueup.bootimage.service import SERVICE
from trueup.cli.wiring import Plane
from trueup.runtime.service import Service


def build(plane: Plane) -> Service:
    """Keep the stock boot images of MachineSets current."""
    return SERVICE
