import tempfile
from dataclasses import dataclass
from pathlib import Path

import click

from trueup.agent.files.disk import Disk
from trueup.agent.files.erasing import erase
from trueup.agent.files.originals import Originals
from trueup.agent.files.placement import lay_out
from trueup.agent.files.tree import Tree
from trueup.agent.hosts.sandbox import Sandbox
from trueup.agent.hosts.threads import blocking
from trueup.agent.images import sandbox_images
from trueup.cli.local_fleet.sandboxes import run_sandbox
from trueup.cli.wiring import ServiceContext
from trueup.core.runtime.service import Service
from trueup.machines import first_boot
from trueup.machines.keys import DerivedKeys
from trueup.machines.local import LocalProvider
from trueup.machines.service import SERVICE, service
from trueup_schemas.ignition import Config


def declared() -> tuple[Service, ...]:
    return (SERVICE,)


@click.option(
    "--max-sandboxes",
    type=click.IntRange(min=0),
    default=100,
    show_default=True,
    help="The most Machines to run as sandbox nodes.",
)
def build(context: ServiceContext, max_sandboxes: int) -> Service:
    """Make each MachineSet's Machines, as sandbox nodes. It makes no cloud instances."""
    provider = LocalProvider(context.state.path / "machines", _Sandboxes(context), max_sandboxes)
    assert context.keys.issuer
    return service(provider, DerivedKeys(context.keys.issuer), provider.keep_running)


@dataclass(frozen=True)
class _Sandboxes:
    context: ServiceContext

    async def boot(self, name: str, pool: str, invitation: str) -> None:
        keys = self.context.keys
        config = await first_boot.fetch(keys.site.api, keys.authority, pool, invitation)
        await self.erase(name)
        await blocking(_ignite, self.context.sandbox(name), config)

    async def run(self, name: str, invitation: str) -> None:
        await run_sandbox(self.context, name, invitation)

    async def erase(self, name: str) -> None:
        await blocking(erase, self.context.sandbox(name))


def _ignite(folder: Path, config: Config) -> None:
    """Write the files with the agent's path checks but, as Ignition does, keep no originals."""
    host = Sandbox(folder, sandbox_images(folder))
    try:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            originals = Originals(host.tree, None, Tree(Path(scratch)), "/originals")
            Disk(host.tree, originals).write(lay_out(config, originals, host.setting))
    finally:
        host.close()
