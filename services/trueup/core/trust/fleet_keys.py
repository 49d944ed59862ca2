"""All of a fleet's keys, and the two steps of a rotation.

They are kept in one file, so each step is one atomic write. `init` derives every other file.
"""

import hmac
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal, get_args

from trueup.core.runtime.keyring import Keyring
from trueup.core.trust import certificates
from trueup.core.trust.accounts import Account
from trueup.core.trust.certificates import Pair
from trueup.core.trust.keys import Key, Role

AccountName = Literal["system", "store", "nodes"]


@dataclass(frozen=True)
class Retiring:
    """What is kept of the earlier keys until they are dropped."""

    since: datetime
    nodes: Key
    secrets: bytes = field(repr=False)
    bridge: bytes
    """The new CA's certificate, signed by the old CA, for clients that know only the old one."""


@dataclass(frozen=True)
class FleetKeys:
    authority: Pair = field(default_factory=certificates.new_authority)
    operator: Key = field(default_factory=lambda: Key.new(Role.OPERATOR))
    system: Key = field(default_factory=lambda: Key.new(Role.ACCOUNT))
    store: Key = field(default_factory=lambda: Key.new(Role.ACCOUNT))
    nodes: Key = field(default_factory=lambda: Key.new(Role.ACCOUNT))
    generation: int = 1
    retiring: Retiring | None = None
    account_ids: dict[AccountName, str] = field(default_factory=dict)
    """This and `fingerprints` are derived from the first keys, and survive every rotation."""
    fingerprints: bytes = field(default=b"", repr=False)

    def account(self, name: AccountName) -> Account:
        signer: Key = getattr(self, name)
        retiring = self.retiring.nodes if self.retiring and name == "nodes" else None
        return Account(name, self.account_ids.get(name, signer.public), signer, retiring)

    def derived(self, purpose: str) -> bytes:
        """A key that every copy of the state directory agrees on, however old the directory is."""
        return hmac.digest(self.authority.key, purpose.encode(), "sha256")

    @property
    def keyring(self) -> Keyring:
        return Keyring(
            generation=self.generation,
            key=self.derived("Secrets"),
            retiring=self.retiring.secrets if self.retiring else b"",
            fingerprints=self.fingerprints or self.derived("fingerprints of Secrets"),
        )

    def rotated(self, now: datetime) -> "FleetKeys":
        """New keys throughout. The old ones stay trusted for nodes, clients and stored Secrets."""
        assert not self.retiring
        authority = certificates.new_authority(f"trueup CA {self.generation + 1}")
        bridge = certificates.cross_signed(authority, by=self.authority)
        return replace(
            self._with_new_service_keys(),
            authority=authority,
            nodes=Key.new(Role.ACCOUNT),
            generation=self.generation + 1,
            retiring=Retiring(now, self.nodes, self.keyring.key, bridge),
        )

    def without_old(self) -> "FleetKeys":
        return replace(self._with_new_service_keys(), retiring=None)

    def _with_new_service_keys(self) -> "FleetKeys":
        """Replace the services' keys, which shuts out every service until it restarts.

        A gateway from before the step could otherwise tell NATS to trust the earlier signers.
        """
        return replace(
            self,
            operator=Key.new(Role.OPERATOR),
            system=Key.new(Role.ACCOUNT),
            store=Key.new(Role.ACCOUNT),
            account_ids={name: self.account(name).id for name in get_args(AccountName)},
            fingerprints=self.keyring.fingerprints,
        )
