"""What an agent can do, beyond what the first release's could.

An agent states its capabilities in every report. A node is never sent anything that needs one that
it did not state, so it cannot ignore part of a target and then report success.

When you add a field or a value to anything that a node receives, add a line to `CAPABILITIES`. A
test in `tests/released` fails until you do.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from msgspec import inspect

from trueup.core.domain.wording import listed
from trueup_schemas.assignments import Assignment, Delivery, HostFacts
from trueup_schemas.base import Struct
from trueup_schemas.ignition import Contents, Passwd, RenderedSpec, is_fetched
from trueup_schemas.targets import Target


@dataclass(frozen=True)
class Capability:
    """A name, and a field that only an agent with a capability of that name understands."""

    name: str
    struct: type[Struct]
    field: str
    when: Callable[[Any], bool] = bool
    """Which of the field's values need it. For a new value of an old field, test for that value."""
    optional: bool = False
    """A node can do without this field of an Assignment or a Delivery, so it is just left out."""


SOAK_CHECKS = "soak-checks"
SELF_UPGRADE = "self-upgrade"
BOOT_FALLBACK = "boot-fallback"
KEPT_IMAGE = "kept-image"
REBOOT = "reboot"
LOGS = "logs"
ACCOUNTS = "accounts"
FETCHED_FILES = "fetched-files"

CAPABILITIES = (
    Capability(SOAK_CHECKS, Assignment, "soaking", optional=True),
    Capability("agent-version", Target, "agent"),
    Capability(SELF_UPGRADE, Assignment, "agent_build", optional=True),
    Capability(SELF_UPGRADE, Assignment, "reverted_agent", optional=True),
    Capability(BOOT_FALLBACK, Assignment, "boot_fallback", optional=True),
    Capability(KEPT_IMAGE, Target, "built_from"),
    Capability(FETCHED_FILES, Contents, "source", when=is_fetched),
    Capability(ACCOUNTS, Passwd, "users", when=lambda of: any(it.has_account_fields for it in of)),
    Capability(ACCOUNTS, Passwd, "groups"),
    Capability("packages", RenderedSpec, "packages"),
    Capability("patching", Target, "patches"),
    Capability(REBOOT, Assignment, "reboot_from", optional=True),
    Capability(LOGS, Delivery, "log_queries", optional=True),
)

NEVER_SENT = ("overdue", "grant_ignored", "reboot_asked")
"""The fields of an Assignment that are the rollout service's own notes."""

KNOWN = frozenset(capability.name for capability in CAPABILITIES)
"""The capabilities of this release."""


def stated(*, self_contained: bool) -> tuple[str, ...]:
    """What an agent of this release says that it can do."""
    return tuple(sorted(KNOWN if self_contained else KNOWN - {SELF_UPGRADE}))


def needed_for(value: object) -> tuple[str, ...]:
    """The capabilities without which an agent must not be sent this value."""
    return tuple(sorted(set(_needs(value))))


def needs_of(assignment: Assignment) -> set[str]:
    return {*assignment.needs, *(assignment.target.needs if assignment.target else ())}


def unknown(names: Iterable[str]) -> tuple[str, ...]:
    """The capabilities among these that a newer release added."""
    return tuple(sorted(set(names) - KNOWN))


def why_unsupported(assignment: Assignment, facts: HostFacts) -> str:
    """Why this node's agent cannot follow the assignment, or "" if it can."""
    version = assignment.target.agent if assignment.target else ""
    if version not in ("", facts.agent_version):
        # The upgrade comes first, so the rest is a matter for the new agent.
        return _why_no_upgrade(assignment, version, facts)
    if lacking := sorted(needs_of(assignment).difference(facts.capabilities)):
        agent = f"its agent {facts.agent_version}".strip()
        return f"it needs {listed(lacking)}, which {agent} lacks; upgrade the agent"
    return ""


def _why_no_upgrade(assignment: Assignment, version: str, facts: HostFacts) -> str:
    if SELF_UPGRADE not in facts.capabilities:
        return (
            f"its agent {facts.agent_version} cannot upgrade itself to {version}, as it is not a "
            "self-contained build; run the line from `trueup token join-command` on the host once"
        )
    if assignment.agent_build is None:
        build = f"{version}-{facts.architecture}"
        return f"there is no AgentBuild {build}; upload it with `trueup publish`"
    return ""


def _needs(value: Any) -> Iterator[str]:
    if isinstance(value, tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _needs(item)
    elif isinstance(value, Struct):
        own, deeper = _places_to_look(type(value))
        yield from (one.name for one in own if one.when(getattr(value, one.field)))
        for field in deeper:
            yield from _needs(getattr(value, field))


@cache
def _places_to_look(struct: type[Struct]) -> tuple[list[Capability], list[str]]:
    """A struct's own capabilities, and its fields that lead to others. A config can be huge."""
    required = [capability for capability in CAPABILITIES if not capability.optional]
    wanted = {capability.struct for capability in required}
    info = inspect.type_info(struct)
    assert isinstance(info, inspect.StructType)
    deeper = [
        field.name
        for field in info.fields
        if any(isinstance(t, inspect.StructType) and t.cls in wanted for t in within(field.type))
    ]
    return [capability for capability in required if capability.struct is struct], deeper


def within(kind: inspect.Type, *, into_structs: bool = True) -> Iterator[inspect.Type]:
    """A type, and all the types that it is made of."""
    yield kind
    match kind:
        case (
            inspect.Metadata(type=inner)
            | inspect.CollectionType(item_type=inner)
            | inspect.DictType(value_type=inner)
        ):
            yield from within(inner, into_structs=into_structs)
        case inspect.UnionType(types=options):
            for option in options:
                yield from within(option, into_structs=into_structs)
        case inspect.StructType(fields=fields) if into_structs:
            for field in fields:
                yield from within(field.type)
