"""`trueup render` and `trueup plan --against`, which need no server."""

import gzip
import itertools
import json
import os
import re
import sys

import pytest
import yaml

from builders import file, kubelet_config, machine_config, node, pool
from trueup.cli.main import main
from trueup_schemas.names import MCO_GROUP, PER_NODE

WORKERS = [node(f"w{index}") for index in range(5)]
BASE = f"registry.example/os@sha256:{'1' * 64}"
CHRONY = {"type": "Restart", "restart": {"serviceName": "chronyd.service"}}
SETTINGS = {
    "apiVersion": "operator.openshift.io/v1",
    "kind": "MachineConfiguration",
    "metadata": {"name": "cluster"},
    "spec": {"nodeDisruptionPolicy": {"files": [{"path": "/etc/chrony.d", "actions": [CHRONY]}]}},
}
LAYERED = {
    "apiVersion": f"{MCO_GROUP}/v1",
    "kind": "MachineOSConfig",
    "metadata": {"name": "worker"},
    "spec": {
        "machineConfigPool": {"name": "worker"},
        "imageBuilder": {"imageBuilderType": "Job"},
        "renderedImagePushSpec": "registry.example/built:latest",
        "renderedImagePushSecret": {"name": "push"},
    },
}


@pytest.fixture
def trueup(tmp_path, monkeypatch, capsys):
    """Runs the program. A list among the words becomes a folder of manifests."""
    numbers = itertools.count()

    def folder(objects):
        path = tmp_path / str(next(numbers))
        path.mkdir()
        for index, item in enumerate(objects):
            manifest = item if isinstance(item, dict) else item.manifest()
            (path / f"{index}.json").write_text(json.dumps(manifest))
        return str(path)

    def run(*words):
        words = [folder(word) if isinstance(word, list) else word for word in words]
        monkeypatch.setattr(sys, "argv", ["trueup", *words])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def plan(trueup):
    """The plan for the worker pool, as data."""

    def run(present, change, *flags):
        _, out, err = trueup("plan", "--against", present, "-f", change, "-ojson", *flags)
        assert out, err
        return next(planned for planned in json.loads(out)["pools"] if planned["name"] == "worker")

    return run


def diffs(pool_plan):
    return {change["name"]: change["diff"] for change in pool_plan["differences"]}


def test_render_prints_a_machine_config_that_renders_to_itself(trueup):
    other = {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "a"}}
    configs = [machine_config("a", {"/etc/a": "1"}), kubelet_config("b", {"maxPods": 9}), other]
    status, out, err = trueup("render", "-f", configs, "--pool", "worker")
    first = yaml.safe_load(out)
    assert (status, "skipping a DaemonSet" in err) == (0, True)
    assert [entry["path"] for entry in first["spec"]["config"]["storage"]["files"]] == [
        "/etc/a",
        "/etc/kubernetes/kubelet.conf",
    ]
    again = machine_config("again").manifest() | {"spec": first["spec"]}
    assert json.loads(trueup("render", "-f", [again], "--pool=worker", "-ojson")[1]) == first


def test_render_lays_a_built_in_pool_under_its_manifest_as_apply_would(trueup):
    configs = [pool("worker", max_unavailable=2), kubelet_config("a", {"maxPods": 9})]
    assert "kubelet.conf" in trueup("render", "-f", configs, "--pool=worker")[1]


def test_render_names_every_bad_file_and_prints_nothing(trueup):
    bad = [machine_config("a", {"etc/a": ""}), machine_config("b", [file("/b", mode=644)])]
    status, out, err = trueup("render", "-f", bad, "--pool=worker")
    assert (status, out) == (1, "")
    assert "0.json:1: MachineConfig/a: spec.config.storage.files[0].path" in err
    assert "1.json:1: MachineConfig/b: spec.config.storage.files[0].mode" in err


def test_render_suggests_a_pool(trueup):
    assert "did you mean worker?" in trueup("render", "-f", [pool()], "--pool=wroker")[2]


def test_a_plan_reads_as_a_story(trueup):
    present = [
        *WORKERS,
        SETTINGS,
        pool(max_unavailable=2),
        machine_config("10-base", {"/etc/chrony.d/a": "server a\nmakestep\n"}),
    ]
    change = [machine_config("20-time", {"/etc/chrony.d/a": "server b\r\nmakestep\n"})]
    status, out, _ = trueup("plan", "--against", present, "-f", change)
    lines = out.splitlines()
    assert (status, lines.pop(2).startswith("Pool worker: rendered-worker-")) == (0, True)
    assert lines == [
        "+ MachineConfig/20-time",
        "",
        "  ~ file /etc/chrony.d/a",
        "      -server a",
        "      +server b\\r",
        "       makestep",
        "  /etc/chrony.d/a: 20-time wins over 10-base",
        "  w0, w1, w2, w3, w4: restart chronyd.service; forced by file /etc/chrony.d/a",
        "  5 nodes in 3 waves.",
        "",
        "Plan: 1 object to write, 5 nodes to update, 0 to reboot.",
    ]


def test_files_units_keys_and_kernel_arguments_are_decoded(plan):
    def config(word):
        zipped = file("/etc/a", gzip.compress(f"{word}\n".encode()))
        zipped["contents"]["compression"] = "gzip"
        return machine_config(
            "a",
            [zipped, file("/etc/binary", b"\0" + word.encode())],
            units=[{"name": "a.service", "contents": f"[Unit]\nDescription={word}\n"}],
            users=[{"name": "core", "sshAuthorizedKeys": [f"ssh-ed25519 {word}"]}],
            kernel_arguments=(f"quiet a={word}",),
        )

    found = diffs(plan([config("old")], [config("new")]))
    assert [line[:9] for line in found.pop("/etc/binary")] == ["-(4 bytes", "+(4 bytes"]
    assert found == {
        "/etc/a": ["-old", "+new"],
        "a.service": [" [Unit]", "-Description=old", "+Description=new"],
        "core": ["-ssh-ed25519 old", "+ssh-ed25519 new"],
        "kernel arguments": [" quiet", "-a=old", "+a=new"],
    }


def test_secrets_stay_out_of_a_plan_unless_asked_for(plan):
    files = [
        file("/etc/key", "hunter2\n", mode=0o600),
        file("/var/lib/kubelet/config.json", "hunter2"),
    ]
    change = [machine_config("a", files, users=[{"name": "core", "passwordHash": "$6$a$hunter3"}])]
    assert "hunter" not in json.dumps(plan([], change))
    shown = diffs(plan([], change, "--show-private"))
    assert shown["/etc/key"] == ["+(mode 0600)", "+hunter2"]
    assert "hunter3" not in json.dumps(shown)


def test_a_config_that_loses_every_path_is_seen_to_do_nothing(plan):
    found = plan(
        [*WORKERS, machine_config("99-late", {"/etc/a": "1"})],
        [machine_config("10-early", {"/etc/a": "2"})],
    )
    assert found["contests"] == [{"path": "/etc/a", "winner": "99-late", "losers": ["10-early"]}]
    assert (found["before"], found["nodes"], found["waves"]) == (found["after"], [], 0)


def test_a_deletion_is_planned_by_naming_it_or_by_leaving_it_out(plan):
    kept, gone = machine_config("a", {"/etc/a": "1\n"}), machine_config("b", {"/etc/b": "2\n"})
    named = plan([kept, gone], [gone], "--delete")
    assert named == plan([kept, gone], [kept], "--prune")
    assert (diffs(named), named["cost"]["reboot"]) == ({"/etc/b": ["-2"]}, True)


def test_a_folder_with_only_hidden_files_is_a_new_fleet(plan, tmp_path):
    (tmp_path / "main").mkdir()
    (tmp_path / "main" / ".gitkeep").touch()
    found = plan(str(tmp_path / "main"), [machine_config("a", {"/etc/a": "1\n"})])
    assert diffs(found) == {"/etc/a": ["+1"]}


def test_pruning_spares_the_nodes(plan):
    [group] = plan(WORKERS, [machine_config("a", {"/etc/a": ""})], "--prune")["nodes"]
    assert len(group["names"]) == len(WORKERS)


def test_leaving_out_the_settings_is_planned_as_going_back_to_their_defaults(plan):
    change = [machine_config("a", {"/etc/chrony.d/a": "1"})]
    assert not plan([SETTINGS], change)["cost"]["reboot"]
    assert plan([SETTINGS], change, "--prune")["cost"]["reboot"]


def test_canary_steps_and_a_shared_budget_add_waves_and_a_pause_is_named(plan):
    policy = {
        "apiVersion": "trueup.dev/v1",
        "kind": "RolloutPolicy",
        "metadata": {"name": "careful"},
        "spec": {
            "machineConfigPoolSelector": {"matchLabels": {f"{MCO_GROUP}/mco-built-in": ""}},
            "steps": [{"nodes": 1}],
            "maxUnavailable": 3,
        },
    }
    present, change = (
        [*WORKERS, pool(max_unavailable=5, paused=True)],
        machine_config("a", {"/a": ""}),
    )
    assert plan(present, [change])["waves"] == 1
    careful = plan(present, [change, policy])
    assert (careful["waves"], careful["holds"]) == (3, ["the pool is paused"])


def test_in_image_mode_any_change_builds_and_reboots(plan):
    present = [*WORKERS, SETTINGS, machine_config("os", os_image_url=BASE)]
    change = [machine_config("a", {"/etc/chrony.d/a": "1"})]
    plain, layered = plan(present, change), plan([*present, LAYERED], change)
    assert (plain["buildsImage"], plain["cost"]["reboot"]) == (False, False)
    assert (layered["buildsImage"], layered["cost"]["cause"]) == (True, "OS image")
    assert plan(present, [LAYERED])["buildsImage"]


def test_a_new_label_moves_only_the_node_whose_files_use_it(plan):
    config = machine_config("a", {"/etc/rack": "${node.labels.rack}", "/etc/b": ""})
    config.metadata.annotations[PER_NODE] = "true"
    present = [config, *(node(name, labels={"rack": "1"}) for name in ("w0", "w1"))]
    [group] = plan(present, [node("w1", labels={"rack": "2"})])["nodes"]
    assert (group["names"], group["files"]) == (["w1"], ["/etc/rack"])
    [error] = plan(present, [node("w1")])["errors"]
    assert "kubectl label node w1 rack=VALUE" in error


def test_the_detailed_exit_status_tells_nothing_from_changes_from_errors(trueup):
    present = [*WORKERS, machine_config("a", {"/etc/a": ""})]

    def ran(change):
        status, out, err = trueup("plan", "--detailed-exitcode", "--against", present, "-f", change)
        return status, out + err

    assert ran(present) == (0, "No object changes.\n")
    assert ran([machine_config("a", {"/etc/a": "1"})])[0] == 2
    for change, words in [
        ([machine_config("b", {"/etc/a/b": ""})], "Degraded: spec.config.storage.files[0].path"),
        ([machine_config("b", fips=True)], "MachineConfig/b: spec.fips: in pool worker, cannot"),
        ([machine_config("b", {"b": ""})], "is relative"),
        ("no-such-folder", "does not exist"),
    ]:
        status, said = ran(change)
        assert (status, words in said) == (1, True), said


def test_with_no_nodes_to_hand_a_first_boot_change_gets_a_warning(trueup):
    _, _, err = trueup("plan", "--against", [], "-f", [machine_config("a", fips=True)])
    assert "if pool worker has nodes, this is refused: spec.fips" in err


@pytest.mark.parametrize("words", [("render", "--pool", "worker"), ("plan", "--against", [])])
def test_an_object_that_is_given_twice_is_refused_as_apply_refuses_it(trueup, words):
    twice = [machine_config("50-a", {"/etc/a": text}) for text in "12"]
    status, out, err = trueup(*words, "-f", twice)
    assert (status, out) == (1, "")
    assert re.search(r"1.json:1: MachineConfig/50-a: is also at .*0.json:1; keep one", err)


def test_a_backup_into_a_forbidden_folder_is_refused_before_it_is_fetched(trueup, monkeypatch):
    monkeypatch.setattr("os.access", lambda _, mode: mode != os.W_OK)  # Root may write anywhere.
    status, _, err = trueup("backup", "fleet.tar.gz")
    assert status == 2 and "that you may write to" in err


def test_a_backup_does_not_replace_some_other_file(trueup, tmp_path):
    (notes := tmp_path / "notes.txt").write_text("mine")
    status, _, err = trueup("backup", str(notes))
    assert (status, notes.read_text()) == (2, "mine") and "is not a backup" in err
