from pathlib import Path

import click

from trueup.builder.buildah import open_buildah
from trueup.builder.service import BUILD_SECONDS, SERVICE, service
from trueup.cli import options
from trueup.cli.wiring import ServiceContext
from trueup.core.runtime.service import Service


def declared() -> tuple[Service, ...]:
    return (SERVICE,)


@click.option(
    "--build-dir",
    type=options.FOLDER,
    help="Where OS images are built. The default is STATE/builder.",
)
@click.option(
    "--build-timeout",
    type=click.IntRange(min=1),
    default=BUILD_SECONDS,
    show_default=True,
    metavar="SECONDS",
    help="How long the steps of a Containerfile may take.",
)
def build(context: ServiceContext, build_dir: Path | None, build_timeout: int) -> Service:
    """Build, check and push the OS images of pools in image mode."""
    state = context.state.path
    tool = open_buildah(build_dir or state / "builder", state, context.insecure_registries)
    return service(context.resources.enter_context(tool), build_timeout)
