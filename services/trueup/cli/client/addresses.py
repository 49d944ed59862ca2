"""Turns arguments such as `mcp/worker` into a kind, a name and the URL path of that object."""

from dataclasses import dataclass, replace
from difflib import get_close_matches
from urllib.parse import quote

import click

from trueup_schemas import catalog
from trueup_schemas.base import Json
from trueup_schemas.machines import Machine, MachineSet
from trueup_schemas.names import MACHINE_NAMESPACE
from trueup_schemas.resource import Resource, resource_key

ONE_OBJECT_DEFAULT = (
    f"the context's. For Machines and MachineSets, {MACHINE_NAMESPACE} replaces 'default'"
)


@dataclass(frozen=True)
class Address:
    """One object or, with no name, all objects of a kind. An empty namespace means all of them."""

    kind: type[Resource]
    name: str = ""
    namespace: str = ""
    version: str = ""

    @property
    def path(self) -> str:
        api = self.kind.api
        steps = ["apis", api.group] if api.group else ["api"]
        steps.append(self.version or api.version)
        if api.namespaced and self.namespace:
            steps += ["namespaces", self.namespace]
        steps += [api.plural, self.name]
        # Dots are escaped too, so that a name such as `..` cannot mean the parent path.
        return "".join(
            "/" + (quote(step, safe="") if step.strip(".") else "%2E" * len(step))
            for step in steps
            if step
        )

    @property
    def key(self) -> str:
        return resource_key(self.namespace if self.kind.api.namespaced else "", self.name)

    def with_namespace(self, manifest: Json) -> Json:
        """Fill in the manifest's namespace, which it may have left to `-n` or the context."""
        if not self.namespace:
            return manifest
        return manifest | {"metadata": manifest["metadata"] | {"namespace": self.namespace}}

    def __str__(self) -> str:
        """The object's name in the form that kubectl prints."""
        kind = f"{self.kind.__name__.lower()}.{self.kind.api.group}".rstrip(".")
        return f"{kind}/{self.name}" if self.name else kind


def kind_named(word: str) -> type[Resource]:
    """Find the kind for a singular, a plural or a short name, with or without its group."""
    spellings = {
        name + suffix: kind
        for kind in catalog.kinds().values()
        for name in (kind.__name__.lower(), kind.api.plural, *kind.api.short_names)
        for suffix in ("", f".{kind.api.group}", f".{kind.api.version}.{kind.api.group}")
    }
    if kind := spellings.get(word.lower()):
        return kind
    # Among names as short as mc and mcp, swapped letters are the most likely typo.
    swapped = [name for name in spellings if sorted(name) == sorted(word.lower())]
    if near := swapped or get_close_matches(word.lower(), spellings, n=1, cutoff=0.7):
        raise click.ClickException(f"there is no kind {word!r}; did you mean {near[0]}?")
    plurals = ", ".join(sorted(kind.api.plural for kind in catalog.kinds().values()))
    raise click.ClickException(f"there is no kind {word!r}; there are {plurals}")


def addresses(words: tuple[str, ...], namespace: str) -> list[Address]:
    """Parse arguments of the form `KIND,...`, `KIND NAME...` or `KIND/NAME...`."""
    if "/" not in words[0]:
        pairs = [(words[0], name) for name in words[1:]]
        if not pairs:
            kinds = dict.fromkeys(map(kind_named, words[0].split(",")))
            return [Address(kind, namespace=namespace) for kind in kinds]
    else:
        pairs = [word.partition("/")[::2] for word in words]
    # An empty name, as from an unset shell variable, must never come to mean the whole kind.
    if not all(name and "/" not in name and "," not in kind for kind, name in pairs):
        raise click.UsageError("name objects as KIND NAME... or as KIND/NAME...")
    return [Address(kind_named(kind), name, namespace) for kind, name in pairs]


def one_object(words: tuple[str, ...], given: str | None, of_context: str) -> dict[str, str]:
    """Build the query that names one object to trueup's own routes. `given` comes from `-n`."""
    address, *more = addresses(words, "")
    if more or not address.name:
        raise click.UsageError("name one object, such as mcp/worker")
    address = replace(address, namespace=given or likely_namespace(address.kind, of_context))
    return {"kind": address.kind.__name__, "key": address.key}


def likely_namespace(kind: type[Resource], of_context: str) -> str:
    is_machine = kind in (Machine, MachineSet)
    return MACHINE_NAMESPACE if is_machine and of_context == "default" else of_context
