"""The alert rules, as Prometheus evaluates them over what the services really expose."""

import json
import re
import subprocess
import urllib.request

import pytest
import yaml
from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

from builders import NOW, machine_config, node, pool, report
from rigs.fleet import Fleet
from rigs.programs import CHECKOUT, require
from rigs.waiting import eventually
from trueup.bootimage import metrics as bootimage
from trueup.cli.local_fleet.nats_process import reserved_port
from trueup.cluster import metrics as cluster
from trueup.core.domain.conditions import Conditions
from trueup.core.domain.view import Draft
from trueup.core.runtime.gauges import Collector
from trueup.machines import metrics as machines
from trueup.rollout import metrics as rollout
from trueup_schemas.assignments import Drift, Failure, FailureReason, Phase, Presence
from trueup_schemas.bootimages import BootImage, BootImageResult, BootImageState
from trueup_schemas.clusters import ClusterLink
from trueup_schemas.drains import DrainResult
from trueup_schemas.machines import MachinePhase, MachineStatus
from trueup_schemas.pools import Configuration, PoolStatus

FOLDER = CHECKOUT / "deploy/prometheus"
RULES = [
    rule
    for group in yaml.safe_load((FOLDER / "alerts.yml").read_text())["groups"]
    for rule in group["rules"]
]
GAUGES = [gauge for part in (rollout, bootimage, machines, cluster) for gauge in part.GAUGES.gauges]


def status(holds, reason=""):
    make = Conditions((), NOW).make
    return PoolStatus(
        name="worker",
        uid="",
        observed_generation=1,
        configuration=Configuration(),
        machine_count=1,
        updated_machine_count=1,
        ready_machine_count=1,
        unavailable_machine_count=0,
        degraded_machine_count=0,
        conditions=tuple(
            make(kind, kind == holds, reason) for kind in ("Updated", "Updating", "Degraded")
        ),
    )


def boot_image(state, **fields):
    verdict = BootImage(machine_set="a/b", state=state, **fields)
    return BootImageResult(name="a/b", uid="", verdict=verdict)


def link(degraded):
    condition = Conditions((), NOW).make("ClusterDegraded", degraded)
    return ClusterLink(name=ClusterLink.NAME, conditions=(condition,))


ONLINE = Presence(name="a", online=True, since=NOW)
OFFLINE = replace(ONLINE, online=False)
HEALTHY = [
    *(pool("worker"), pool("master"), pool("infra"), status("Updated"), link(False)),
    *(node("a", "worker", "infra"), report("a"), ONLINE, boot_image(BootImageState.SKIPPED)),
]
UP, READY = 'up{job="trueup",service="api"}', 'trueup_ready{service="api"}'
FAILURES = 'trueup_failures_total{service="api",task="a"}'
PROCESS = {UP: "1+0", READY: "1+0", FAILURES: "3+0"}

# For each alert, what differs from a healthy fleet: records, or the series of a process.
CAUSES = {
    "TrueupServiceDown": {UP: "0+0"},
    "TrueupServiceNotReady": {READY: "0+0"},
    "TrueupServiceFailing": {FAILURES: "0+1"},
    "TrueupClusterDegraded": [link(True)],
    "TrueupPoolDegraded": [status("Degraded")],
    "TrueupRolloutStalled": [status("Updating")],
    "TrueupPoolLeftPaused": [pool(paused=True), status(None)],
    "TrueupNodeSilent": [OFFLINE],
    "MCDRebootError": [report("a", phase=Phase.REBOOTING), OFFLINE],
    "TrueupRollbackFailed": [
        report("a", failure=Failure(reason=FailureReason.ROLLBACK_FAILED, message=""))
    ],
    "TrueupConfigDrift": [report("a", drift=(Drift(path="/etc/a", difference="missing"),))],
    "MCCDrainError": [DrainResult(name="a", request="1", state="Draining", since=NOW, blocker="b")],
    "MCCPoolAlert": [node("a", "master", "infra")],
    "MCCBootImageUpdateError": [boot_image(BootImageState.FAILED)],
    "TrueupBootImageBehind": [boot_image(BootImageState.SKIPPED, behind="two years")],
    "TrueupMachineFailed": [
        MachineStatus(name="a/m", uid="", phase=MachinePhase.FAILED, last_updated=NOW)
    ],
}


def case(alerts, cause):
    records, process = ([], cause) if isinstance(cause, dict) else (cause, {})
    series = PROCESS | process
    steps = 12 * (25 if "TrueupPoolLeftPaused" in alerts else 2)  # twelve to the hour
    for family in Collector(GAUGES, Draft(records=[*HEALTHY, *records])).collect():
        for sample in family.samples:
            labels = ",".join(f'{key}="{value}"' for key, value in sample.labels.items())
            series[f"{sample.name}{{{labels}}}"] = f"{sample.value:d}+0"
    firing = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": f"{5 * steps}m",
        "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1} for alert in alerts],
    }
    inputs = [{"series": name, "values": f"{values}x{steps}"} for name, values in series.items()]
    return {"interval": "5m", "input_series": inputs, "promql_expr_test": [firing]}


def promtool(*words):
    done = subprocess.run([require("promtool"), *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_each_alert_fires_for_its_own_cause_alone_and_none_for_a_healthy_fleet(tmp_path):
    promtool("check", "config", FOLDER / "prometheus.yml")
    waits = [case([], [status("Updating", reason)]) for reason in ("OutsideWindow", "Soaking")]
    cases = [
        case([], []),
        *waits,
        *(case([rule["alert"]], CAUSES[rule["alert"]]) for rule in RULES),
    ]
    plan = {"rule_files": [str(FOLDER / "alerts.yml")], "evaluation_interval": "5m", "tests": cases}
    (tmp_path / "plan.yml").write_text(json.dumps(plan))
    promtool("test", "rules", tmp_path / "plan.yml")


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with reserved_port() as port:
        flags = ("--health", f"127.0.0.1:{port}")
        with Fleet(tmp_path_factory.mktemp("fleet"), nodes="worker=1", flags=flags) as fleet:
            fleet.metrics_url = f"http://127.0.0.1:{port}/metrics"
            yield fleet


def scrape(fleet):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        fleet.metrics_url
    ) as got:
        return got.read().decode()


@pytest.mark.slow
def test_every_metric_in_an_alert_or_in_the_manual_is_exposed(fleet):
    exposed = set(re.findall(r"^# TYPE (\w+)", scrape(fleet), re.MULTILINE))
    exposed |= {gauge.name for gauge in cluster.GAUGES.gauges}  # This fleet has no cluster.
    names = r"\b(?:trueup|mco|mcc|mcd|mapi|apiserver)_\w+"
    assert set(re.findall(names, " ".join(rule["expr"] for rule in RULES))) <= exposed
    documented = set(re.findall(names, (CHECKOUT / "docs/reference/monitoring.md").read_text()))
    assert {gauge.name for gauge in GAUGES} <= documented <= exposed


@pytest.mark.slow
def test_a_nodes_series_come_with_its_drift_and_go_with_the_node(fleet):
    def values(name):
        (family,) = (f for f in text_string_to_metric_families(scrape(fleet)) if f.name == name)
        return {"/".join(sample.labels.values()): sample.value for sample in family.samples}

    fleet.apply(machine_config("50-a", {"/etc/a": "a"}))
    fleet.wait()
    # The gauges come from rollout's cache, which may be behind the API's.
    eventually(lambda: values("mco_updated_machine_count") == {"worker": 1, "master": 0})
    assert values("mcd_state") == {}
    (fleet.root("worker-0") / "etc/a").write_text("changed")
    eventually(lambda: values("mco_degraded_machine_count")["worker"] == 1)
    assert values("mcd_config_drift") == {"worker-0": 1}
    assert values("mcd_state") == {"worker-0/worker/Drift/Degraded": 1}
    fleet.kubectl("delete", "node/worker-0")
    eventually(lambda: values("mcd_config_drift") == values("mcd_state") == {})
