"""The garbage collector's index of Nodes, which must notice every way that a Node gets linked."""

from msgspec.structs import replace

from builders import machine_config, node
from trueup.api.rules import dependents
from trueup_schemas.configs import MachineConfig
from trueup_schemas.nodes import Node


def collect(table):
    while table.play(dependents.collect(table, "", table.now)):
        pass


def owned_by(owner, dependent):
    metadata = replace(dependent.metadata, owner_references=(owner.as_owner(),))
    return replace(dependent, metadata=metadata)


def test_a_config_stays_for_as_long_as_the_unchanged_node_that_owns_it(table):
    table.apply(node("owner"))
    collect(table)

    table.apply(owned_by(table.get(Node, "owner"), machine_config("50-owned")))
    collect(table)
    assert table.get(MachineConfig, "50-owned")

    table.remove(Node, "owner")
    collect(table)
    assert not table.get(MachineConfig, "50-owned")


def test_a_node_that_is_given_an_owner_later_is_linked_to_it(table):
    table.apply(node("owned"), node("other"), machine_config("50-owner"))
    index = table.index(dependents._LinkedNodes)
    assert index.find(table) == []

    table.put(owned_by(table.get(MachineConfig, "50-owner"), table.get(Node, "owned")))

    assert index.find(table) == index.find(table) == [table.get(Node, "owned")]
