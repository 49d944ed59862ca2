from pathlib import Path

import click

from trueup.builder.buildah import CACHE_BYTES, open_buildah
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
@click.option(
    "--build-cache",
    type=click.IntRange(min=0),
    default=CACHE_BYTES >> 30,
    show_default=True,
    metavar="GIB",
    help="How much disk the layers that are kept for later builds may take.",
)
def build(
    context: ServiceContext, build_dir: Path | None, build_timeout: int, build_cache: int
) -> Service:
    """Build, check and push the OS images of pools in image mode."""
    state = context.state.path
    tool = open_buildah(
        build_dir or state / "builder", state, context.insecure_registries, build_cache << 30
    )
    return service(context.resources.enter_context(tool), build_timeout)
