"""Finds a token or an Identity without reading all the others, as each node may have its own."""

from collections.abc import Callable

from trueup.core.domain.view import ChangedKeys, View
from trueup_schemas.base import Record
from trueup_schemas.enrolment import Identity, JoinToken
from trueup_schemas.nodes import Node


class TokensByKey:
    def __init__(self) -> None:
        self._changed = ChangedKeys()
        self._keys: dict[str, str] = {}
        """The public key of each token, by its name."""
        self._tokens: dict[str, dict[str, JoinToken]] = {}
        """The tokens of each public key. Nothing stops a user from making two."""

    def note(self, kind: type[Record], key: str) -> None:
        if kind is JoinToken:
            self._changed.add(key)

    def find(self, view: View, public_key: str) -> JoinToken | None:
        stored = view.all(JoinToken)
        changed = self._changed.take(len(stored))
        for name in {*stored, *self._keys} if changed is None else changed:
            if (former := self._keys.pop(name, None)) is not None:
                del self._tokens[former][name]
                if not self._tokens[former]:
                    del self._tokens[former]
            if token := stored.get(name):
                self._keys[name] = token.spec.public_key
                self._tokens.setdefault(token.spec.public_key, {})[name] = token
        tokens = self._tokens.get(public_key)
        return tokens[min(tokens)] if tokens else None


class FormerMembers:
    """The Identities whose Node is gone."""

    def __init__(self) -> None:
        self._in_doubt: dict[str, None] | None = None
        self._members: dict[str, str] = {}
        """The uids of the Identities that are known to have a Node, by that Node's name."""

    def note(self, kind: type[Record], key: str) -> None:
        if self._in_doubt is None:
            return
        if kind is Identity:
            self._in_doubt[key] = None
        elif kind is Node and key in self._members:
            self._in_doubt[self._members.pop(key)] = None

    def find(self, view: View, belongs: Callable[[str, Node | None], bool]) -> list[Identity]:
        identities, nodes, former = view.all(Identity), view.all(Node), []
        for uid in identities if self._in_doubt is None else self._in_doubt:
            if identity := identities.get(uid):
                if belongs(uid, nodes.get(identity.node)):
                    self._members[identity.node] = uid
                else:
                    former.append(identity)
        self._in_doubt = {identity.name: None for identity in former}
        return former
