"""What a node should run."""

from typing import Annotated

from trueup_schemas.base import Struct, doc


class Target(Struct):
    """A rendered config, an OS image and an agent. As one value, they cannot disagree."""

    config: Annotated[str, doc("The name of the rendered MachineConfig.")]
    blob: Annotated[str, doc("The digest of the rendered MachineConfig's spec.")]
    image: Annotated[str, doc("The OS image; empty for the one that the host came with.")] = ""
    layered: Annotated[bool, doc("Whether the image was built for the pool.")] = False
    values: Annotated[dict[str, str], doc("This node's values for the config's variables.")] = {}
    agent: Annotated[str, doc("The agent's version; empty for whichever the node has.")] = ""
    needs: Annotated[tuple[str, ...], doc("The capabilities that the config needs.")] = ()
    built_from: Annotated[
        str, doc("The blob of the config that the image was built from, if that is an earlier one.")
    ] = ""
    patches: Annotated[
        tuple[str, ...], doc("The IDs of the pool's latest patch runs, by request and by schedule.")
    ] = ()

    def asks_for_upgrade(self, current: "Target | None", previous: "Target | None") -> bool:
        """Whether a node must upgrade its packages. A new node, or one that goes back, need not."""
        had = {run for target in (current, previous) if target for run in target.patches}
        return current is not None and not had.issuperset(self.patches)
