"""Decides whether an edit of registries.conf can change which image a workload's name refers to.

Adding a digest-only mirror cannot, because a digest names the same bytes in every registry.
"""

import tomllib

import msgspec
from msgspec.structs import replace

from trueup.core.ignition.registries import scopes
from trueup_schemas.base import Json


class _Mirror(msgspec.Struct, frozen=True, rename="kebab"):
    location: str = ""
    insecure: bool = False
    pull_from_mirror: str = ""


class _Registry(msgspec.Struct, frozen=True, rename="kebab"):
    prefix: str = ""
    location: str = ""
    insecure: bool = False
    blocked: bool = False
    mirror_by_digest_only: bool = False
    mirror: tuple[_Mirror, ...] = ()

    def pulls(self, mirror: _Mirror) -> str:
        return "digest-only" if self.mirror_by_digest_only else mirror.pull_from_mirror or "all"


class _Registries(msgspec.Struct, frozen=True, rename="kebab"):
    unqualified_search_registries: tuple[str, ...] = ()
    registry: tuple[_Registry, ...] = ()


def is_safe_edit(old: bytes, new: bytes) -> bool:
    try:
        confs = [scopes.in_version_2(tomllib.loads(data.decode())) for data in (old, new)]
        before, after = (msgspec.convert(conf, _Registries) for conf in confs)
    except (ValueError, RecursionError):
        return False
    searched = before.unqualified_search_registries
    if after.unqualified_search_registries[: len(searched)] != searched:
        return False
    known, wanted = map(scopes.entries, confs)
    return known.keys() <= wanted.keys() and all(
        _safely_changed(_typed(known[scope]), _typed(entry))
        if scope in known
        else _safely_added(_typed(scopes.narrowed(known, scope)), _typed(entry))
        for scope, entry in wanted.items()
    )


def _typed(entry: Json) -> _Registry:
    return msgspec.convert(entry, _Registry)


def _safely_added(wider: _Registry, registry: _Registry) -> bool:
    """A new entry takes the place of the wider one that applied to its scope until now."""
    by_tag = tuple(mirror for mirror in wider.mirror if wider.pulls(mirror) != "digest-only")
    return bool(registry.mirror) and _safely_changed(replace(wider, mirror=by_tag), registry)


def _safely_changed(old: _Registry, new: _Registry) -> bool:
    if (old.location, old.blocked, old.insecure) != (new.location, new.blocked, new.insecure):
        return False
    pulls = {mirror.location: old.pulls(mirror) for mirror in old.mirror}
    return pulls.keys() <= {mirror.location for mirror in new.mirror} and all(
        new.pulls(mirror) in ("digest-only", pulls.get(mirror.location)) for mirror in new.mirror
    )
