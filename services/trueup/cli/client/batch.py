"""Puts the manifests from `-f` in order, and finds their addresses."""

from collections.abc import Iterable

from trueup.api.rules.admission.manifests import Manifest
from trueup.cli.client.addresses import Address
from trueup.cli.client.files import Source, load
from trueup.core.documents import fields
from trueup.core.domain.refusal import Refused
from trueup_schemas import catalog
from trueup_schemas.base import Problem
from trueup_schemas.columns import at

_FIRST = (
    "Namespace",
    "Secret",
    "ConfigMap",
    "MachineConfiguration",
    "RolloutPolicy",
    "MachineConfigPool",
)
"""Kinds that other objects depend on. They come first in a change, and in `apply`'s output."""


def read(files: Iterable[Source], recursive: bool) -> list[Manifest]:
    manifests = load(files, recursive=recursive)
    if not manifests:
        raise Refused([Problem(", ".join(map(str, files)), "holds no objects")])
    rank = {kind: index for index, kind in enumerate(_FIRST)}
    return sorted(manifests, key=lambda manifest: rank.get(manifest.kind, len(rank)))


def repeated(manifest: Manifest, first: Manifest) -> Problem:
    return manifest.locate(Problem("", f"is also at {first.where}", "keep one"))


def address(manifest: Manifest, asked: str | None, default: str) -> Address:
    """Find a manifest's address, or raise `Refused`. `asked` is the namespace from `-n`."""

    def refuse(path: str, message: str, remedy: str) -> Refused:
        return Refused([manifest.locate(Problem(path, message, remedy))])

    kind = catalog.kinds().get(manifest.kind)
    if not kind:
        near = fields.suggest(manifest.kind, catalog.kinds())
        raise refuse("kind", "is not a kind that trueup serves", near)
    group, _, version = str(manifest.data.get("apiVersion")).rpartition("/")
    if group != kind.api.group or version not in (kind.api.version, *kind.api.older):
        raise refuse("apiVersion", "does not serve this kind", f"write {kind.api.api_version}")
    name, own = (at("metadata", key)(manifest.data) for key in ("name", "namespace"))
    if not (name and isinstance(name, str)):
        raise refuse("metadata.name", "is missing, or is not text", "name the object")
    if not kind.api.namespaced:
        return Address(kind, name, version=version)
    if own and asked and own != asked:
        raise refuse("metadata.namespace", f"is not {asked}, which -n asks for", "leave out -n")
    return Address(kind, name, str(own or asked or default), version)
