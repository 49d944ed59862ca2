from pathlib import Path

import click

from trueup.cli.wiring import ServiceContext
from trueup.core.domain.failure import Failure
from trueup.core.runtime.logs import Log
from trueup.core.runtime.service import Service


def declared() -> tuple[Service, ...]:
    try:
        from trueup.cluster.service import SERVICE
    except ModuleNotFoundError:
        return ()  # `build` says what to install.
    return (SERVICE,)


@click.option(
    "--cluster-kubeconfig",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The Kubernetes cluster to take manifests and MachineSets from.",
)
@click.option(
    "--observe",
    is_flag=True,
    help="Only read the cluster in --cluster-kubeconfig, and write nothing to it.",
)
def build(
    context: ServiceContext, cluster_kubeconfig: Path | None, observe: bool
) -> tuple[Service, ...]:
    """Mirror a Kubernetes cluster, and write results back to it."""
    if cluster_kubeconfig is None:
        if observe:
            raise click.UsageError("--observe needs --cluster-kubeconfig")
        if not context.dev:
            Log("cluster").warning("there is no cluster to mirror; give --cluster-kubeconfig")
        return ()
    try:
        from trueup.cluster.client import Client
        from trueup.cluster.service import service
    except ModuleNotFoundError as error:
        raise Failure(
            f"--cluster-kubeconfig needs {error.name}; install trueup with its `kubernetes` extra"
        ) from None
    client = Client(cluster_kubeconfig)
    context.resources.push_async_callback(client.aclose)
    return (service(client, observe=observe),)
