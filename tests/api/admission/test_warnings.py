"""A write that would have no effect, or not the one that it seems to, passes with a warning."""

import pytest

from builders import kubelet_config, machine_config, mirror_set, node, pool, runtime_config
from trueup.api.rules.admission.checks import admit
from trueup.api.rules.admission.parsing import parse
from trueup.api.rules.plan import forecast
from trueup.core.domain import builtin
from trueup.core.domain.paths import REGISTRIES
from trueup.core.domain.view import Draft
from trueup.render.rules.generated.configs import failure
from trueup.render.rules.generated.kubelet import SETTINGS

PODS = kubelet_config("pods", {"maxPods": 9})
MIRROR = mirror_set("near", "a.example", ["b.example"])


def base(name, text="kind: KubeletConfiguration", path=SETTINGS):
    return machine_config(name, {path: text}).manifest()


def stored(*manifests):
    return Draft(
        records=[*builtin.RESOURCES, *(parse(manifest).resource for manifest in manifests)]
    )


def warnings(manifest, *present):
    parsed = parse(manifest)
    return "\n".join(map(str, (*parsed.warnings, *admit(stored(*present), None, parsed.resource))))


def policy(label):
    spec = {"machineConfigPoolSelector": {"matchLabels": {label: ""}}}
    head = {"apiVersion": "trueup.dev/v1", "kind": "RolloutPolicy", "metadata": {"name": "a"}}
    return head | {"spec": spec}


def test_a_config_is_warned_of_until_a_pool_selects_it():
    config = machine_config("a", role="infra").manifest()
    assert "selected by no pool" in warnings(config)
    assert warnings(config, pool("infra").manifest()) == ""


def test_a_label_is_warned_of_if_the_new_pool_differs_in_what_only_first_boot_sets():
    worker, fips = node("a"), machine_config("fips", role="infra", fips=True)
    view = Draft(records=[*builtin.RESOURCES, pool("infra"), pool("edge"), fips, worker])
    forecast.settle(view, {}, offline=False)

    [warning] = admit(view, worker, node("a", "worker", "infra"))

    assert "would join pool infra" in str(warning)
    assert "(spec.fips)" in str(warning)
    assert admit(view, worker, node("a", "worker", "edge")) == ()


def test_a_selector_that_matches_no_pool_is_warned_of():
    assert "protects nothing" in warnings(policy("worker"))
    assert warnings(policy("pools.operator.machineconfiguration.openshift.io/worker")) == ""
    assert "matches no pool" in warnings(runtime_config("a", pool="tuned", pidsLimit=2048))


def test_a_kubelet_config_that_replaces_the_hosts_file_warns_of_kubeadm():
    assert "on a kubeadm node is the kubelet's kubeconfig" in warnings(PODS)
    assert warnings(PODS, base("01-kubelet")) == ""
    assert warnings(kubelet_config("quiet", {}, logLevel=1)) == ""


@pytest.mark.parametrize(
    ("source", "config", "words"),
    [
        (PODS, base("99-worker-kubelet"), "MachineConfig 99-worker-kubelet overrides"),
        (PODS, base("01-a", "kind: Config"), "01-a is not a KubeletConfiguration"),
        (MIRROR, base("mirrors", "", REGISTRIES), "MachineConfig mirrors overrides"),
        (MIRROR, base("01-a", "blocked = True", REGISTRIES), "01-a is not TOML"),
    ],
)
def test_a_generated_file_that_clashes_with_a_configs_fails_in_either_order(source, config, words):
    assert words in warnings(source, config)
    assert words in warnings(config, source)
    assert words in str(failure(stored(source, config), parse(source).resource))
    assert warnings(machine_config("unrelated").manifest(), source, config) == ""


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("trueup.dev/auto-repair", "True", "is not a known value"),
        ("trueup.dev/autorepair", "true", "did you mean trueup.dev/auto-repair?"),
        ("trueup.dev/repair", "1", "put it on a Node"),
    ],
)
def test_a_mistake_in_an_annotation_that_trueup_acts_on_is_warned_of(key, value, words):
    assert words in warnings(pool("infra", annotations={key: value}).manifest())
    assert warnings(pool("infra", annotations={"trueup.dev/auto-repair": "true"}).manifest()) == ""
