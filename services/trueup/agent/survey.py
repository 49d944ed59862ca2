"""Periodically collects the host's addresses and pending updates for the node's report."""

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


async def count_updates(node: Reporter) -> None:
    """Count pending updates periodically, and after each update.

    Counting may take minutes, so no other task waits for it.
    """
    last_error = ""
    while True:
        await node.recorded.until(lambda: not node.journal.attempt)
        try:
            updates, last_error = await node.host.pending_updates(), ""
        except Exception as error:
            # No fault in reading the host's package settings is worth stopping the agent for.
            if str(error) != last_error:
                log.failure("cannot count the host's pending updates", error, node=node.name)
            updates, last_error = None, str(error)
        if updates != node.updates:
            node.updates = updates
            node.publish()
        with anyio.move_on_after(SECONDS):
            await node.recorded.until(lambda: node.journal.attempt)
