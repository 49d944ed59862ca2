"""Finds the write that raced with a read, whether it came just after the read or just before."""

import itertools

from trueup.core.objects.managed_fields.authors import CLUSTER_TICK
from trueup.races.rules.chains import Chains
from trueup.races.rules.copies import RACE_WINDOW, TEMPLATE, copied, version
from trueup_schemas.history import Attempt, Version


def overtaken_by(chains: Chains, read: Version, write: Attempt) -> Attempt | None:
    """The write that made this read stale, if the two raced.

    That is the first one to change a template field that `write` copied. If none did, it is the
    one that replaced the revision that was read.
    """
    if not (first := chains.rival(read, write)):
        return None
    if write.fields and first.outcome == "Updated" and first.fields:
        end, later = write.provenance.time + RACE_WINDOW, chains.later(first)
        for rival in (first, *itertools.takewhile(lambda w: w.provenance.time <= end, later)):
            changed = any(it.of_template and not it.equal for it in copied(write, rival))
            if changed and _raced(write, rival):
                return rival
    return first if _raced(write, first) else None


def just_preceded_by(chains: Chains, read: Version, write: Attempt) -> Attempt | None:
    """The rival that changed a template moments before this write copied it.

    It is no race if the copy was asked for with or after the change, as the order is then intended.
    """
    for change in chains.back_from(read):
        if write.provenance.time - change.provenance.time > RACE_WINDOW:
            break
        if change.provenance.writer != write.provenance.writer and fresh_fields(write, change):
            return None if _asked_for_since(chains, change, write) else change
    return None


def _asked_for_since(chains: Chains, change: Attempt, write: Attempt) -> bool:
    """Whether someone scaled the original, or deleted another copy, with or after a change."""
    start, end = change.provenance.time, write.provenance.time
    if write.provenance.mirrored_at:
        end += CLUSTER_TICK
    since = itertools.chain([change], chains.later(change))
    edits = itertools.takewhile(lambda edit: edit.provenance.time <= end, since)
    paths = (path for edit in edits for path in edit.fields)
    scaled = any(path.startswith("spec.") and not path.startswith(TEMPLATE) for path in paths)
    deletions = chains.deleted_siblings(write)
    return scaled or any(start <= gone.provenance.time <= end for gone in deletions)


def _raced(write: Attempt, rival: Attempt) -> bool:
    ours, theirs = write.provenance, rival.provenance
    if ours.writer == theirs.writer:
        return False
    if came_first(rival, write):
        return True
    is_response = version(write) in (theirs.cause, *theirs.reads)
    return not is_response and theirs.time - ours.time <= RACE_WINDOW


def came_first(rival: Attempt, write: Attempt) -> bool:
    # The revisions of mirrored writes give only the order in which they arrived.
    if write.provenance.mirrored_at:
        return rival.provenance.time < write.provenance.time
    return rival.revision < write.revision


def fresh_fields(write: Attempt, rival: Attempt) -> list[str]:
    """The template fields that the write copied with the values that the rival had just set.

    Other fields do not count, because a change to one of them is what causes it to be copied.
    """
    return [it.path for it in copied(write, rival) if it.of_template and it.equal is not False]
