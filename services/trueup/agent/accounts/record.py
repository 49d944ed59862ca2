"""What trueup remembers of the accounts that it manages. It is saved before each change."""

from collections.abc import Iterator

import msgspec

from trueup.agent.accounts.tables import Kind, Row, Tables
from trueup_schemas.base import Struct

_IGNITION_NAMES = {"comment": "gecos", "home": "homeDir", "password": "passwordHash"}


class Held(Struct):
    """What trueup has done to one account, and what it needs to undo that."""

    made: bool = False
    own_group: bool = False
    """Whether trueup made a group of the user's name along with the user."""
    deleted: bool = False
    """Whether trueup has deleted an account that must come back. `earlier` has all its fields."""
    earlier: Row = {}
    """What the fields held before trueup set them."""
    wanted: Row | None = {}
    """None if the account must not exist."""


class Record(msgspec.Struct, omit_defaults=True):
    users: dict[str, Held] = {}
    groups: dict[str, Held] = {}
    uids: dict[str, int] = {}
    """The last UID of each user. A recreated user gets it again, as its files may still exist."""
    gids: dict[str, int] = {}

    def held(self, kind: Kind) -> dict[str, Held]:
        return self.users if kind == "user" else self.groups

    def ids(self, kind: Kind) -> dict[str, int]:
        return self.uids if kind == "user" else self.gids

    def differences(self, tables: Tables) -> Iterator[tuple[Kind, str]]:
        """Say how the host's accounts differ from what was last written."""
        for kind in ("user", "group"):
            for name, held in sorted(self.held(kind).items()):
                row = tables.get(kind, name)
                if row is None or held.wanted is None:
                    if row is not held.wanted:
                        yield kind, f"{kind} {name} {'should not exist' if row else 'is missing'}"
                    continue
                wrong = [field for field, value in held.wanted.items() if row.get(field) != value]
                for field in wrong:
                    primary = (kind, field) == ("user", "gid")
                    word = "primaryGroup" if primary else _IGNITION_NAMES.get(field, field)
                    yield kind, f"{word} mismatch for {kind} {name}"
