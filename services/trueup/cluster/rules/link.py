"""Decides when trueup must leave the cluster alone, and sums up what is wrong in one condition."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from trueup.cluster.rules import sources
from trueup.cluster.rules.mirroring import NAME, copies_in
from trueup.cluster.rules.objects import NOT_INSTALLED, Collection, Fault, Seen, is_known, listing
from trueup.core.domain.conditions import Conditions, find
from trueup.core.domain.events import announce
from trueup.core.domain.steps import Put, Step
from trueup.core.domain.view import View
from trueup.core.domain.wording import clauses, listed
from trueup_schemas.assignments import Report
from trueup_schemas.clusters import ClusterLink
from trueup_schemas.columns import at
from trueup_schemas.settings import MachineConfiguration

DEGRADED = "ClusterDegraded"


def may_manage(seen: Seen) -> bool:
    """Whether the Machine Config Operator is known not to run."""
    return all(is_known(seen, each) for each in sources.MCO) and not _running_mco(seen)


def mirrored(view: View, seen: Seen, *, observe: bool) -> list[Collection]:
    """The collections that may be copied now.

    Manifests are copied only while all their kinds can be read, as an unreadable kind may hold
    a pause or a policy that should limit the rollout of the others.
    """
    if not (observe or may_manage(seen)):
        return []
    manifests = sources.manifests(observe=observe)
    whole = all(is_known(seen, each) for each in manifests) and not (observe and _hosts(view))
    rest = [each for each in seen if each.stored_as and each not in manifests]
    # Single objects, such as the stream and Secrets, go before the objects that depend on them.
    return sorted([*rest, *manifests] if whole else rest, key=lambda each: not each.name)


def faults(view: View, seen: Seen, *, observe: bool) -> Iterator[Fault]:
    """The faults in reading the cluster. A missing CRD counts only if trueup has its objects."""
    if running := _running_mco(seen):
        yield Fault(
            "MachineConfigOperatorRuns",
            f"the Deployment {running} runs in the cluster, so trueup leaves the cluster alone; "
            "remove the Machine Config Operator, or use --observe",
        )
    if observe and (hosts := _hosts(view)):
        yield Fault(
            "FleetHasHosts",
            f"the cluster's manifests are not copied, as they would reach {listed(hosts)}; "
            "observe the cluster from a control plane that has no real hosts",
        )
    for collection, found in seen.items():
        if not isinstance(found, Fault):
            continue
        if found.reason != NOT_INSTALLED:
            yield found
        elif kept := [stored.metadata.name for stored in copies_in(view, collection)]:
            yield Fault(NOT_INSTALLED, f"{found}, so trueup keeps its copy of {listed(kept)}")


def report(
    view: View, seen: Seen, found: Sequence[Fault], now: datetime, *, observe: bool
) -> Iterator[Step]:
    before = view.get(ClusterLink, ClusterLink.NAME)
    conditions = before.conditions if before else ()
    reason = found[0].reason if found else "Observing" if observe else "Managing"
    message = clauses([*dict.fromkeys(map(str, found))] or not_installed(seen))
    condition = Conditions(conditions, now).make(DEGRADED, bool(found), reason, message)
    yield Put(ClusterLink(name=ClusterLink.NAME, conditions=(condition,)))
    last, settings = find(conditions, DEGRADED), view.get(MachineConfiguration, ClusterLink.NAME)
    if found and settings and not (last and last.reason == reason):
        yield announce(settings.reference(), DEGRADED, message, source=NAME, now=now, warning=True)


def not_installed(seen: Seen) -> list[str]:
    missing = (f for f in seen.values() if isinstance(f, Fault) and f.reason == NOT_INSTALLED)
    return [*dict.fromkeys(map(str, missing))]


def _running_mco(seen: Seen) -> str:
    deployments = (each for mco in sources.MCO for each in listing(seen, mco).values())
    running = (
        each.name
        for each in deployments
        if at("spec", "replicas")(each.manifest) or at("status", "replicas")(each.manifest)
    )
    return next(running, "")


def _hosts(view: View) -> list[str]:
    return [name for name, report in view.all(Report).items() if report.facts.host != "sandbox"]
