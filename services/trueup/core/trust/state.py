"""A state directory, as the services read it. `init` creates one.

site.json     where the API and NATS are
trust/        the fleet's keys and the API's users
services/     a folder for each service, with only the keys that it needs
nats/         all that nats-server needs, and its data
kubeconfig    the admin's; kubeconfig-read-only is beside it
"""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import msgspec

from trueup.core.domain.failure import Failure
from trueup.core.runtime.bus import BusAddress
from trueup.core.trust.certificates import Pair
from trueup.core.trust.fleet_keys import AccountName, FleetKeys
from trueup.core.trust.issuer import Issuer
from trueup.core.trust.users import Users
from trueup_schemas.base import Struct
from trueup_schemas.enrolment import Entrance, JoinTokenSpec

T = TypeVar("T")


class Site(Struct):
    """The addresses at which clients and nodes reach the control plane."""

    api: str
    nats: tuple[str, ...]
    other_hosts: tuple[str, ...] = ()
    """Further host names to put in the server's certificate."""

    @property
    def replicas(self) -> int:
        return 3 if len(self.nats) >= 3 else 1


class StateFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.restoring = path / "restoring"
        """A marker that exists from a restore's first write to its last."""
        self.dev_nodes = path / "dev-nodes"
        self.site_file = path / "site.json"
        self.nats = path / "nats"
        self.kubeconfig = path / "kubeconfig"
        self.trust = path / "trust"
        self.services = path / "services"
        self.keys_file = self.trust / "accounts.json"
        self.authority = self.trust / "ca.crt"
        self.certificate = self.trust / "server.crt"
        self.key = self.trust / "server.key"
        self.users = Users(self.trust / "users")

    @classmethod
    def open(cls, path: Path) -> "StateFolder":
        state = cls(path.absolute())
        state.check_not_restoring()
        if not state.site_file.exists():
            raise Failure(f"{path} is not a state directory; make one with `trueup init`")
        return state

    def check_not_restoring(self) -> None:
        if self.restoring.exists():
            raise Failure(f"a restore into {self.path} did not finish; run `trueup restore` again")

    @cached_property
    def site(self) -> Site:
        return read_json(self.site_file, Site)

    @cached_property
    def keys(self) -> FleetKeys:
        keys = read_json(self.keys_file, FleetKeys)
        if "authority" in read_json(self.keys_file, dict):
            return keys
        # The first release kept the CA only in these two files.
        authority = Pair(self.authority.read_bytes(), (self.trust / "ca.key").read_bytes())
        return replace(keys, authority=authority)

    def bus(self, account: AccountName, servers: tuple[str, ...] = ()) -> BusAddress:
        """A connection with every right in an account, which no service gets."""
        credentials = self.keys.account(account).credentials("admin")
        return BusAddress(servers or self.site.nats, credentials, self.authority_pem)

    @cached_property
    def authority_pem(self) -> str:
        return self.keys.authority.certificate.decode()

    @property
    def plan_key(self) -> bytes:
        """The key with which the API signs saved plans."""
        return self.keys.derived("saved plans")

    @cached_property
    def issuer(self) -> Issuer:
        keys = self.keys
        return Issuer(self.site.nats, self.authority_pem, keys.account("nodes"), keys.generation)

    def entrance(self, token: JoinTokenSpec) -> Entrance:
        return self.issuer.for_token(token)


def read_json(path: Path, schema: type[T]) -> T:
    try:
        return msgspec.json.decode(path.read_bytes(), type=schema)
    except msgspec.DecodeError as error:
        raise Failure(f"{path} is damaged ({error}); restore it from a backup") from None
