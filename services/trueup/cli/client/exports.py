"""Prepares the output of `oc get -o yaml` or `trueup get -o yaml` for being applied.

An exported object is one that has a uid or a creation time. If it is this server's own, its uid
and resourceVersion stay, so that a stale export is refused rather than undoing later changes.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace

from trueup.api.rules.admission import checks
from trueup.api.rules.admission.manifests import Manifest
from trueup.api.rules.admission.parsing import SERVER_SET
from trueup.cli.client import batch
from trueup.cli.client.connection import Client
from trueup.cli.printing import warn
from trueup.core.documents.json_merge import merge_patch
from trueup.core.domain.refusal import Refused
from trueup_schemas import catalog
from trueup_schemas.base import Json, Problem
from trueup_schemas.columns import at
from trueup_schemas.configs import MachineConfig
from trueup_schemas.core import Event
from trueup_schemas.names import GENERATED_BY
from trueup_schemas.nodes import MachineConfigNode

_UID = at("metadata", "uid")
_SET_BY_CLUSTER: Json = {
    "MachineConfigPool": {"spec": {"configuration": None, "pinnedImageSets": None}},
    "Namespace": {"spec": None},
}
"""For each kind, a merge patch that removes what a cluster fills in outside status and metadata."""


def for_server(manifests: list[Manifest], client: Client, namespace: str | None) -> list[Manifest]:
    def is_own(manifest: Manifest) -> bool:
        try:
            address = batch.address(manifest, namespace, client.namespace)
        except Refused:
            return False  # The command reports this, with everything else that is wrong.
        live = client.find(address)
        return live is not None and _UID(manifest.data) in (None, "", _UID(live))

    return applicable(manifests, is_own)


def applicable(manifests: Iterable[Manifest], is_own: Callable[[Manifest], bool]) -> list[Manifest]:
    """Leave out the exported objects that are derived, and say so for each."""
    kept = []
    for manifest in manifests:
        if not (_UID(manifest.data) or at("metadata", "creationTimestamp")(manifest.data)):
            kept.append(manifest)
        elif why := _always_derived(manifest):
            _say(manifest, "", f"is skipped, as {why}")
        elif is_own(manifest):
            kept.append(manifest)
        elif why := _derived_elsewhere(manifest):
            _say(manifest, "", f"is skipped, as {why}")
        else:
            kept.append(_without_cluster_fields(manifest))
    return kept


def _always_derived(manifest: Manifest) -> str:
    kind = catalog.kinds().get(manifest.kind)
    if kind is None:
        return "trueup does not serve this kind"
    if kind is MachineConfigNode:
        return "trueup derives it from the node's report"
    if kind is MachineConfig and at("metadata", "annotations", GENERATED_BY)(manifest.data):
        return "a controller generated it"
    return ""


def _derived_elsewhere(manifest: Manifest) -> str:
    kind, name = catalog.kinds()[manifest.kind], str(at("metadata", "name")(manifest.data))
    if kind.api.made_by:
        return f"{kind.api.plural} are made by trueup's {kind.api.made_by} service"
    if kind is MachineConfig and checks.is_reserved(name):
        return "a controller generated it"
    return "it happened somewhere else" if kind is Event else ""


def _without_cluster_fields(manifest: Manifest) -> Manifest:
    if at("metadata", "finalizers")(manifest.data):
        _say(manifest, "metadata.finalizers", "are left out, as their controllers are not here")
    removed = {"status": None, "metadata": dict.fromkeys([*SERVER_SET, "finalizers"])}
    if isinstance(manifest.data.get("spec"), dict):
        removed |= _SET_BY_CLUSTER.get(manifest.kind, {})
    return replace(manifest, data=merge_patch(manifest.data, removed))


def _say(manifest: Manifest, path: str, message: str) -> None:
    warn(str(manifest.locate(Problem(path, message))))
