"""Turns a request's edits into a proposal, with the checks that a write to one object gets."""

from collections.abc import Iterable, Iterator
from functools import cached_property

from trueup.api.http import permissions
from trueup.api.http.errors import HttpError
from trueup.api.http.exchange import Access, Caller
from trueup.api.resources import edits, patches, projections
from trueup.api.resources.scopes import Scope
from trueup.api.resources.selection import label_terms
from trueup.api.rules.access import pool_limits, private
from trueup.api.rules.access.reach import Reach
from trueup.api.rules.admission import checks
from trueup.api.rules.admission.parsing import MAX_PROBLEMS
from trueup.api.rules.changes import three_way
from trueup.api.rules.changes.proposal import Proposal, about, subject
from trueup.core.domain import builtin
from trueup.core.domain.refusal import Refused
from trueup.core.domain.selectors import meets
from trueup.core.domain.steps import Address
from trueup.core.objects.deletion import is_terminating
from trueup.core.objects.managed_fields.managers import Manager, after_update
from trueup.core.objects.mirrored import origin_of
from trueup_schemas import catalog
from trueup_schemas.base import Json, Problem
from trueup_schemas.configs import MachineConfig
from trueup_schemas.core import Namespace, Secret
from trueup_schemas.names import LAST_APPLIED
from trueup_schemas.plans import Edit, Prune
from trueup_schemas.resource import Resource

MANAGER = Manager("trueup", "Update")


class Proposing:
    def __init__(self, proposal: Proposal, caller: Caller) -> None:
        self.proposal, self._caller = proposal, caller
        self._reach = Reach(proposal.before)
        self.named: dict[Address, Edit] = {}
        """Each object that the request names, with its edit, even if that changes nothing."""
        self.pruned: list[Address] = []
        self.warnings: list[Problem] = []

    def add(self, asked: Iterable[Edit], prune: Prune | None) -> None:
        """Raises `Refused` with the faults of all edits, or `HttpError` for other refusals."""
        problems: list[Problem] = []
        for edit in asked:
            name = "/".join(filter(None, (edit.kind[:63], edit.namespace[:63], edit.name[:253])))
            try:
                self._edit(edit)
            except RecursionError:
                problems.append(Problem(name, "nests too deeply", "flatten it"))
            except Refused as refusal:
                problems += (Problem(name, str(each)) for each in refusal.problems)
            except HttpError as error:
                if error.code in (403, 409):
                    raise
                problems += (Problem(name, cause) for cause in error.causes())
            if len(problems) >= MAX_PROBLEMS:
                break
        if problems:
            raise Refused(problems)
        if prune:
            self._prune(prune)

    def put(self, new: Resource) -> None:
        old = self.proposal.after.get(type(new), new.key)
        if self._caller.access is Access.PLANNER:
            new = self._blinded(old, new)
        elif self._caller.pools:
            new = pool_limits.claimed(old, new, self._caller.pools)
        entries = old.metadata.managed_fields if old else ()
        self.proposal.put(after_update(old, new, MANAGER, self.proposal.now, entries))

    def _blinded(self, old: Resource | None, new: Resource) -> Resource:
        if isinstance(old, Secret) and old.immutable:
            return old
        if (blinded := private.blinded(new, self._private_paths)) is not new and old:
            message = (
                "has private contents, which count as changed, as a planner cannot compare them"
            )
            self.warnings += about(new, [Problem("", message)])
        return blinded

    @cached_property
    def _private_paths(self) -> set[str]:
        return private.private_paths(self.proposal.before)

    def _edit(self, edit: Edit) -> None:
        view, given = self.proposal.after, edit.patch if edit.manifest is None else edit.manifest
        scope = _scope(edit, given or {})
        self.named[scope.kind, scope.key] = edit
        old = view.get(scope.kind, scope.key)
        permissions.check_own(
            self._caller, self._reach, self.proposal.before.get(scope.kind, scope.key)
        )
        if not old and scope.kind is MachineConfig and (why := checks.made_config(view, scope.key)):
            raise Refused([why])
        if given is None:
            if old:
                self.proposal.delete(old)
            return
        if old:
            made = self._update(scope, old, edit)
        else:
            made = edits.create(scope, _patch(edit, None), strict=True)
        assert made.new
        self.warnings += about(made.new, made.warnings)
        self.put(made.new)

    def _update(self, scope: Scope, old: Resource, edit: Edit) -> edits.Edit:
        view = self.proposal.after
        served = projections.present(view, old)
        served["metadata"]["resourceVersion"] = str(view.revision(scope.kind, scope.key))
        patch = _patch(edit, shown := scope.in_version(served))
        edited = patches.apply(patches.MERGE_PATCH, shown, patch)
        return edits.update(view, scope, served, edited, patch)

    def _prune(self, prune: Prune) -> None:
        terms = [*label_terms(prune.selector.strip())]
        if all(meets(term, {}) for term in terms):
            remedy = "name a label that they must have, such as app=os"
            raise HttpError(400, f"this selector would prune objects with no labels; {remedy}")
        for (kind, key), old in [*self._prunable(prune.namespace)]:
            if all(meets(term, old.metadata.labels) for term in terms):
                self.pruned.append((kind, key))
                self.proposal.delete(old)
        for kind, key in self.named:
            new = self.proposal.after.get(kind, key)
            if isinstance(new, Resource) and not all(meets(t, new.metadata.labels) for t in terms):
                message = "does not match the selector, so it will not be pruned if it leaves"
                self.warnings.append(Problem(subject(kind, key), message))

    def _prunable(self, namespace: str) -> Iterator[tuple[Address, Resource]]:
        """As with kubectl, only objects that `apply` has written are pruned."""
        for kind in sorted(projections.STORED, key=lambda kind: kind is Namespace):
            for key, old in sorted(self.proposal.before.all(kind).items()):
                spared = (kind, key) in self.named or (kind, key) in builtin.PERMANENT
                spared |= bool(kind.api.made_by or origin_of(old) or is_terminating(old))
                elsewhere = namespace and old.metadata.namespace not in ("", namespace)
                if LAST_APPLIED in old.metadata.annotations and not (spared or elsewhere):
                    yield (kind, key), old


def _scope(edit: Edit, given: Json) -> Scope:
    kind = catalog.kinds().get(edit.kind)
    if kind is None or kind in projections.DERIVED:
        why = (
            "is read-only, as trueup derives it" if kind else "is not of a kind that trueup serves"
        )
        raise Refused([Problem("", why)])
    if not edit.name or "/" in edit.name or bool(edit.namespace) != kind.api.namespaced:
        needs = "a name and a namespace" if kind.api.namespaced else "a name and no namespace"
        raise Refused([Problem("", f"must have {needs}")])
    version = str(given.get("apiVersion")).rpartition("/")[2]
    version = version if version in kind.api.older else kind.api.version
    return Scope(kind, version, edit.namespace, edit.name)


def _patch(edit: Edit, live: Json | None) -> Json:
    """The merge patch for an object that exists, or the whole manifest of a new one."""
    if edit.manifest is None:
        return edit.patch or {}
    if not three_way.is_usable(edit.manifest):
        raise Refused([Problem("", "is not a manifest", "check its metadata and its data")])
    return (
        three_way.merge_patch(edit.manifest, live) if live else three_way.annotated(edit.manifest)
    )
