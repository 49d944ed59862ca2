"""Validates mirror sets. `registries_conf` generates the file from them."""

from collections.abc import Iterable, Iterator

from trueup.core.domain.refusal import AdmissionWarning
from trueup.core.domain.view import View
from trueup_schemas import references
from trueup_schemas.base import Problem
from trueup_schemas.generators import ImageDigestMirrorSet, ImageTagMirrorSet, Mirrors

MirrorSet = ImageDigestMirrorSet | ImageTagMirrorSet
KINDS: tuple[type[MirrorSet], ...] = (ImageDigestMirrorSet, ImageTagMirrorSet)
NEVER, ALLOW = "NeverContactSource", "AllowContactingSource"


def entries_of(mirror_set: MirrorSet) -> dict[str, Mirrors]:
    """A mirror set's entries, by their paths in the manifest."""
    if isinstance(mirror_set, ImageDigestMirrorSet):
        field, entries = "imageDigestMirrors", mirror_set.spec.image_digest_mirrors
    else:
        field, entries = "imageTagMirrors", mirror_set.spec.image_tag_mirrors
    return {f"spec.{field}[{index}]": entry for index, entry in enumerate(entries)}


def has_mirrors(entry: Mirrors) -> bool:
    return any(mirror != entry.source for mirror in entry.mirrors)


def problems(mirror_set: MirrorSet) -> Iterator[Problem]:
    remedy = "write HOST[:PORT][/PATH], with no scheme, tag or digest"
    for path, entry in entries_of(mirror_set).items():
        blocks = entry.mirror_source_policy == NEVER
        if not references.is_location(entry.source, wildcard=True):
            yield Problem(f"{path}.source", "is not a registry", f"{remedy}, or *.DOMAIN")
        for position, mirror in enumerate(entry.mirrors):
            if not references.is_location(mirror):
                yield Problem(f"{path}.mirrors[{position}]", "is not a registry", remedy)
        if not has_mirrors(entry):
            severity = Problem if blocks else AdmissionWarning
            yield severity(f"{path}.mirrors", "has no mirror but the source", "list at least one")
        elif blocks and entry.source in entry.mirrors:
            message = f"lists the source, which {NEVER} blocks"
            yield AdmissionWarning(f"{path}.mirrors", message, "remove one of the two")
    yield from _contradictions(mirror_set, [mirror_set])


def conflicts(view: View, mirror_set: MirrorSet) -> Iterator[Problem]:
    """Report each source to which another mirror set gives the opposite policy."""
    stored = (other for kind in KINDS for _, other in sorted(view.all(kind).items()))
    others = (other for other in stored if _title(other) != _title(mirror_set))
    return _contradictions(mirror_set, others)


def _contradictions(mirror_set: MirrorSet, others: Iterable[MirrorSet]) -> Iterator[Problem]:
    """A source is blocked for pulls by tag and by digest alike, so it can have only one policy."""
    policies: dict[tuple[str, str | None], str] = {
        (entry.source, entry.mirror_source_policy): f"{path} of {_title(other)}"
        for other in others
        for path, entry in entries_of(other).items()
    }
    for path, entry in entries_of(mirror_set).items():
        policy = entry.mirror_source_policy
        opposite = ALLOW if policy == NEVER else NEVER
        if policy and (where := policies.get((entry.source, opposite))):
            yield Problem(
                f"{path}.mirrorSourcePolicy",
                f"is {policy} for {entry.source}, but it is {opposite} in {where}",
                "give a source one policy; to change both, first remove the field from one",
            )


def _title(mirror_set: MirrorSet) -> str:
    return f"{type(mirror_set).__name__} {mirror_set.key}"
