"""Whether an edit of registries.conf can change which image a running workload's name means.

A mirror that serves only digests cannot, as a digest names the same bytes wherever they are.
"""

import tomllib

import msgspec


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

    @property
    def scope(self) -> str:
        return self.prefix or self.location

    def pulls(self, mirror: _Mirror) -> str:
        return "digest-only" if self.mirror_by_digest_only else mirror.pull_from_mirror or "all"


class _Registries(msgspec.Struct, frozen=True, rename="kebab"):
    unqualified_search_registries: tuple[str, ...] = ()
    registry: tuple[_Registry, ...] = ()


def is_safe_edit(old: bytes, new: bytes) -> bool:
    try:
        before, after = (
            msgspec.convert(tomllib.loads(each.decode()), _Registries) for each in (old, new)
        )
    except (ValueError, RecursionError):
        return False
    searched = before.unqualified_search_registries
    if after.unqualified_search_registries[: len(searched)] != searched:
        return False
    known = {each.scope: each for each in before.registry}
    return known.keys() <= {each.scope for each in after.registry} and all(
        _safely_changed(known[each.scope], each) if each.scope in known else _safely_added(each)
        for each in after.registry
    )


def _safely_added(registry: _Registry) -> bool:
    plain = _Registry(location=registry.scope if registry.location else "")
    return bool(registry.mirror) and _safely_changed(plain, registry)


def _safely_changed(old: _Registry, new: _Registry) -> bool:
    if (old.location, old.blocked, old.insecure) != (new.location, new.blocked, new.insecure):
        return False
    pulls = {each.location: old.pulls(each) for each in old.mirror}
    return pulls.keys() <= {each.location for each in new.mirror} and all(
        new.pulls(each) in ("digest-only", pulls.get(each.location)) for each in new.mirror
    )
