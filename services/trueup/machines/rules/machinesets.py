"""Checks MachineSets and edits to Machines, and derives the names and labels that Machines get."""

from collections.abc import Iterator

from msgspec.structs import replace

from trueup.core.documents.metadata import metadata_problems
from trueup.core.domain.builtin import MASTER, WORKER
from trueup.core.domain.refusal import AdmissionWarning
from trueup.core.domain.selectors import matches
from trueup.machines.rules.provider_specs import describe
from trueup_schemas.base import Problem
from trueup_schemas.machines import (
    DELETE_FIRST,
    MACHINE_OF_NODE,
    MACHINE_ROLE_LABEL,
    Machine,
    MachineSet,
    Marks,
)
from trueup_schemas.names import NODE_ROLE_PREFIX, ZONE_LABEL
from trueup_schemas.resource import ObjectMeta

INSTANCE_EXISTS = "InstanceExists"
READY = "Ready"
TERMINABLE = "Terminable"
"""These are a Machine's conditions. It has Terminable only while it is being removed."""

_MAX_PREFIX = 57
"""With a dash and five more characters, this makes the longest valid host name."""


def machine_set_problems(machine_set: MachineSet) -> Iterator[Problem]:
    template = machine_set.spec.template
    if not matches(machine_set.spec.selector, template.metadata.labels):
        message = "does not select the template's labels"
        yield Problem("spec.selector", message, "repeat some of them under matchLabels")
    yield from _metadata_problems("spec.template", template.metadata)
    yield from _metadata_problems("spec.template.spec", template.spec.metadata or Marks())
    if template.spec.taints:
        message = "are not put on the node, as trueup schedules no pods"
        yield AdmissionWarning("spec.template.spec.taints", message, "taint it in its cluster")


def machine_edit_problems(before: Machine, after: Machine | None) -> Iterator[Problem]:
    """Check an edit to a Machine, or its deletion if `after` is None."""
    hooks = before.spec.lifecycle_hooks
    if after is None:
        if hooks and (hooks.pre_drain or hooks.pre_terminate):
            remedy = f"remove them, or annotate it with {DELETE_FIRST} and scale its set down"
            yield Problem("spec.lifecycleHooks", "would be ignored by a deletion", remedy)
        return
    if replace(after.spec, lifecycle_hooks=hooks) != before.spec:
        remedy = "edit its MachineSet, or change only spec.lifecycleHooks and metadata"
        yield Problem("spec", "is fixed once a Machine is made", remedy)
    if after.metadata.owner_references != before.metadata.owner_references:
        message = "cannot change, as a Machine without its set is removed"
        yield Problem("metadata.ownerReferences", message, "leave them as they are")


def _metadata_problems(path: str, marks: Marks) -> Iterator[Problem]:
    metadata = ObjectMeta(name="any", labels=marks.labels, annotations=marks.annotations)
    for problem in metadata_problems(metadata):
        yield Problem(f"{path}.{problem.path}", problem.message, problem.remedy)


def stem(machine_set: MachineSet) -> str:
    """The prefix of the names of the set's Machines."""
    return machine_set.metadata.name[:_MAX_PREFIX].rstrip(".-")


def base_role(machine: Machine) -> str:
    """As in OpenShift, a node of a custom pool is also a worker."""
    return MASTER if machine.metadata.labels.get(MACHINE_ROLE_LABEL) == MASTER else WORKER


def node_metadata(machine: Machine) -> Marks:
    own = machine.spec.metadata or Marks()
    instance = describe(machine.spec.provider_spec.value)
    labels = as_labels(
        {ZONE_LABEL: instance.zone, "topology.kubernetes.io/region": instance.region}
    )
    return Marks(
        labels={NODE_ROLE_PREFIX + base_role(machine): ""} | labels | own.labels,
        annotations=own.annotations | {MACHINE_OF_NODE: machine.key},
    )


def as_labels(values: dict[str, str]) -> dict[str, str]:
    """Keep only the values that are valid as labels, since a providerSpec may hold anything."""
    return {
        key: value
        for key, value in values.items()
        if value and not any(_metadata_problems("", Marks(labels={key: value})))
    }
