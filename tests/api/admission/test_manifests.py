"""Manifests as people save them give the same objects as clean ones, or a file and a line."""

import io
import json
import sys
from pathlib import Path

import pytest

from trueup.api.rules.admission import manifests
from trueup.cli.client.files import load
from trueup.core.domain.refusal import Refused

CLEAN = """\
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 50-greeting
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  config:
    ignition:
      version: 3.5.0
    storage:
      files:
        - path: /etc/grüße
          mode: 0644
          contents:
            source: data:,hello
    systemd:
      units:
        - name: greet.service
          contents: |
            [Unit]
            Description=こんにちは 🎉
"""
DATA = {
    "apiVersion": "machineconfiguration.openshift.io/v1",
    "kind": "MachineConfig",
    "metadata": {
        "name": "50-greeting",
        "labels": {"machineconfiguration.openshift.io/role": "worker"},
    },
    "spec": {
        "config": {
            "ignition": {"version": "3.5.0"},
            "storage": {
                "files": [
                    {"path": "/etc/grüße", "mode": 420, "contents": {"source": "data:,hello"}}
                ]
            },
            "systemd": {
                "units": [
                    {"name": "greet.service", "contents": "[Unit]\nDescription=こんにちは 🎉\n"}
                ]
            },
        }
    },
}
BARE = {"metadata": DATA["metadata"], "spec": DATA["spec"]}
SAVED = {
    "clean": CLEAN.encode(),
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "CR": CLEAN.replace("\n", "\r").encode(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16 from PowerShell": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16, big end first": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "UTF-16 with no mark": CLEAN.encode("utf-16-le"),
    "UTF-32": CLEAN.encode("utf-32"),
    "empty documents": f"# note\n---\n---\n{{}}\n--- # more\n{CLEAN}...\n---\n".encode(),
    "joined with cat": b"# note\n---\n" + CLEAN.encode("utf-8-sig"),
    "JSON with escapes": json.dumps(DATA).replace("/", "\\/").encode(),
    "JSON with tabs": json.dumps(DATA, indent="\t", ensure_ascii=False).encode(),
    "JSON in UTF-16": json.dumps(DATA).encode("utf-16"),
    "JSON and a comment": f"{json.dumps(DATA, ensure_ascii=False)}\n# note\n".encode(),
    "List": json.dumps({"apiVersion": "v1", "kind": "List", "items": [DATA]}).encode(),
    "a server's list": json.dumps(
        {"apiVersion": DATA["apiVersion"], "kind": "MachineConfigList", "items": [BARE]}
    ).encode(),
}


def data_of(found):
    return [manifest.data for manifest in found]


def refusal(action, *arguments):
    with pytest.raises(Refused) as raised:
        action(*arguments)
    return str(raised.value)


@pytest.mark.parametrize("form", SAVED)
def test_however_a_manifest_is_saved_it_reads_the_same(form):
    assert data_of(manifests.loads(SAVED[form], "a.yaml")) == [DATA]


def test_json_objects_may_follow_one_another():
    assert data_of(manifests.loads(f"{json.dumps(DATA)}\n".encode() * 2, "a")) == [DATA, DATA]


def test_an_alias_is_a_copy():
    [found] = manifests.loads(b"kind: A\na: &x {b: [1]}\nc: *x\n", "a.yaml")
    found.data["a"]["b"].append(2)
    assert found.data["c"] == {"b": [1]}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (b"kind: A\nspec:\n\tsecret: 1\n", "a.yaml:3: is indented with a tab"),
        (b"```yaml\nkind: A\n```\n", "a.yaml:1: is a Markdown fence"),
        (b'// secret\n{\n"kind": "A"}', "a.yaml:1: has a // comment"),
        ("x:\xa0secret\nkind: A\n".encode(), "a.yaml:1: has a no-break space"),
        (b"kind: A\nx: secret: 1\n", "a.yaml:2: is not valid YAML"),
        (b'kind: A\nx: "secret\n\ny: 1\n', "from line 2"),
        (b"kind: A\n\nx: *secret\n", "a.yaml:3: has an *alias with no anchor"),
        (b"kind: A\nx: &secret [*secret]\n", "a.yaml:2: has an *alias with no anchor"),
        (b"kind: A\nx: {{ secret }}\n", "a.yaml:2: has a key that is empty, a list or a mapping"),
        (b"kind: A\nx: !!int secret\n", "a.yaml:2: has a value that is not the !!int"),
        (b"kind: A\nx: .inf\n", "a.yaml:2: has a number that JSON cannot hold"),
        (b"kind: A\n<<: secret\n", "a.yaml:2: merges a value that is not a mapping"),
        ("kind: A\nx: secret café\n".encode("cp1252"), "a.yaml:2: is not UTF-8 text"),
        ("kind: A\n# éééééééé\nx: \x1b\n\n\n".encode(), "a.yaml:3: has a control character"),
        (b"kind: A\n---\nsecret: 1\n", "a.yaml:3: has no valid kind"),
        (b"kind: A\n---\n- secret\n", "a.yaml:3: is not a manifest"),
        (b"kind: List\nitems: secret\n", "a.yaml:2: has items that are not a list"),
        (b'{\n"kind": "A"\n"x": "secret"}', "a.yaml:3: is not valid JSON at column 1"),
        (b'{"kind": "A",\n"x": NaN}', "a.yaml:2: has a number that JSON cannot hold"),
    ],
)
def test_an_error_names_its_line_and_quotes_nothing(text, expected):
    message = refusal(manifests.loads, text, "a.yaml")
    assert expected in message
    assert "secret" not in message


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (CLEAN.replace("0644", "644"), 14),
        (json.dumps(DATA, indent=1).replace("420", "644"), 19),
    ],
)
def test_a_bad_field_is_named_with_its_file_line_and_object(text, line):
    [found] = manifests.loads(text.encode(), "a")
    assert refusal(found.check).startswith(
        f"a:{line}: MachineConfig/50-greeting: spec.config.storage.files[0].mode: 644 is read as"
    )


def test_the_last_of_a_repeated_key_counts_and_the_user_is_told():
    text = CLEAN.replace("  name: 50-greeting\n", "  name: old\n  name: 50-greeting\n")
    [found] = manifests.loads(text.encode(), "a.yaml")
    assert found.data == DATA
    assert [warning.path for warning in found.check().warnings] == ["a.yaml:5"]


def test_a_folder_gives_its_manifests_by_name_and_nothing_else(tmp_path):
    (tmp_path / "inner").mkdir()
    for name in ("b.yml", "a.yaml", "c.JSON", "inner/d.yaml", "a.yaml~", "a.yaml.orig"):
        (tmp_path / name).write_text(json.dumps(DATA))
    (tmp_path / "README.md").write_text("# Notes: [")
    (tmp_path / "._a.yaml").write_bytes(b"\0\5\x16\7")
    (tmp_path / ".#a.yaml").symlink_to("someone@host.1")
    (tmp_path / "inner" / "loop").symlink_to(tmp_path)

    def names(**options):
        return [Path(manifest.source).name for manifest in load([tmp_path], **options)]

    assert names() == ["a.yaml", "b.yml", "c.JSON"]
    assert names(recursive=True) == ["a.yaml", "b.yml", "c.JSON", "d.yaml"]


def test_every_bad_file_in_a_folder_is_named(tmp_path):
    assert "has no manifests" in refusal(load, [tmp_path])
    (tmp_path / "good.yaml").write_text(CLEAN)
    (tmp_path / "gone.yaml").symlink_to("nowhere")
    (tmp_path / "kustomization.yaml").write_text("resources: [good.yaml]\n")
    (tmp_path / "values.yaml").write_text("# For Helm\nreplicas: 2\n")
    gone, kustomize, values = refusal(load, [tmp_path]).splitlines()
    assert "gone.yaml: cannot be read (No such file" in gone
    assert f"-k {tmp_path}" in kustomize
    assert "values.yaml:2: has no valid kind" in values


def test_a_dash_is_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode("utf-16"))))
    [found] = load([Path("-")])
    assert (found.where, found.data) == ("stdin:1", DATA)
