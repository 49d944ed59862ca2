"""The cluster service between a real kube-apiserver and a real fleet, with the shipped roles."""

import contextlib
import json
import signal

import anyio
import pytest

from builders import (
    kubelet_config,
    machine_config,
    mirror_set,
    pool,
    rollout_policy,
    runtime_config,
)
from rigs.clusters import MACHINE_API, Cluster, path
from rigs.fleet import Fleet
from rigs.machinesets import NAMESPACE, NEW, OLD, aws, gcp, machine_set, published, stream
from rigs.waiting import LIMIT, eventually
from trueup.cli.local_fleet.nats_process import reserved_port
from trueup.cluster import inbound
from trueup.cluster.client import Client
from trueup.cluster.following import Session, follow
from trueup.cluster.rules import sources
from trueup.cluster.rules.copies import CONTROL_PLANE_TEMPLATE
from trueup.cluster.rules.objects import Fault
from trueup.core.runtime.wakeup import Dirty
from trueup_schemas.core import Secret
from trueup_schemas.machines import MachineSet
from trueup_schemas.names import MCO_NAMESPACE, MIRRORED_FROM
from trueup_schemas.os_streams import OSStream, OSStreamSpec
from trueup_schemas.resource import ObjectMeta
from trueup_schemas.settings import MachineConfiguration

pytestmark = pytest.mark.slow

SETTINGS = MachineConfiguration(metadata=ObjectMeta(name="cluster"))
WORKER = pool()
STOCK, NEWEST = f"ami-{OLD}-x86_64", f"ami-{NEW}-x86_64"
CUSTOM = "ami-0123456789abcdef0"


@pytest.fixture(scope="module")
def cluster(kubernetes, shared_dir):
    return Cluster(kubernetes, shared_dir / "crds")


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, jaeger):
    folder = tmp_path_factory.mktemp("fleet")
    with Fleet(folder, env=jaeger.environment) as fleet, fleet.http() as fleet.api:
        yield fleet


@contextlib.contextmanager
def service(fleet, cluster, mode, copies=1):
    cluster.grant(mode)
    flags = ["--cluster-kubeconfig", cluster.kubernetes.kubeconfig("trueup")]
    flags += ["--observe"] * (mode == "observe")
    command = (*fleet.program, "run", "cluster", "--state", fleet.state, *flags)
    parts = [fleet.add(f"cluster-{copy}", *command) for copy in range(copies)]
    try:
        for part in parts:
            part.wait_for("ready")
        observed = mode == "observe"
        eventually(lambda: origin(fleet, SETTINGS).get("observed", False) == observed)
        link(fleet, "Observing" if observed else "Managing")
        yield parts
    finally:
        for part in parts:
            part.stop()
    assert "Traceback" not in fleet.logs()


def stored(fleet, what):
    """The object in trueup's own API, or None."""
    response = fleet.api.get(path(what))
    return response.json() if response.is_success else None


def origin(fleet, what):
    annotations = (stored(fleet, what) or {"metadata": {}})["metadata"].get("annotations", {})
    assert MIRRORED_FROM in annotations
    return json.loads(annotations[MIRRORED_FROM])


def link(fleet, reason):
    """Wait until the condition ClusterDegraded has this reason, and return its message."""

    def probe():
        conditions = stored(fleet, SETTINGS)["status"]["conditions"]
        found = [each for each in conditions if each["type"] == "ClusterDegraded"]
        assert [each["reason"] for each in found] == [reason], found
        return found[0]

    return eventually(probe).get("message", "")


def verdict(fleet, name, state):
    def probe():
        entries = stored(fleet, SETTINGS)["status"].get("bootImages", ())
        found = [each for each in entries if each["machineSet"] == f"{NAMESPACE}/{name}"]
        assert [each["state"] for each in found] == [state], entries
        return found[0]

    return eventually(probe)


def publish(fleet, cluster, day):
    config_map = published(stream(day))
    cluster.apply(config_map)
    eventually(lambda: (stored(fleet, config_map) or {}).get("data") == config_map.data)
    fleet.wait("machineconfiguration/cluster", "BootImageUpdateProgressing=False")


def provider(manifest):
    return manifest["spec"].get("template", manifest)["spec"]["providerSpec"]["value"]


def race_of(fleet, machine):
    def probe():
        races = fleet.api.get("/trueup/v1/races").json()["items"]
        return [
            race for race in races if race["stale"]["key"].endswith(machine["metadata"]["name"])
        ]

    (race,) = eventually(probe)
    return race


def files(fleet, name):
    return [fleet.read(node, name) for node in fleet.workers]


def is_updated(cluster):
    return cluster.condition(WORKER, "Updated")["status"] == "True"


async def test_a_stale_copy_undoes_nothing_in_the_store_or_in_the_cluster(cluster, world):
    sets, first = sources.SETS[0], machine_set("stale", aws(STOCK), 1)
    client = Client(cluster.kubernetes.kubeconfig())

    async def copy():
        """A copy of the service that has seen the cluster as it is now, and sees no more."""
        found, _ = await client.read(sets, await client.container(sets))
        return Session(client, True, {sets: {each.key: each for each in found}})

    async def replicas_after(*copies):
        for session in copies:
            await inbound.mirror(session, world.hand)
        return [each.spec.replicas for each in world.all(MachineSet).values()]

    async with contextlib.aclosing(client):
        before_creation = await copy()
        cluster.apply(first)
        before_scaling = await copy()
        cluster.patch(first, {"spec": {"replicas": 2}})
        newest = await copy()
        assert await replicas_after(newest, before_scaling, before_creation) == [2]

        operation = {"op": "replace", "path": "/spec/replicas", "value": 3}
        with pytest.raises(Fault, match="the object has been modified"):
            await client.patch(before_scaling.seen[sets][first.key], [operation], "test")

        cluster.delete(first)
        assert await replicas_after(await copy(), newest, before_scaling) == []


async def test_an_expired_watch_is_reported_deletes_nothing_and_is_listed_again(cluster, world):
    class Late(Client):
        """Its first watch asks for a version that is older than the CRD."""

        expired = "1"

        def watch(self, collection, container, version):
            version, self.expired = self.expired or version, ""
            return super().watch(collection, container, version)

    sets, changed = sources.SETS[0], Dirty()
    kept, added = (machine_set(name, aws(STOCK)) for name in ("kept", "added"))
    session = Session(Late(cluster.kubernetes.kubeconfig()), True, waiting=[changed])

    async def stored_once(holds):
        with anyio.fail_after(LIMIT):
            while not holds(session.seen.get(sets)):
                await changed.take()
        await inbound.mirror(session, world.hand)
        return set(world.all(MachineSet))

    cluster.apply(kept)
    async with contextlib.aclosing(session.client), anyio.create_task_group() as tasks:
        (found,), _ = await session.client.read(sets, await session.client.container(sets))
        session.seen[sets] = {found.key: found}
        assert await stored_once(bool) == {kept.key}
        tasks.start_soon(follow, session, world.hand, "", sets)
        expired = await stored_once(lambda seen: getattr(seen, "reason", "") == "WatchExpired")
        assert expired == {kept.key}
        cluster.apply(added)
        again = await stored_once(lambda seen: isinstance(seen, dict) and added.key in seen)
        assert again == {kept.key, added.key}
        tasks.cancel_scope.cancel()
    cluster.delete(kept, added)


def check_the_other_kinds(fleet, cluster):
    """Nothing is built, as the login is missing."""
    login = Secret(metadata=ObjectMeta(name="push", namespace=MCO_NAMESPACE))
    kubelet = kubelet_config("pods", {"maxPods": 50}, pool="master")
    with reserved_port() as port:
        image = {
            "apiVersion": kubelet["apiVersion"],
            "kind": "MachineOSConfig",
            "metadata": {"name": "master"},
            "spec": {
                "machineConfigPool": {"name": "master"},
                "imageBuilder": {"imageBuilderType": "Job"},
                "renderedImagePushSpec": f"127.0.0.1:{port}/os/master:latest",
                "renderedImagePushSecret": {"name": "push"},
            },
        }
        others = (
            runtime_config("logs", pool="master", logLevel="debug"),
            rollout_policy("careful", pool="master"),
            mirror_set("mirrors", "a.example/b", ["c.example/d"]),
            OSStream(
                metadata=ObjectMeta(name="unused"),
                spec=OSStreamSpec(os_image=f"a.example/os@sha256:{'a' * 64}"),
            ).manifest(),
        )
        cluster.apply(login, kubelet, image, *others)
        for each in (kubelet, image, *others):
            eventually(lambda each=each: cluster.condition(each, "Accepted")["status"] == "True")
        eventually(lambda: cluster.condition(kubelet, "Success")["status"] == "True")
        eventually(lambda: "holds no registry login" in json.dumps(cluster.get(image)["status"]))
        link(fleet, "Managing")
        cluster.delete(kubelet, image, *others)
        eventually(lambda: not any(stored(fleet, e) for e in (login, kubelet, image, *others)))


class TestObserving:
    @pytest.fixture(scope="class", autouse=True)
    @staticmethod
    def observing(fleet, cluster):
        with service(fleet, cluster, "observe"):
            publish(fleet, cluster, OLD)
            publish(fleet, cluster, NEW)
            yield

    def test_a_race_between_other_writers_and_a_lost_custom_image_are_reported(
        self, fleet, cluster
    ):
        raced = machine_set("raced", aws(CUSTOM), 1)
        cluster.apply(raced)
        (machine,) = cluster.make_machines(raced)
        value = {"providerSpec": {"value": {"ami": {"id": NEWEST}}}}
        cluster.patch(raced, {"spec": {"template": {"spec": value}}}, "machine-config-controller")

        race = race_of(fleet, machine)
        writers = race["stale"]["writer"], race["rival"]["writer"]
        assert writers == (MACHINE_API, "machine-config-controller")
        events = fleet.kubectl("get", "events", "-n", NAMESPACE).stdout
        assert f"the stock image {NEWEST} has replaced {CUSTOM}" in events
        timeline = fleet.trueup("timeline", "-n", NAMESPACE, "machineset/raced").stdout
        assert all(writer in timeline for writer in ("installer", *writers))
        cluster.delete(raced, machine)

    def test_it_plans_against_the_clusters_manifests_and_writes_nothing(
        self, fleet, cluster, tmp_path
    ):
        behind, config = machine_set("behind", aws(STOCK)), machine_config("50-a", {"/etc/a": "1"})
        versions = [cluster.apply(each)["metadata"]["resourceVersion"] for each in (config, behind)]
        assert verdict(fleet, "behind", "Skipped")["reason"] == "Observed"
        eventually(lambda: stored(fleet, config))
        edited = tmp_path / "edited.json"
        edited.write_text(json.dumps(machine_config("50-a", {"/etc/a": "2"}).manifest()))
        plan = fleet.trueup("plan", "-f", edited).stdout
        assert all(words in plan for words in ("/etc/a", "-1", "+2")), plan

        # A write that the role refused would show here.
        link(fleet, "Observing")
        assert [cluster.get(e)["metadata"]["resourceVersion"] for e in (config, behind)] == versions
        cluster.delete(behind, config)
        eventually(lambda: not stored(fleet, config) and not stored(fleet, behind))


class TestManagingWithUpstreamsDefinitions:
    @pytest.fixture(scope="class", autouse=True)
    @staticmethod
    def copies(fleet, cluster):
        with service(fleet, cluster, "manage", copies=2) as parts:
            yield parts

    @pytest.mark.parametrize("first", ["machine", "patch"])
    def test_a_custom_image_is_kept_and_the_race_over_a_stock_one_is_traced(
        self, fleet, cluster, jaeger, first
    ):
        publish(fleet, cluster, OLD)
        if first == "patch":
            publish(fleet, cluster, NEW)
        unknown = {"metadata": {"creationTimestamp": None}, "spot": {}}
        stock = machine_set(f"stock-{first}", aws(STOCK, **unknown), 1)
        customs = [
            machine_set(f"aws-{first}", aws(CUSTOM), 1),
            machine_set(f"gcp-{first}", gcp("projects/mine/global/images/golden"), 1),
        ]
        before = [cluster.apply(each) for each in (*customs, stock)]
        if first == "machine":
            (machine,) = cluster.make_machines(stock)
            cluster.apply(published(stream(NEW)))
        eventually(lambda: provider(cluster.get(stock))["ami"]["id"] == NEWEST)
        if first == "patch":
            (machine,) = cluster.make_machines(stock)

        assert provider(machine)["ami"]["id"] == (STOCK if first == "machine" else NEWEST)
        provider(before[-1])["ami"]["id"] = NEWEST
        assert cluster.get(stock)["spec"] == before[-1]["spec"]
        assert cluster.get(stock)["metadata"]["generation"] == 2
        eventually(lambda: cluster.events(stock).get("BootImageUpdated"))
        for custom, was in zip(customs, before, strict=False):
            assert verdict(fleet, custom.metadata.name, "Skipped")["reason"] == "CustomImage"
            eventually(lambda custom=custom: "BootImageSkipped" in cluster.events(custom))
            assert cluster.get(custom) == was

        race = race_of(fleet, machine)
        sides = {
            "stale": (MACHINE_API, "trueup-bootimage"),
            "rival": ("trueup-bootimage", MACHINE_API),
        }
        for side, (writer, other) in sides.items():
            assert race[side]["writer"] == writer

            def traced(write=race[side], other=other):
                spans = jaeger.spans(write["traceID"])
                found = [s for s in spans.values() if s["tags"].get("trueup.race") == race["id"]]
                assert [span["operationName"] for span in found] == [f"race with {other}"]
                return spans.get(write["spanID"])

            assert eventually(traced)["operationName"].endswith(f"by {writer}")
        names = [each["metadata"]["name"] for each in fleet.get("machines", "-A")["items"]]
        assert (names, list(fleet.boot_ids())) == ([machine["metadata"]["name"]], fleet.workers)
        cluster.delete(stock, *customs, machine)
        eventually(lambda: not stored(fleet, machine))

    def test_the_control_plane_is_patched_only_by_opt_in(self, fleet, cluster):
        publish(fleet, cluster, OLD)
        publish(fleet, cluster, NEW)
        prefix = "machine.openshift.io/cluster-api-"
        labels = {f"{prefix}{key}": "master" for key in ("machine-role", "machine-type", "cluster")}
        template = {"metadata": {"labels": labels}, "spec": {"providerSpec": {"value": aws(STOCK)}}}
        control_plane = {
            "apiVersion": "machine.openshift.io/v1",
            "kind": "ControlPlaneMachineSet",
            "metadata": {"name": "cluster", "namespace": NAMESPACE},
            "spec": {
                "selector": {"matchLabels": labels},
                "template": {
                    "machineType": CONTROL_PLANE_TEMPLATE,
                    CONTROL_PLANE_TEMPLATE: template,
                },
            },
        }
        spec = cluster.apply(control_plane)["spec"]
        verdict(fleet, "control-plane.cluster", "Unmanaged")
        manager = {"resource": "controlplanemachinesets", "apiGroup": "machine.openshift.io"}
        managers = {"machineManagers": [manager | {"selection": {"mode": "All"}}]}
        cluster.patch(SETTINGS, {"spec": {"managedBootImages": managers}})

        assert verdict(fleet, "control-plane.cluster", "Current")["image"] == NEWEST
        spec["template"][CONTROL_PLANE_TEMPLATE]["spec"]["providerSpec"]["value"]["ami"]["id"] = (
            NEWEST
        )
        assert cluster.get(control_plane)["spec"] == spec
        eventually(lambda: "BootImageUpdated" in cluster.events(control_plane))
        cluster.delete(control_plane)

    def test_only_a_secret_that_is_referred_to_is_copied(self, fleet, cluster):
        stub, other = (
            Secret(metadata=ObjectMeta(name=name, namespace=NAMESPACE), data={"userData": data})
            for name, data in (("stub", b'{"ignition": {"version": "2.2.0"}}'), ("other", b"{}"))
        )
        publish(fleet, cluster, OLD)
        publish(fleet, cluster, NEW)
        old = machine_set("old-stub", aws(STOCK, userDataSecret={"name": "stub"}))
        cluster.apply(other, stub, old)
        assert verdict(fleet, "old-stub", "Failed")["reason"] == "StubNotUpgraded"
        assert (bool(stored(fleet, stub)), stored(fleet, other)) == (True, None)
        assert cluster.get(old)["metadata"]["generation"] == 1

        cluster.apply(
            stub.manifest()
            | {"data": {}, "stringData": {"userData": '{"ignition": {"version": "3.2.0"}}'}}
        )
        verdict(fleet, "old-stub", "Current")
        cluster.delete(old)
        eventually(lambda: not stored(fleet, stub))

    def test_the_other_kinds_get_their_status(self, fleet, cluster):
        check_the_other_kinds(fleet, cluster)

    def test_a_config_reaches_the_nodes_although_a_copy_stalls(self, fleet, cluster, copies):
        config = machine_config("50-hello", {"/etc/hello": "1"})
        copies[0].process.send_signal(signal.SIGSTOP)
        try:
            for text in "12":
                cluster.apply(machine_config("50-hello", {"/etc/hello": text}))
                eventually(lambda text=text: files(fleet, "/etc/hello") == [text, text])
            revision = stored(fleet, config)["metadata"]["resourceVersion"]
        finally:
            copies[0].process.send_signal(signal.SIGCONT)
        cluster.wait("mcp/worker", "Updated")
        status = cluster.get(WORKER)["status"]
        assert status["updatedMachineCount"] == 2
        assert "50-hello" in [source["name"] for source in status["configuration"]["source"]]

        for refused in (
            fleet.apply(config, check=False),
            fleet.kubectl("delete", "mc/50-hello", check=False),
        ):
            assert f"is mirrored from the cluster at {cluster.kubernetes.url}" in refused.stderr
        assert stored(fleet, config)["metadata"]["resourceVersion"] == revision
        cluster.delete(config)
        eventually(lambda: files(fleet, "/etc/hello") == [None, None])


class TestManagingWithTheShippedDefinitions:
    @pytest.fixture(scope="class", autouse=True)
    @staticmethod
    def managing(fleet, cluster):
        cluster.install_definitions(upstream=False)
        with service(fleet, cluster, "manage"):
            yield

    @pytest.fixture
    def kept(self, fleet, cluster):
        """A config that is on every node."""
        config = machine_config("40-kept", {"/etc/kept": "yes"})
        cluster.apply(config)
        cluster.wait("mc/40-kept", "Accepted")
        cluster.wait("mcp/worker", "Updated")
        assert files(fleet, "/etc/kept") == ["yes", "yes"]
        return config

    def test_the_other_kinds_get_their_status(self, fleet, cluster):
        check_the_other_kinds(fleet, cluster)

    def test_a_refused_edit_says_why_and_the_last_good_one_stays(self, fleet, cluster, kept):
        cluster.apply(machine_config("40-kept", {"etc/kept": "no"}))
        cluster.wait("mc/40-kept", "Accepted=False")
        message = cluster.condition(kept, "Accepted")["message"]
        assert message.startswith("spec.config.storage.files[0].path: ") and "; " in message
        assert eventually(lambda: cluster.events(kept).get("Refused")) == message
        assert stored(fleet, kept)["spec"] == kept.manifest()["spec"]
        assert message in link(fleet, "Refused")
        assert message in fleet.trueup("status").stderr
        cluster.apply(kept)
        link(fleet, "Managing")
        assert fleet.trueup("status").stderr == ""

    def test_an_own_config_stays_until_the_cluster_has_the_same(self, fleet, cluster):
        own = machine_config("40-own", {"/etc/own": "mine"}, role="unused")
        fleet.apply(own)
        cluster.apply(machine_config("40-own", {"/etc/own": "theirs"}, role="unused"))
        assert "trueup has its own MachineConfig" in link(fleet, "Refused")
        assert stored(fleet, own)["spec"] == own.manifest()["spec"]
        cluster.apply(own)
        eventually(lambda: origin(fleet, own))
        cluster.delete(own)
        eventually(lambda: not stored(fleet, own))

    @pytest.mark.parametrize("fault", ["Unreachable", "Forbidden"])
    def test_losing_the_cluster_in_mid_rollout_removes_nothing(self, fleet, cluster, kept, fault):
        @contextlib.contextmanager
        def revoked():
            cluster.grant(None)
            try:
                yield
            finally:
                cluster.grant("manage")

        # A cordoned node is not updated, which holds the rollout half way.
        first, second = fleet.workers
        cluster.patch(WORKER, {"spec": {"maxUnavailable": 2}})
        fleet.kubectl("cordon", second)
        name = f"/etc/{fault}"
        cluster.apply(machine_config(f"50-{fault.lower()}", {name: "yes"}))
        eventually(lambda: fleet.read(first, name))
        eventually(lambda: not is_updated(cluster))
        assert not fleet.read(second, name)
        with cluster.kubernetes.stopped() if fault == "Unreachable" else revoked():
            fleet.kubectl("uncordon", second)
            link(fleet, fault)
            fleet.wait()
            fleet.kill("cluster-0")
            fleet.parts["cluster-0"].start().wait_for("is not wholly mirrored")
            assert files(fleet, "/etc/kept") + files(fleet, name) == ["yes"] * 4
        link(fleet, "Managing")
        eventually(lambda: is_updated(cluster))
        assert files(fleet, "/etc/kept") + files(fleet, name) == ["yes"] * 4

    def test_a_cluster_with_the_machine_config_operator_is_refused(self, fleet, cluster):
        labels = {"app": "mco"}
        pod = {
            "metadata": {"labels": labels},
            "spec": {"containers": [{"name": "a", "image": "a"}]},
        }
        operator = {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": "machine-config-operator", "namespace": MCO_NAMESPACE},
            "spec": {"selector": {"matchLabels": labels}, "template": pod},
        }
        cluster.apply(operator)
        assert "use --observe" in link(fleet, "MachineConfigOperatorRuns")
        cluster.delete(operator)
        link(fleet, "Managing")

    def test_deleting_a_definition_deletes_no_config(self, fleet, cluster, kept):
        cluster.kubernetes.kubectl("delete", "crd/machineconfigs.machineconfiguration.openshift.io")
        assert "keeps its copy of 40-kept" in link(fleet, "NotInstalled")
        cluster.install_definitions(upstream=False)
        assert "MachineConfig 40-kept is gone from the cluster" in link(fleet, "ObjectKept")
        assert files(fleet, "/etc/kept") == ["yes", "yes"]

        fleet.kubectl(
            "annotate", "mc", "-l", "machineconfiguration.openshift.io/role", f"{MIRRORED_FROM}-"
        )
        link(fleet, "Managing")
        fleet.kubectl("delete", "mc/40-kept")
        eventually(lambda: files(fleet, "/etc/kept") == [None, None])
