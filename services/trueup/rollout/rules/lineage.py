"""Tells a return to an earlier target from a new change, so that nothing holds up a revert.

A pool remembers its good targets in order. Returning to one of them undoes those after it, and they
are forgotten. To apply one of those again is therefore a change like any other.
"""

from msgspec.structs import replace

from trueup.rollout.rules.node_state import fingerprint
from trueup_schemas.ledger import Progress
from trueup_schemas.targets import Target

KEPT = 20


def left_for(progress: Progress, target: Target) -> Progress:
    """Update the lineage when the pool moves to a new target, and note the abandoned ones."""
    lineage, wanted = _of(progress), fingerprint(target)
    kept = lineage[: lineage.index(wanted) + 1] if wanted in lineage else lineage
    left = (*lineage, *([fingerprint(progress.target)] if progress.target else []))
    abandoned = dict.fromkeys(
        it for it in (*progress.abandoned, *left) if it not in (*kept, wanted)
    )
    return replace(progress, lineage=kept, abandoned=tuple(abandoned)[-KEPT:])


def reached(progress: Progress, target: Target) -> Progress:
    """Add the target to the lineage, as it has become the pool's last good one."""
    if is_good(progress, target):
        return progress
    return replace(progress, lineage=(*_of(progress), fingerprint(target))[-KEPT:], abandoned=())


def is_good(progress: Progress, target: Target) -> bool:
    return fingerprint(target) in _of(progress)


def undoes(progress: Progress, current: Target, target: Target) -> bool:
    return fingerprint(current) in progress.abandoned and is_good(progress, target)


def _of(progress: Progress) -> tuple[str, ...]:
    """The pool's lineage. A ledger from an earlier release has only the last good target."""
    good = progress.last_good
    return progress.lineage or ((fingerprint(good),) if good else ())
