"""Finds the Machine, Node and join token that belong to a MachineStatus."""

from trueup.core.domain.view import View
from trueup.core.objects.mirrored import origin_of
from trueup_schemas.machines import Machine, MachineSet, MachineStatus
from trueup_schemas.nodes import Node

NAME = "machines"


def provider_id(uid: str) -> str:
    return f"trueup:///{uid}"


def node_name(status: MachineStatus) -> str:
    return status.name.rpartition("/")[2]


def token_name(status: MachineStatus) -> str:
    return f"machine-{status.uid}"


def own_set(view: View, key: str) -> MachineSet | None:
    """The MachineSet, or None if it is mirrored from a cluster, which makes its own Machines."""
    machine_set = view.get(MachineSet, key)
    return None if origin_of(machine_set) else machine_set


def machine_of(view: View, status: MachineStatus) -> Machine | None:
    machine = view.get(Machine, status.key)
    return machine if machine and machine.metadata.uid == status.uid else None


def node_of(view: View, status: MachineStatus) -> Node | None:
    """The Machine's Node. A Node with the same name but another providerID is not its own."""
    node = view.get(Node, node_name(status))
    return node if node and node.spec.provider_id == provider_id(status.uid) else None
