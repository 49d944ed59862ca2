"""What is mirrored, patched and reported, decided in memory."""

import itertools
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from msgspec.structs import replace

from builders import NOW, machine_config, policy, pool, report, with_metadata
from rigs.clusters import DEPLOY, documents
from rigs.machinesets import NEW, OLD, aws, gcp, machine_set, published, stream
from trueup.api.cluster import shipped
from trueup.api.rules.admission import mirrors
from trueup.bootimage.rules import reconcile
from trueup.cluster.following import Session
from trueup.cluster.metrics import GAUGES
from trueup.cluster.outbound import Outbound
from trueup.cluster.rules import link, mirroring, patches, reports, sources
from trueup.cluster.rules.objects import NOT_INSTALLED, ClusterObject, Collection, Container, Fault
from trueup.core.domain import builtin
from trueup.core.domain.refusal import Refused
from trueup.core.domain.steps import Put
from trueup.core.domain.view import Draft
from trueup.core.objects.stamping import stamp
from trueup.core.runtime.gauges import Collector
from trueup_schemas.bootimages import BootImageResult, BootImageSummary
from trueup_schemas.clusters import ClusterLink
from trueup_schemas.configs import MachineConfig
from trueup_schemas.core import Event
from trueup_schemas.names import MIRRORED_FROM
from trueup_schemas.pools import MachineConfigPool

CRD = Container("crd", serves_status=True)
CONFIGS = Collection.of(MachineConfig)
STOCK = f"ami-{OLD}-x86_64"


class Pair:
    """A store and a cluster."""

    def __init__(self, *objects):
        self.store = Draft(records=[stamp(None, each, NOW) for each in builtin.RESOURCES])
        self.seen = {each: {} for each in sources.followed(self.store, observe=False).values()}
        self._versions = itertools.count(1)
        self.apply(*objects)
        self.settle()

    def apply(self, *objects):
        found = None
        for each in objects:
            manifest = each if isinstance(each, dict) else each.manifest()
            version, name = next(self._versions), manifest["metadata"]["name"]
            manifest["metadata"] |= {"uid": name, "generation": version}
            manifest["metadata"]["resourceVersion"] = str(version)
            collection = next(each for each in self.seen if each.kind == manifest["kind"])
            found = ClusterObject(collection, CRD, manifest)
            self.seen[collection][found.key] = found
        return found

    def due(self):
        collections = link.mirrored(self.store, self.seen, observe=False)
        return mirroring.due(self.store, self.seen, collections, observe=False)

    def settle(self):
        for found in self.due():
            self.carry_out(mirroring.store(self.store, found, "https://a", NOW, observe=False))
        for key in self.seen[sources.SETS[0]]:
            self.carry_out(reconcile.update_image(self.store, key, NOW))
        self.carry_out(reconcile.summarise(self.store, BootImageSummary.NAME, NOW))

    def carry_out(self, steps):
        for record in [step.record for step in steps if isinstance(step, Put)]:
            self.store.put(stamp(self.store.get(type(record), record.key), record, NOW))

    def patches(self):
        return [operations for _, operations in patches.due(self.store, self.seen, NOW)]

    def reasons(self):
        return [event.reason for event in self.store.all(Event).values()]


def behind(value):
    """A cluster with a set whose image was stock in an earlier stream."""
    pair = Pair(published(stream(OLD)))
    pair.apply(published(stream(NEW)), machine_set("a", value))
    pair.settle()
    return pair


def test_the_shipped_definitions_are_those_of_the_schemas():
    assert (DEPLOY / "crds.yaml").read_text() == shipped.text(), "run `make schemas`"


def test_the_role_for_observing_can_only_read_and_reads_no_secret():
    (role,) = documents(DEPLOY / "observe-rbac.yaml")
    assert {verb for rule in role["rules"] for verb in rule["verbs"]} == {"list", "watch"}
    assert not any("secrets" in rule["resources"] for rule in role["rules"])


@pytest.mark.parametrize("unknown", [None, Fault("Forbidden", ""), Fault(NOT_INSTALLED, "")])
def test_a_collection_that_cannot_be_read_is_not_taken_to_be_empty(unknown):
    pair = Pair(machine_config("a"))
    pair.seen[CONFIGS] = unknown
    assert pair.due() == []
    pair.seen[CONFIGS] = {}
    assert [absent.stored.key for absent in pair.due()] == ["a"]


@pytest.mark.parametrize("container", [None, Container("made again")])
def test_an_object_that_went_with_its_definition_is_not_removed(container):
    pair = Pair(machine_config("a"))
    pair.seen[CONFIGS] = {}
    (absent,) = pair.due()
    assert mirroring.remove(pair.store, absent, CRD).key == "a"
    with pytest.raises(Refused, match="went with its CRD"):
        mirroring.remove(pair.store, absent, container)


@pytest.mark.parametrize("collection", [Collection.of(MachineConfigPool), *sources.MCO])
def test_no_config_is_mirrored_while_what_might_hold_it_back_cannot_be_read(collection):
    pair = Pair()
    pair.apply(machine_config("a"))
    assert len(pair.due()) == 1
    pair.seen[collection] = Fault("Forbidden", "")
    assert pair.due() == []


def test_nothing_is_mirrored_or_written_beside_the_machine_config_operator():
    pair = Pair()
    deployment = {"kind": "Deployment", "metadata": {"name": "machine-config-operator"}}
    pair.apply(machine_set("a", aws(STOCK)), deployment | {"spec": {"replicas": 1}})
    assert (pair.due(), link.may_manage(pair.seen)) == ([], False)
    pair.apply(deployment | {"spec": {"replicas": 0}})
    assert (len(pair.due()), link.may_manage(pair.seen)) == (1, True)


def test_an_observed_clusters_manifests_do_not_reach_real_hosts():
    pair, sandbox = Pair(), report("host")
    pair.store.put(sandbox)
    assert CONFIGS in link.mirrored(pair.store, pair.seen, observe=True)
    pair.store.put(replace(sandbox, facts=replace(sandbox.facts, host="systemd")))
    assert CONFIGS not in link.mirrored(pair.store, pair.seen, observe=True)
    assert [f.reason for f in link.faults(pair.store, pair.seen, observe=True)] == ["FleetHasHosts"]


def test_a_pause_is_stored_before_the_configs_and_an_unpause_after_them():
    pair = Pair(machine_config("abandoned"))
    pair.seen[CONFIGS] = {}
    pair.apply(pool("worker"), machine_config("new"), policy(), pool("master", paused=True))
    order = [getattr(change, "stored", change).key for change in pair.due()]
    assert order == ["master", "careful", "new", "abandoned", "worker"]


def test_a_change_of_status_is_not_mirrored():
    pair = Pair(pool())
    (found,) = pair.seen[Collection.of(MachineConfigPool)].values()
    manifest = found.manifest | {"status": {"machineCount": 1}}
    manifest["metadata"] = found.metadata | {"resourceVersion": "99"}
    assert mirroring.is_current(pair.store, ClusterObject(found.collection, CRD, manifest))


@pytest.mark.parametrize(
    ("value", "path", "image"),
    [
        (aws(STOCK, unknown={"a": None}), "ami/id", f"ami-{NEW}-x86_64"),
        (
            gcp("projects/stock/global/images/old"),
            "disks/1/image",
            f"projects/stock/global/images/os-{NEW}-x86_64",
        ),
    ],
)
def test_a_patch_names_only_the_image(value, path, image):
    path = f"/spec/template/spec/providerSpec/value/{path}"
    assert behind(value).patches() == [[{"op": "replace", "path": path, "value": image}]]


def test_an_update_is_reported_only_once_the_cluster_has_it():
    pair = behind(aws(STOCK))
    pair.settle()
    (result,) = pair.store.all(BootImageResult).values()
    assert (result.verdict.state, pair.reasons()) == ("Updating", [])
    pair.apply(machine_set("a", aws(result.target)))
    pair.settle()
    (result,) = pair.store.all(BootImageResult).values()
    assert (result.verdict.state, pair.reasons()) == ("Current", ["BootImageUpdated"])


def test_patching_stops_when_another_writer_keeps_undoing_it():
    pair, made = behind(aws(STOCK)), 0
    while pair.patches() and made < 10:
        made += 1
        for image in (f"ami-{NEW}-x86_64", STOCK):
            pair.apply(machine_set("a", aws(image)))
            pair.settle()
    (result,) = pair.store.all(BootImageResult).values()
    assert (made, result.verdict.reason) == (3, "Contested")


def test_no_set_is_patched_while_the_clusters_settings_are_not_in_force():
    pair = behind(aws(STOCK))
    assert pair.patches()
    pair.apply({"kind": "MachineConfiguration", "metadata": {"name": "cluster"}})
    assert not pair.patches()


@pytest.mark.parametrize(
    ("was", "image", "warned"),
    [
        ("ami-mine", f"ami-{NEW}-x86_64", True),
        ("ami-mine", "ami-mine-2", False),
        (STOCK, f"ami-{NEW}-x86_64", False),
    ],
)
def test_only_a_stock_image_in_place_of_a_custom_one_is_warned_of(was, image, warned):
    pair = behind(aws(was))
    pair.apply(machine_set("a", aws(image)))
    pair.settle()
    assert ("CustomBootImageReplaced" in pair.reasons()) == warned


def test_pools_report_before_configs_and_an_edit_that_is_not_decided_reports_nothing():
    pair = Pair(machine_config("a"), pool())

    def shown(refusals):
        statuses = reports.statuses(pair.store, pair.seen, refusals, NOW)
        return [(found.name, status["conditions"][0]["reason"]) for found, status in statuses]

    assert shown({}) == [("worker", "InForce"), ("a", "InForce")]
    edited = pair.apply(machine_config("a", {"relative": ""}))
    assert shown({}) == [("worker", "InForce")]
    assert shown({edited.digest: "why"}) == [("worker", "InForce"), ("a", "Refused")]


def test_a_fault_is_a_condition_a_gauge_and_one_event_but_a_kind_never_used_is_not():
    pair = Pair(machine_config("a"))

    def degraded(collection):
        pair.seen[collection] = Fault(NOT_INSTALLED, f"no {collection}")
        faults = [*link.faults(pair.store, pair.seen, observe=False)]
        pair.carry_out(link.report(pair.store, pair.seen, faults, NOW, observe=False))
        (condition,) = pair.store.get(ClusterLink, ClusterLink.NAME).conditions
        (gauge,) = Collector(GAUGES.gauges, pair.store).collect()
        return condition.status, condition.message, gauge.samples[0].value, pair.reasons()

    assert degraded(sources.MACHINES) == ("False", "no machines", 0, [])
    message = "no machineconfigs, so trueup keeps its copy of a"
    assert degraded(CONFIGS) == ("True", message, 1, ["ClusterDegraded"])


def test_a_user_may_only_release_a_mirrored_object_and_may_not_mark_one():
    copy = Pair(machine_config("a")).store.get(MachineConfig, "a")
    released = with_metadata(copy, annotations={})
    assert mirrors.refusal(copy, released) is None
    for edited in (None, with_metadata(copy, labels={}), with_metadata(released, labels={})):
        assert "https://a" in str(mirrors.refusal(copy, edited))
    assert MIRRORED_FROM in str(mirrors.refusal(released, copy))


@pytest.mark.parametrize(
    ("own", "theirs"),
    [
        (machine_config("a", {"/etc/a": "mine"}), machine_config("a", {"/etc/a": "theirs"})),
        (machine_config("a", role="infra"), machine_config("a")),
        (pool(paused=True), pool()),
        (machine_set("a", aws(STOCK)), machine_set("a", aws(STOCK))),
    ],
)
def test_a_users_own_object_is_not_overwritten(own, theirs):
    pair = Pair()
    pair.carry_out([Put(own)])
    pair.apply(theirs)
    with pytest.raises(Refused, match="trueup has its own"):
        pair.settle()


@pytest.mark.parametrize("own", [machine_config("a", {"/etc/a": "1"}), pool(paused=True)])
def test_an_own_object_is_taken_over_once_the_cluster_has_the_same(own):
    pair = Pair()
    pair.carry_out([Put(own)])
    found = pair.apply(with_metadata(own, labels=own.metadata.labels | {"app": "gitops"}))
    pair.settle()
    assert mirroring.is_current(pair.store, found)


def test_no_config_is_accepted_while_a_pools_status_cannot_be_worked_out():
    pair = Pair(machine_config("a"), pool("worker"), pool("master"))

    def shown():
        return [found.name for found, _ in reports.statuses(pair.store, pair.seen, {}, NOW)]

    assert shown() == ["worker", "master", "a"]
    pair.apply(pool("worker", paused=True))
    assert shown() == ["master"]
    pair.seen[Collection.of(MachineConfigPool)] = Fault("WatchExpired", "")
    assert shown() == []


async def test_no_config_is_accepted_after_a_pools_status_could_not_be_written():
    pair = Pair(machine_config("a"), pool("worker"), pool("master"))
    patch = AsyncMock(side_effect=Fault("RequestFailed", "etcdserver: request timed out"))
    runtime = SimpleNamespace(cache=pair.store, sync=AsyncMock(), now=lambda: NOW)
    await Outbound(Session(SimpleNamespace(patch=patch), False, pair.seen), runtime).write()
    assert [call.args[0].name for call in patch.call_args_list] == ["worker", "master"]
