"""Decides who may join and who is still a member, and cleans up after a deleted Node."""

from collections.abc import Callable, Iterator
from datetime import datetime, timedelta

from msgspec.structs import replace

from trueup.core.documents.metadata import metadata_problems
from trueup.core.domain.events import announce
from trueup.core.domain.failure import Failure
from trueup.core.domain.lookups import status_of
from trueup.core.domain.steps import Delete, Put, Step, Wake
from trueup.core.domain.view import View
from trueup.core.objects.deletion import is_terminating
from trueup.core.objects.mirrored import holds_observed_manifests
from trueup.core.trust.keys import signed_by, uid_of
from trueup.gateway.rules.indexes import FormerMembers, TokensByKey
from trueup_schemas import names
from trueup_schemas.assignments import Assignment, Presence, Report
from trueup_schemas.enrolment import (
    Entrance,
    Identity,
    JoinToken,
    JoinTokenSpec,
    JoinTokenStatus,
    Revocation,
)
from trueup_schemas.messages import Check, Join
from trueup_schemas.nodes import Node, NodeSpec
from trueup_schemas.resource import ObjectMeta

RETRIES_REMEMBERED = 64
"""A token's status lists this many of its latest joins, so that a retry is not counted again."""
UNFINISHED_REMEMBERED = 1000
"""It also lists this many earlier ones that were counted, and never got their Identity."""
EXPIRED_TOKENS_KEPT = timedelta(days=1)
REVOCATIONS_KEPT = 10_000
"""Revocations must fit in one message to NATS. A node whose revocation has been dropped can
connect again, but the gateway still refuses its requests."""
_NEW_TOKEN = "make another with `trueup token create`"


class Forbidden(Failure):
    """The caller may not have this, and asking again will not help."""


def member(view: View, uid: str) -> str | None:
    """The name of the node with this uid, or None once its deletion has been requested."""
    identity = view.get(Identity, uid)
    node = view.get(Node, identity.node) if identity else None
    return node.key if node and _belongs(uid, node) else None


def _belongs(uid: str, node: Node | None) -> bool:
    return node is not None and node.metadata.uid == uid and not is_terminating(node)


def check_first_report(view: View, report: Report) -> None:
    """Keep real hosts out of a control plane that observes a cluster.

    Later reports need no check, as no observed manifest is copied while a real host has reported.
    """
    is_new_host = report.facts.host != "sandbox" and view.get(Report, report.name) is None
    if is_new_host and holds_observed_manifests(view):
        raise Forbidden(
            "this control plane holds the manifests of a cluster that it only observes, "
            "so it manages no real host; join another control plane"
        )


class Batch:
    """Joins that are stored together, so that one write counts all their uses of a token."""

    def __init__(self, view: View, now: datetime) -> None:
        self._view, self._now = view, now
        self._spent: dict[str, JoinTokenStatus] = {}
        self._nodes: dict[str, Node] = {}
        self._events: list[Step] = []
        self._identities: dict[str, Identity] = {}

    def add(self, token_key: str, join: Join, generation: int = 1) -> None:
        """Take the join, or raise and leave the batch as it was. A retry is not counted again."""
        view, now = self._view, self._now
        token = _token(view, token_key, now)
        if not signed_by(join.public_key, token_key.encode(), join.proof):
            raise Forbidden("the node did not prove that the key is its own")
        node = _node(token.spec, join)
        uid, name = node.metadata.uid, node.key
        if view.get(Revocation, join.public_key) or self._is_taken(uid, name):
            raise Forbidden("this key was another node's, or its Node was deleted; join again")
        holder = self._nodes.get(name) or view.get(Node, name)
        if holder and holder.metadata.uid != uid:
            raise Forbidden(
                f"there is already a node named {name}; choose another with --name or, "
                f"if that machine is gone, run `kubectl delete node {name}`"
            )
        if holder is None:
            spent = _spend(token, self._spent.get(token.key) or _status(view, token), uid)
            if any(view.get(kind, name) for kind in (Assignment, Report, Presence)):
                raise Failure(f"an earlier node named {name} is still being cleared away")
            self._spent[token.key], self._nodes[name] = spent, node
            message = f"Joined with the token {token.key}"
            self._events.append(
                announce(node.reference(), "Joined", message, source="gateway", now=now)
            )
        self._identities[uid] = Identity(
            name=uid, node=name, public_key=join.public_key, generation=generation
        )

    def steps(self) -> Iterator[Step]:
        """The uses are counted first, so that no Node is made beyond what its token allows."""
        yield from (Put(_trimmed(self._view, status)) for status in self._spent.values())
        yield from map(Put, self._nodes.values())
        yield from self._events
        yield from map(Put, self._identities.values())

    def _is_taken(self, uid: str, name: str) -> bool:
        """Whether the key already has an Identity, other than as the current node of this name."""
        if added := self._identities.get(uid):
            return added.node != name
        return self._view.get(Identity, uid) is not None and member(self._view, uid) != name


def note_renewal(
    view: View, uid: str, check: Check, wanted: Entrance, generation: int
) -> Iterator[Step]:
    """Note when a node has saved the JWT and the CA of this generation.

    The proof is needed because whoever has the old keys can connect in the node's name.
    """
    identity, saved = view.get(Identity, uid), check.entrance
    if not (identity and saved) or identity.generation == generation:
        return
    is_current = (saved.jwt, saved.authority) == (wanted.jwt, wanted.authority)
    if is_current and signed_by(identity.public_key, saved.jwt.encode(), check.proof):
        yield Put(replace(identity, generation=generation))


def _token(view: View, key: str, now: datetime) -> JoinToken:
    token = view.index(TokensByKey).find(view, key)
    if token is None or is_terminating(token):
        raise Forbidden(f"the join token was deleted; {_NEW_TOKEN}")
    if token.spec.expires <= now:
        raise Forbidden(f"the join token {token.key} has expired; {_NEW_TOKEN}")
    return token


def _node(token: JoinTokenSpec, join: Join) -> Node:
    metadata = ObjectMeta(
        name=token.node_name or join.name,
        labels={names.OS_LABEL: "linux"} | token.node_labels,
        annotations=token.node_annotations,
        uid=uid_of(join.public_key),
    )
    for problem in metadata_problems(metadata):
        raise Forbidden(f"Node {metadata.name[:80]!r}: {problem}")
    return Node(metadata=metadata, spec=NodeSpec(provider_id=token.provider_id))


def _status(view: View, token: JoinToken) -> JoinTokenStatus:
    fresh = JoinTokenStatus(name=token.key, uid=token.metadata.uid)
    return status_of(view, JoinTokenStatus, token) or fresh


def _spend(token: JoinToken, status: JoinTokenStatus, uid: str) -> JoinTokenStatus:
    if uid in status.latest:
        return status
    if status.used >= token.spec.uses:
        raise Forbidden(f"the join token {token.key} is used up; {_NEW_TOKEN}")
    return replace(status, used=status.used + 1, latest=(*status.latest, uid))


def _trimmed(view: View, status: JoinTokenStatus) -> JoinTokenStatus:
    earlier, latest = status.latest[:-RETRIES_REMEMBERED], status.latest[-RETRIES_REMEMBERED:]
    unfinished = [uid for uid in earlier if not view.get(Identity, uid)]
    return replace(status, latest=(*unfinished[-UNFINISHED_REMEMBERED:], *latest))


def reconcile_token(
    entrance: Callable[[JoinTokenSpec], Entrance], view: View, name: str, now: datetime
) -> Iterator[Step]:
    """Put the NATS login in a token's status, and delete the token a day after it expires."""
    token = view.get(JoinToken, name)
    if token is None:
        yield Delete(JoinTokenStatus, name)
    elif now - token.spec.expires >= EXPIRED_TOKENS_KEPT and not token.metadata.owner_references:
        yield Delete(JoinToken, name)
    else:
        yield Put(replace(_status(view, token), entrance=entrance(token.spec)))
        if not token.metadata.owner_references:
            yield Wake(min(token.spec.expires, now + timedelta(days=365)) + EXPIRED_TOKENS_KEPT)


def revoke(view: View, _: str, now: datetime) -> Iterator[Step]:
    former = view.index(FormerMembers).find(view, _belongs)
    for identity in former:
        if not view.get(Revocation, identity.public_key):
            yield Put(Revocation(name=identity.public_key, since=now))
    yield from (Delete(Identity, identity.name) for identity in former)


def forget_revocations(view: View, _: str, now: datetime) -> Iterator[Step]:
    by_age = sorted(view.all(Revocation).values(), key=lambda record: (record.since, record.key))
    for revocation in by_age[:-REVOCATIONS_KEPT]:
        yield Delete(Revocation, revocation.key)


def is_gone(view: View, name: str) -> bool:
    return view.get(Node, name) is None


def clear_node(view: View, name: str, now: datetime) -> Iterator[Step]:
    if is_gone(view, name):
        yield Delete(Report, name)
        yield Delete(Presence, name)
