"""Finds what is still on the old keys during a rotation, from a snapshot of the store."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from trueup.core.domain.steps import Put
from trueup.core.domain.view import R, View
from trueup.core.runtime.keyring import generation_of
from trueup.core.runtime.store import Entry
from trueup.core.trust.fleet_keys import FleetKeys
from trueup.core.versions import newer
from trueup_schemas.assignments import Presence, Report
from trueup_schemas.core import Secret
from trueup_schemas.enrolment import Identity, JoinToken, JoinTokenStatus, KeysInUse


@dataclass(frozen=True)
class Straggler:
    kind: str
    name: str
    why: str


def note_restart(keys: FleetKeys, view: View, now: datetime) -> Iterator[Put]:
    """Record when the services began to use the new keys.

    Until the restart that follows `trueup rotate`, join tokens are signed with the old keys. Once
    NATS accepts the API's new keys, it refuses every service that still has the old ones.
    """
    if keys.retiring and not view.get(KeysInUse, str(keys.generation)):
        yield Put(KeysInUse(name=str(keys.generation), since=now))


def stragglers(entries: Sequence[Entry], keys: FleetKeys, now: datetime) -> Iterator[Straggler]:
    """The nodes, join tokens and Secrets that are still on the old keys.

    After those keys are dropped, it yields only the nodes that were cut off.
    """
    stored = {(entry.kind, entry.key): entry.data for entry in entries}

    def records(kind: type[R]) -> dict[str, R]:
        return {
            key: newer.decode(data, kind)[0]
            for (name, key), data in stored.items()
            if data and name == kind.__name__
        }

    reports, presences = records(Report), records(Presence)
    for identity in sorted(records(Identity).values(), key=lambda it: it.node):
        presence = presences.get(identity.node)
        online = bool(presence and presence.online)
        # A released agent that joined during the rotation cannot say that it has the new keys.
        if identity.generation < keys.generation and (keys.retiring or not online):
            yield Straggler("node", identity.node, _why(keys, reports.get(identity.node), online))
    if not keys.retiring:
        return
    statuses, in_use = records(JoinTokenStatus), records(KeysInUse).get(str(keys.generation))
    for name, token in sorted(records(JoinToken).items()):
        created, used = token.metadata.creation_timestamp, statuses.get(name)
        usable = token.spec.expires > now and not (used and used.used >= token.spec.uses)
        is_new = in_use and created and created > max(in_use.since, keys.retiring.since)
        if usable and not is_new:
            why = "it was made before the services had the new keys; delete it"
            yield Straggler("jointoken", name, why)
    for (kind, key), data in sorted(stored.items()):
        if data and kind == Secret.__name__ and generation_of(data) != keys.generation:
            yield Straggler("secret", key, "the api service encrypts it anew when it starts")


def _why(keys: FleetKeys, report: Report | None, online: bool) -> str:
    if not keys.retiring:
        return "it is cut off; run a new join command on it"
    if report and not report.facts.capabilities:
        return "its agent is too old to renew; run a new join command on it"
    if online:
        return "it is online, and renews within 30 heartbeats"
    return "it is offline, and renews when it is back"
