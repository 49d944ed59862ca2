"""Looks now and then at what changes on a host without the agent's doing, for the node's report."""

import anyio

from trueup.agent.reporter import Reporter
from trueup.core.domain.failure import Failure
from trueup.core.runtime.logs import Log

SECONDS = 300

log = Log("agent")


async def run(node: Reporter) -> None:
    while True:
        await anyio.sleep(SECONDS)
        await look(node)
        node.publish()


async def look(node: Reporter) -> None:
    try:
        node.addresses = await node.host.addresses()
    except Failure as error:
        log.failure("cannot list the host's addresses", error, node=node.name)
