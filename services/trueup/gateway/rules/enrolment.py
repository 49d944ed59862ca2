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
EXPIRED_TOKENS_KEPT = timedelta(days=1)
REVOCATIONS_KEPT = 10_000
"""They must fit in one message to NATS. An older credential can connect, but gets no answer."""
_NEW_TOKEN = "make another with `trueup token create`"


class Forbidden(Failure):
    """The caller may not have this, and asking again will not help."""


def member(view: View, uid: str) -> str | None:
    """The name of the node that has this uid, unless it was deleted. No finalizer delays that."""
    identity = view.get(Identity, uid)
    node = view.get(Node, identity.node) if identity else None
    return node.key if node and node.metadata.uid == uid and not is_terminating(node) else None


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


def enrol(
    view: View, token_key: str, join: Join, now: datetime, generation: int = 1
) -> Iterator[Step]:
    """Count a use of the token, then create the Node. Retrying a join uses no further one."""
    token = _token(view, token_key, now)
    if not signed_by(join.public_key, token_key.encode(), join.proof):
        raise Forbidden("the node did not prove that the key is its own")
    uid, node = uid_of(join.public_key), _node(token.spec, join)
    identity = Identity(name=uid, node=node.key, public_key=join.public_key, generation=generation)
    known, holder = view.get(Identity, uid), view.get(Node, node.key)
    if view.get(Revocation, join.public_key) or (known and member(view, uid) != node.key):
        raise Forbidden("this key was another node's, or its Node was deleted; join again")
    if holder and holder.metadata.uid != uid:
        raise Forbidden(
            f"there is already a node named {node.key}; choose another with --name or, "
            f"if that machine is gone, run `kubectl delete node {node.key}`"
        )
    if holder is None:
        spent = _spend(token, _status(view, token), uid)
        if any(view.get(kind, node.key) for kind in (Assignment, Report, Presence)):
            raise Failure(f"an earlier node named {node.key} is still being cleared away")
        yield Put(spent)
        yield Put(node)
        message = f"Joined with the token {token.key}"
        yield announce(node.reference(), "Joined", message, source="gateway", now=now)
    yield Put(identity)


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
    token = next((t for t in view.all(JoinToken).values() if t.spec.public_key == key), None)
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
    return replace(status, used=status.used + 1, latest=(*status.latest, uid)[-RETRIES_REMEMBERED:])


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


def revoke(view: View, uid: str, now: datetime) -> Iterator[Step]:
    identity = view.get(Identity, uid)
    if identity and not member(view, uid):
        if not view.get(Revocation, identity.public_key):
            yield Put(Revocation(name=identity.public_key, since=now))
        yield Delete(Identity, uid)


def forget_revocations(view: View, _: str, now: datetime) -> Iterator[Step]:
    by_age = sorted(view.all(Revocation).values(), key=lambda record: (record.since, record.key))
    for revocation in by_age[:-REVOCATIONS_KEPT]:
        yield Delete(Revocation, revocation.key)


def clear_node(view: View, name: str, now: datetime) -> Iterator[Step]:
    if view.get(Node, name) is None:
        yield Delete(Report, name)
        yield Delete(Presence, name)
