"""Issues, saves and loads one service's keys. Its declaration determines which keys it gets."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from trueup.core.domain.failure import Failure
from trueup.core.runtime.bus import BusAddress
from trueup.core.runtime.jetstream import copies, permissions
from trueup.core.runtime.keyring import Keyring
from trueup.core.runtime.service import Service
from trueup.core.trust import files
from trueup.core.trust.issuer import Issuer
from trueup.core.trust.keys import Key
from trueup.core.trust.state import Site, StateFolder, read_json
from trueup_schemas.enrolment import JoinToken, Revocation

FILE = "keys.json"


@dataclass(frozen=True)
class Revoking:
    """The right to replace the nodes' account, and no other account."""

    operator: Key
    subject: str
    credentials: str = field(repr=False)


@dataclass(frozen=True)
class ServiceKeys:
    name: str
    site: Site
    authority: str
    needs: tuple[str, ...]
    """What these keys were issued for."""
    credentials: str = field(repr=False)
    """The service's NATS credentials for the store's account."""
    keyring: Keyring | None
    issuer: Issuer | None
    revoking: Revoking | None

    def bus(self, servers: tuple[str, ...] = (), credentials: str = "") -> BusAddress:
        login = credentials or self.credentials
        return BusAddress(servers or self.site.nats, login, self.authority, _inbox(self.name))


def issue(state: StateFolder, name: str, services: Sequence[Service]) -> ServiceKeys:
    """The keys for a process that runs these services."""
    keys, needs, inbox = state.keys, _needs(services), [f"{_inbox(name)}.>"]
    listens, revoking = [*inbox, *_among_copies(services)], None
    if "revoking" in needs:
        subject = f"$SYS.REQ.ACCOUNT.{keys.account('nodes').id}.CLAIMS.UPDATE"
        login = keys.account("system").credentials(name, [subject], inbox)
        revoking = Revoking(keys.operator, subject, login)
    return ServiceKeys(
        name=name,
        site=state.site,
        authority=state.authority_pem,
        needs=needs,
        credentials=keys.account("store").credentials(name, _subjects(services), listens),
        keyring=keys.keyring if "keyring" in needs else None,
        issuer=state.issuer if "issuer" in needs else None,
        revoking=revoking,
    )


def save(state: StateFolder, keys: ServiceKeys) -> None:
    state.services.mkdir(exist_ok=True, mode=0o700)
    files.write(state.services / keys.name / FILE, msgspec.json.encode(keys))


def load(folder: Path, name: str, services: Sequence[Service]) -> ServiceKeys:
    """Read the keys that `save` wrote or, given the whole state directory, issue them."""
    if not (folder / FILE).exists():
        return issue(StateFolder.open(folder), name, services)
    keys = read_json(folder / FILE, ServiceKeys)
    if keys.name != name:
        raise Failure(f"{folder} holds the keys of {keys.name}; give {name} its own folder")
    if missing := sorted({*_needs(services)} - {*keys.needs}):
        raise Failure(
            f"the keys in {folder} are from another release, and lack {missing[0]}; "
            "run `trueup init --only-services` on the state directory"
        )
    return keys


def _needs(services: Sequence[Service]) -> tuple[str, ...]:
    wanted = {
        "keyring": any(service.needs_keyring for service in services),
        "issuer": any(JoinToken in service.writes for service in services),
        "revoking": any(Revocation in service.writes for service in services),
    }
    return (*_subjects(services), *(key for key, needed in wanted.items() if needed))


def _subjects(services: Sequence[Service]) -> list[str]:
    writes = (kind for service in services for kind in service.writes)
    for_users = any(it.for_users for it in services)
    return [*permissions.subjects(writes, for_users=for_users), *_among_copies(services)]


def _among_copies(services: Sequence[Service]) -> list[str]:
    return [copies.subject(service.name) for service in services if service.sharded]


def _inbox(name: str) -> str:
    """Each service has its own inbox, so that no other can read or forge the store's replies."""
    return f"_INBOX_{name}"
