"""An outside system that a policy names as its gate."""

from dataclasses import dataclass, field
from typing import Literal

import anyio

from trueup.core.domain.failure import Failure
from trueup.simulator.world import World
from trueup_schemas.gates import Gate


@dataclass
class FakeGate:
    world: World
    state: Literal["open", "closed", "hanging"] = "open"
    yeses: list[int] = field(default_factory=list)
    """For each yes, the store's revision when the gate was asked."""

    async def ask(self, gate: Gate) -> None:
        revision, state = len(self.world.store.log), self.state
        await anyio.sleep(self.world.latency())
        if state == "hanging":
            await anyio.sleep_forever()
        if state == "closed":
            raise Failure("answered 503")
        self.yeses.append(revision)
