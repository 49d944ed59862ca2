"""Records the versions of the objects that a saved plan read, and refuses it once they change."""

import hmac
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from trueup.api.changes.proposing import Proposing
from trueup.api.http.errors import HttpError
from trueup.api.rules.changes import history
from trueup.api.rules.changes.basis import basis_of
from trueup.api.rules.changes.proposal import subject
from trueup.core.domain import digests
from trueup.core.domain.steps import Address
from trueup.core.domain.wording import clauses, listed, moment
from trueup.core.runtime.cache import Cache
from trueup_schemas import catalog
from trueup_schemas.changes import LoggedChange
from trueup_schemas.core import Secret
from trueup_schemas.nodes import Node
from trueup_schemas.plans import Basis, ChangeRequest, Edit, SavedChange
from trueup_schemas.resource import resource_key

NODES_NAMED = 1000
"""The most Nodes that a saved plan names. With a whole fleet's, it would be too large to send."""
_ALL_NODES = subject(Node, "*")
"""The entry that holds one digest of the Nodes' versions, if there are too many to name."""


class Stale(Exception):
    """These objects were written after a plan, or after the change that is to be undone."""

    def __init__(self, what: str, addresses: Iterable[Address]) -> None:
        self.what, self.addresses = what, list(addresses)

    def error(self, cache: Cache, changes: Sequence[LoggedChange]) -> HttpError:
        named = sorted(self.addresses, key=lambda address: _version(cache, address), reverse=True)
        writes = [_last_write(cache, changes, address) for address in named[:6]]
        return HttpError(409, f"{self.what}: {clauses(writes + [''] * len(named[6:]))}")


def save(cache: Cache, proposing: Proposing, undo: int, number: int, key: bytes) -> SavedChange:
    """What `apply --plan` will send: the edits that have an effect, and a prune's deletions."""
    proposal, pruned = proposing.proposal, []
    for kind, name in proposing.pruned:
        meta = proposal.writes[kind, name].metadata
        pruned.append(Edit(kind=kind.__name__, namespace=meta.namespace, name=meta.name))
    edits = [edit for at, edit in proposing.named.items() if at in proposal.writes] + pruned
    read, nodes_digest = _compact_basis(cache, proposing)
    versions = dict(sorted((subject(*address), _version(cache, address)) for address in read))
    versions |= {_ALL_NODES: nodes_digest} if nodes_digest else {}
    secrets = [it for it in edits if it.kind == Secret.__name__ and (it.manifest or it.patch)]
    basis = Basis(versions=versions, number=number, seal="")
    return SavedChange(
        edits=tuple(edit for edit in edits if not any(edit is secret for secret in secrets)),
        secrets=tuple(replace(edit, manifest=None, patch=None) for edit in secrets),
        undo=undo,
        basis=replace(basis, seal=_seal(key, edits, undo, basis)),
    )


def check(cache: Cache, asked: ChangeRequest, key: bytes) -> None:
    """Check that this is what was planned, and that nothing that the plan read has been written."""
    assert asked.basis
    versions, seal = asked.basis.versions, asked.basis.seal.encode()
    if asked.prune or not hmac.compare_digest(
        _seal(key, asked.edits, asked.undo, asked.basis).encode(), seal
    ):
        secrets = [
            edit.name for edit in asked.edits if edit.kind == Secret.__name__ and edit.manifest
        ]
        differs = f"the Secret {listed(secrets)} is not as it was planned, or " * bool(secrets)
        raise HttpError(422, f"{differs}the plan was edited or is another server's; plan again")
    addresses = {address(name): version for name, version in versions.items() if name != _ALL_NODES}
    if stale := [at for at, version in addresses.items() if _version(cache, at) != version]:
        raise Stale("the plan is stale", stale)


def check_for_returns(basis: Basis, changes: Iterable[LoggedChange]) -> None:
    """Refuse the plan if an object was created and deleted again since, which no version shows."""
    later = (each for change in changes if change.number > basis.number for each in change.objects)
    names = {f"{each.kind}/{resource_key(each.namespace, each.name)}" for each in later}
    if stale := [address(name) for name in sorted(names) if basis.versions.get(name) == ""]:
        raise Stale("the plan is stale", stale)


def check_for_newcomers(cache: Cache, proposing: Proposing, basis: Basis) -> None:
    """Refuse the plan if an object that it never saw matters now, such as its pool's new config."""
    if _ALL_NODES in basis.versions:
        read, nodes_digest = _compact_basis(cache, proposing)
        if nodes_digest != basis.versions[_ALL_NODES]:
            raise HttpError(
                409,
                "the plan is stale: a Node of a pool that it affects was added, changed or deleted",
            )
    else:
        read = basis_of(proposing.proposal)
    if new := [at for at in read if subject(*at) not in basis.versions]:
        raise Stale("the plan is stale", new)


def _compact_basis(cache: Cache, proposing: Proposing) -> tuple[set[Address], str]:
    """What the plan read, with one digest in place of the nodes if there are too many to name."""
    read = basis_of(proposing.proposal)
    nodes = {at for at in read if at[0] is Node} - proposing.proposal.writes.keys()
    if len(nodes) <= NODES_NAMED:
        return read | proposing.named.keys(), ""
    versions = sorted((key, _version(cache, (kind, key))) for kind, key in nodes)
    return (read - nodes) | proposing.named.keys(), digests.of_values(versions)


def _seal(key: bytes, edits: Iterable[Edit], undo: int, basis: Basis) -> str:
    """An HMAC, as a plain digest would let anyone with the plan test guesses at a Secret."""
    ordered = sorted(edits, key=lambda edit: (edit.kind, edit.namespace, edit.name))
    sealed = digests.of_values(ordered, undo, basis.versions, basis.number)
    return hmac.digest(key, sealed.encode(), "sha256").hex()


def _version(cache: Cache, address: Address) -> str:
    """The time of an object's last write. Unlike its revision, a rollback or restore keeps it."""
    last = cache.last_change(*address)
    return last.provenance.time.isoformat() if last else ""


def address(name: str) -> Address:
    kind, _, key = name.partition("/")
    if kind not in catalog.kinds():
        raise HttpError(422, f"the plan was made by a release that knows the kind {kind[:63]}")
    return catalog.kinds()[kind], key


def _last_write(cache: Cache, changes: Sequence[LoggedChange], address: Address) -> str:
    name, last = subject(*address), cache.last_change(*address)
    verb = "written" if last else "deleted"
    logged = (
        it for it in reversed(changes) if history.touches(it, address[0].__name__, address[1])
    )
    change = next(logged, None)
    if change and (last is None or last.provenance.change == change.contents):
        when = f"in change {change.number}, at {moment(change.time)}"
        undoing = f", which undid change {change.undoes}" * bool(change.undoes)
        return f"{name} was {verb} by {change.user} {when}{undoing}"
    by = f" by {last.provenance.writer} at {moment(last.provenance.time)}" if last else ""
    return f"{name} was {verb}{by}"
