import click

from trueup.cli.wiring import Plane
from trueup.gateway.service import BEAT_SECONDS, service
from trueup.runtime import upkeep
from trueup.runtime.service import Service


@click.option(
    "--heartbeat-seconds",
    type=click.FloatRange(0.1, 300),
    default=BEAT_SECONDS,
    show_default=True,
    help="How often nodes show that they are there. One that misses four is not Ready.",
)
def build(plane: Plane, heartbeat_seconds: float) -> tuple[Service, ...]:
    """Enrol nodes and talk to them, and keep the store tidy."""
    return service(plane.state, plane.servers, heartbeat_seconds), upkeep.SERVICE
