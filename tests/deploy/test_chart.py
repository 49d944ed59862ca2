"""The Helm chart in a real kube-apiserver, with its pods run as processes."""

import base64
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
import yaml

from builders import machine_config
from rigs.pods import Pods
from rigs.programs import CHECKOUT, require
from rigs.waiting import eventually
from trueup.cli import wiring
from trueup.cli.local_fleet.nats_process import reserved_port

pytestmark = pytest.mark.slow

CHART = CHECKOUT / "deploy/chart"
TRUEUP = Path(sys.executable).with_name("trueup")
NAMESPACE = "fleet"


def render(values, program="helm"):
    command = [require(program), "template", "123", CHART, "--values=-"]
    given = json.dumps({"image": "trueup"} | values)
    return subprocess.run(command, input=given, capture_output=True, text=True)


@pytest.mark.parametrize("program", ["helm", "helm3"])
def test_values_stay_text_and_every_service_has_two_copies(program):
    text = 'a: "b"\n- {{ .c }} $(HOME) #d'
    values = {"image": text, "env": {"NO": text}, "service": {"annotations": {"on": text}}}

    done = render(values | {"users": {"true": "viewer"}, "cluster": {"mode": "manage"}}, program)

    objects = list(filter(None, yaml.safe_load_all(done.stdout)))
    specs = [it["spec"] for it in objects if it["kind"] == "Deployment"]
    containers = [spec["template"]["spec"]["containers"][0] for spec in specs]
    assert {it["name"] for it in containers} == set(wiring.names()) - {"machines"}, done.stderr
    assert {spec["replicas"] for spec in specs} == {2}
    assert {it["image"] for it in containers} == {text}
    assert containers[0]["env"][-1] == {"name": "NO", "value": text.replace("$", "$$")}
    assert {"on": text} in [it["metadata"].get("annotations") for it in objects]


def test_only_the_api_gets_more_than_its_own_keys():
    objects = filter(None, yaml.safe_load_all(render({"tlsSecret": "public"}).stdout))
    pods = [it["spec"]["template"]["spec"] for it in objects if it["kind"] == "Deployment"]
    mounted = {
        pod["containers"][0]["name"]: [it["secret"] for it in pod["volumes"] if "secret" in it]
        for pod in pods
    }

    assert [it["secretName"] for it in mounted.pop("api")] == ["123-trueup-keys", "public"]
    assert "--tls-cert=/mnt/tls/tls.crt" in pods[0]["containers"][0]["command"]
    assert len(mounted) > 5
    for name, [secret] in mounted.items():
        assert secret["items"] == [{"key": f"services_{name}_keys.json", "path": "keys.json"}]


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"image": ""}, "set `image`"),
        ({"host": "https://fleet.example.com"}, "host"),
        ({"cluster": {"mod": "observe"}}, "mod"),
        ({"cluster": {"mode": "observe", "drain": True}}, "cannot go with"),
    ],
)
def test_a_bad_value_is_refused_by_name(values, complaint):
    done = render(values)

    assert done.returncode != 0
    assert complaint in done.stderr


class Release:
    def __init__(self, kubernetes, folder, ports):
        self.kubernetes, self.folder = kubernetes, folder
        self.values = {"image": "trueup", "host": "127.0.0.1", "service": ports}

    def pods(self):
        return Pods(self.kubernetes, NAMESPACE, self.folder)

    def helm(self, verb, cluster=None, beside=None, **values):
        """Run Helm, and the Jobs that it waits for, `beside` other pods. Return its warnings."""
        values |= {"cluster": {"server": self.kubernetes.url, **(cluster or {})}}
        (self.folder / "values.json").write_text(json.dumps(self.values | values))
        chart = [] if verb == "uninstall" else [CHART, "--values", self.folder / "values.json"]
        command = [require("helm"), verb, "trueup", *chart, "--namespace", NAMESPACE]
        env = {"HOME": str(self.folder), "KUBECONFIG": str(self.kubernetes.kubeconfig())}
        log = self.folder / "helm.log"
        with self.pods() as pods, log.open("w") as out:
            helm = pods.enter_context(subprocess.Popen(command, env=env, stdout=out, stderr=out))
            pods.callback(helm.kill)
            eventually(lambda: (beside or pods).run_jobs() or helm.poll() is not None, timeout=200)
        assert helm.returncode == 0, log.read_text()
        return log.read_text()

    def secret(self):
        path = f"/api/v1/namespaces/{NAMESPACE}/secrets/trueup-keys"
        data = self.kubernetes.request("GET", path)["data"]
        return {key: base64.b64decode(value) for key, value in data.items()}

    def trueup(self, *words, stdin=None):
        env = os.environ | {"KUBECONFIG": str(self.folder / "kubeconfig")}
        done = subprocess.run(
            [TRUEUP, *words], env=env, input=stdin, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def may(self, account, verb, resource, namespace="", group=""):
        asked = {"verb": verb, "resource": resource, "namespace": namespace, "group": group}
        user = f"system:serviceaccount:{NAMESPACE}:{account}"
        review = {"spec": {"user": user, "resourceAttributes": asked}}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return self.kubernetes.request("POST", path, review)["status"]["allowed"]


@pytest.fixture
def release(kubernetes, tmp_path):
    metadata = {"name": NAMESPACE, "labels": {"pod-security.kubernetes.io/warn": "restricted"}}
    kubernetes.request("POST", "/api/v1/namespaces", {"metadata": metadata})
    authority = {"ca.crt": kubernetes.authority.read_text()}
    published = {"metadata": {"name": "kube-root-ca.crt"}, "data": authority}
    kubernetes.request("POST", f"/api/v1/namespaces/{NAMESPACE}/configmaps", published)
    with reserved_port() as api, reserved_port() as nats:
        yield Release(kubernetes, tmp_path, {"apiPort": api, "natsPort": nats})


def start_only(pods, *names):
    pods.start_ready(pods.workloads("statefulsets"))
    wanted = [f"trueup-{name}" for name in names]
    chosen = [it for it in pods.workloads("deployments") if it["metadata"]["name"] in wanted]
    assert len(chosen) == len(names)
    pods.start_ready(chosen, copies=1)


def test_the_chart_runs_a_fleet_whose_keys_and_data_outlive_it(kubernetes, release, tmp_path):
    warnings = [line for line in release.helm("install").splitlines() if "PodSecurity" in line]
    assert ['container \\"builder\\"' in line for line in warnings] == [True], warnings
    first = release.secret()
    (tmp_path / "kubeconfig").write_bytes(first["kubeconfigs_admin"])
    with release.pods() as pods:
        pods.start_ready(pods.workloads("statefulsets"))
        pods.start_ready(pods.workloads("deployments"))
        config = machine_config("50-motd", {"/etc/motd": "from Helm"}).manifest()
        release.trueup("apply", "-f", "-", stdin=json.dumps(config))
        (tmp_path / "token").write_text(release.trueup("token", "create", "--role=worker"))
        node = ("--host=sandbox", f"--state={tmp_path}/node")
        release.trueup("join", *node, "--name=worker-0", f"--token-file={tmp_path}/token")
        agent = pods.enter_context(subprocess.Popen([TRUEUP, "agent", *node]))
        pods.callback(agent.terminate)
        eventually(
            lambda: "from Helm" in [it.read_text() for it in tmp_path.glob("node/**/etc/motd")],
            timeout=200,
        )
        release.trueup("backup", f"{tmp_path}/backup.tar.gz")
    with tarfile.open(tmp_path / "backup.tar.gz") as backup:
        assert {"state/trust/ca.key", "state/trust/users/admin"} <= set(backup.getnames())

    users = {"viewer": None, "ann_b": "viewer"}
    release.helm("upgrade", {"mode": "observe"}, users=users, keys={"generation": 2})
    rotated = release.secret()
    assert rotated["trust_ca.key"] != first["trust_ca.key"]
    assert {key for key in release.secret() if "users" in key} == {
        "trust_users_admin",
        "trust_users_ann_b",
    }
    machine_sets = {"resource": "machinesets", "group": "machine.openshift.io"}
    eventually(lambda: release.may("trueup-cluster", "watch", **machine_sets))
    assert not release.may("trueup-cluster", "patch", **machine_sets)

    release.helm("uninstall")
    kubernetes.kubectl("apply", "-f", CHECKOUT / "deploy/cluster/crds.yaml")
    kubernetes.kubectl("wait", "crd", "--all", "--for=condition=Established", "--timeout=100s")
    kubernetes.kubectl("apply", "-f", CHECKOUT / "deploy/cluster/defaults.yaml")
    release.helm("install", {"mode": "manage", "drain": True})
    for key in ("trust_ca.key", "trust_accounts.json", "kubeconfigs_admin"):
        assert release.secret()[key] == rotated[key]
    eventually(lambda: release.may("trueup-cluster", "list", "secrets", "openshift-config"))
    assert not release.may("trueup-cluster", "list", "secrets", NAMESPACE)
    assert not release.may("trueup-keys", "create", "secrets", NAMESPACE)

    kubernetes.add_node("worker-0", {"rack": "seven"})
    (tmp_path / "config.json").write_text(json.dumps(machine_config("60-mirrored").manifest()))
    kubernetes.kubectl("apply", "-f", tmp_path / "config.json")
    with release.pods() as pods:
        start_only(pods, "api", "cluster", "drain")
        eventually(lambda: "60-mirrored" in release.trueup("get", "mc"), timeout=100)
        assert "50-motd" in release.trueup("get", "mc")
        eventually(lambda: "seven" in release.trueup("get", "node/worker-0", "-ojson"))
        assert json.loads(release.secret()["trust_accounts.json"])["retiring"]
        release.helm("upgrade", beside=pods, keys={"generation": 2, "oldest": 2, "force": True})
        assert not json.loads(release.secret()["trust_accounts.json"])["retiring"]
