"""The registries.conf that mirror sets come to."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import tomli_w

from trueup.domain.generated.templates import Templates
from trueup.domain.paths import REGISTRIES
from trueup.domain.refusal import Caution
from trueup_schemas import references
from trueup_schemas.base import Json, Problem
from trueup_schemas.generators import ImageDigestMirrorSet, ImageTagMirrorSet, Mirrors

MirrorSet = ImageDigestMirrorSet | ImageTagMirrorSet

_DEFAULT = {"unqualified-search-registries": ["registry.access.redhat.com", "docker.io"]}
_LABEL = r"[A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?"
_LOCATION = re.compile(rf"{_LABEL}(\.{_LABEL})*(:[0-9]+)?(/[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*)*")
_WILDCARD = re.compile(rf"\*(\.{_LABEL})+")


def files(sources: Sequence[MirrorSet], templates: Templates) -> Iterator[tuple[str, str]]:
    wanted: dict[str, dict[str, list[Mirrors]]] = {}
    for source in sources:
        pulls = "digest-only" if isinstance(source, ImageDigestMirrorSet) else "tag-only"
        for entry in filter(_has_mirrors, _entries(source)[1]):
            wanted.setdefault(entry.source, {}).setdefault(pulls, []).append(entry)
    if not wanted:
        return
    start: Json = templates.toml(REGISTRIES) or _DEFAULT
    own = {each.get("prefix") or each.get("location"): each for each in _tables(start, "registry")}
    mirrored = {each: _registry(each, own.get(each, {}), wanted[each]) for each in sorted(wanted)}
    yield REGISTRIES, tomli_w.dumps(start | {"registry": list((own | mirrored).values())})


def problems(mirror_set: MirrorSet) -> Iterator[Problem]:
    field, entries = _entries(mirror_set)
    remedy = "write HOST[:PORT][/PATH], with no scheme, tag or digest"
    for index, entry in enumerate(entries):
        path = f"spec.{field}[{index}]"
        if not (_fits(_LOCATION, entry.source) or _fits(_WILDCARD, entry.source)):
            yield Problem(f"{path}.source", "is not a registry", f"{remedy}, or *.DOMAIN")
        for position, mirror in enumerate(entry.mirrors):
            if not _fits(_LOCATION, mirror):
                yield Problem(f"{path}.mirrors[{position}]", "is not a registry", remedy)
        if not _has_mirrors(entry):
            blocks = entry.mirror_source_policy == "NeverContactSource"
            fault = Problem if blocks else Caution
            yield fault(f"{path}.mirrors", "has none but the source", "list at least one")


def _fits(pattern: re.Pattern[str], text: str) -> bool:
    return len(text) <= references.MAX_LENGTH and bool(pattern.fullmatch(text))


def _entries(mirror_set: MirrorSet) -> tuple[str, tuple[Mirrors, ...]]:
    if isinstance(mirror_set, ImageDigestMirrorSet):
        return "imageDigestMirrors", mirror_set.spec.image_digest_mirrors
    return "imageTagMirrors", mirror_set.spec.image_tag_mirrors


def _has_mirrors(entry: Mirrors) -> bool:
    return any(each != entry.source for each in entry.mirrors)


def _tables(table: Json, key: str) -> list[Json]:
    found = table.get(key)
    return [each for each in found if isinstance(each, dict)] if isinstance(found, list) else []


def _registry(source: str, own: Json, wanted: dict[str, list[Mirrors]]) -> Json:
    registry = dict(own or {"prefix" if source.startswith("*") else "location": source})
    # The runtime refuses a registry that says how to pull both for all mirrors and for one.
    shared = {"pull-from-mirror": "digest-only"} if registry.pop("mirror-by-digest-only", 0) else {}
    mirrors = [each | shared for each in _tables(own, "mirror")]
    for pulls, entries in sorted(wanted.items()):
        locations = _merged(each.mirrors for each in entries)
        mirrors += ({"location": each, "pull-from-mirror": pulls} for each in locations)
        if any(each.mirror_source_policy == "NeverContactSource" for each in entries):
            registry["blocked"] = True
    return registry | {"mirror": mirrors}


def _merged(lists: Iterable[Sequence[str]]) -> Iterator[str]:
    """One order that keeps the order of each list. Where they disagree, the first named wins."""
    before: dict[str, set[str]] = {}
    for mirrors in lists:
        for each in mirrors:
            before.setdefault(each, set())
        for earlier, later in pairwise(dict.fromkeys(mirrors)):
            before[later].add(earlier)
    while before:
        free = (each for each, earlier in before.items() if before.keys().isdisjoint(earlier))
        chosen = next(free, next(iter(before)))
        del before[chosen]
        yield chosen
