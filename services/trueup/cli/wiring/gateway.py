import click

from trueup.cli.wiring import ServiceContext
from trueup.core.runtime.service import Service
from trueup.gateway.service import BEAT_SECONDS, WITHOUT_NATS, service

SERVICE = WITHOUT_NATS


@click.option(
    "--heartbeat-seconds",
    type=click.FloatRange(0.1, 300),
    default=BEAT_SECONDS,
    show_default=True,
    help="Seconds between heartbeats in a small fleet. A node that misses four is not Ready.",
)
def build(context: ServiceContext, heartbeat_seconds: float) -> Service:
    """Enrol nodes and talk to them."""
    return service(context.keys, context.servers, heartbeat_seconds)
