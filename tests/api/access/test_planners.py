"""A planner may plan and dry-run, and learns no private contents, not even by guessing."""

import base64
import json

import pytest

from builders import file, host_config, machine_config, node, pool
from rigs.api import CONFIGS, merge
from rigs.kubectl import Kubectl
from trueup.render.service import SERVICE as RENDER
from trueup_schemas.configs import MachineConfig
from trueup_schemas.host_configs import HostFile

pytestmark = pytest.mark.slow

RIGHT, WRONG = "hushhush1", "hushhush2"
TRACES = (RIGHT, base64.b64encode(RIGHT.encode()).decode())


def key_config(text, name="key", **fields):
    return machine_config(name, [file("/etc/key", text, **{"mode": 0o600} | fields)])


def key_text(text):
    return host_config("text", HostFile(path="/etc/text", text=text, mode=0o600))


def secret(text):
    metadata = {"name": "s", "namespace": "default"}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"a": text}}


@pytest.fixture(scope="module")
def planner(api, api_plane):
    api_plane.start(RENDER)
    api_plane.put(node("n1"))
    stored = [
        key_config(RIGHT),
        key_text(RIGHT),
        secret(RIGHT),
        machine_config("motd", {"/etc/motd": "old\n"}),
    ]
    assert api.trueup(api.admin, "apply", "-f", "-", manifests=stored).exit_code == 0
    return api.grant("ci", "planner")


def test_a_planner_sees_the_diff_of_a_file_that_anyone_on_the_node_may_read(api, planner, tmp_path):
    change, saved = [machine_config("motd", {"/etc/motd": "new\n"})], tmp_path / "plan"

    plan = api.trueup(planner, "plan", "-f", "-", "--out", saved, manifests=change)
    assert "+new" in plan.stdout and "n1" in plan.stdout

    assert "may only read, plan and dry-run" in api.trueup(planner, "apply", "--plan", saved).stderr
    assert "configured" in api.trueup(api.grant("cd", "editor"), "apply", "--plan", saved).stdout


def test_a_planner_stores_nothing(api, api_plane, planner):
    http, before = api.client(planner), dict(api.runtime.cache.all(MachineConfig))
    kubectl = Kubectl(api.kubeconfig(planner))
    edited = key_config(WRONG).manifest()
    apply = {"Content-Type": "application/apply-patch+yaml"}

    answers = (
        http.post(CONFIGS, json=machine_config("mine").manifest()),
        http.put(f"{CONFIGS}/key", json=edited),
        merge(http, f"{CONFIGS}/key", edited),
        http.patch(f"{CONFIGS}/key?fieldManager=a&force=true", json=edited, headers=apply),
        http.delete(f"{CONFIGS}/key"),
        http.delete(CONFIGS),
        http.post("/trueup/v1/changes", json={"edits": [{"kind": "MachineConfig", "name": "key"}]}),
    )
    assert {answer.status_code for answer in answers} == {403}
    assert "server dry run" in kubectl("delete", "mc/key", "--dry-run=server")
    assert "server dry run" in kubectl("apply", "-f", "-", "--dry-run=server", stdin=edited)
    api_plane.portal.call(api.runtime.sync)
    assert api.runtime.cache.all(MachineConfig) == before


@pytest.mark.parametrize("command", ["plan -ojson", "apply --dry-run"])
@pytest.mark.parametrize(
    "guess", [key_config, key_text, secret, lambda text: key_config(text, "z-over")]
)
def test_a_right_guess_gets_the_same_answer_as_a_wrong_one(api, planner, command, guess):
    def answers(token):
        words = (*command.split(), "-f", "-")
        done = [api.trueup(token, *words, manifests=[guess(text)]) for text in (RIGHT, WRONG)]
        assert [each.exit_code for each in done] == [0, 0], done[0].output
        return {each.output for each in done}

    assert len(answers(planner)) == 1
    creates = "z-over" in str(guess(""))
    assert len(answers(api.admin)) == (1 if creates and "apply" in command else 2)


@pytest.mark.parametrize(
    ("method", "media_type"),
    [("PUT", "json"), ("PATCH", "merge-patch+json"), ("PATCH", "apply-patch+yaml")],
)
def test_a_dry_run_does_not_confirm_a_guess(api, planner, method, media_type):
    def answers(token):
        for text in (RIGHT, WRONG):
            body = (
                api.client(token)
                .request(
                    method,
                    f"{CONFIGS}/key?dryRun=All&fieldManager=guess",
                    json=key_config(text).manifest(),
                    headers={"Content-Type": f"application/{media_type}"},
                )
                .json()
            )
            owners = body["metadata"].get("managedFields", ())
            yield (
                body.get("code"),
                body["metadata"].get("generation"),
                len(owners),
                TRACES[1] in str(body),
            )

    right, wrong = answers(planner)
    assert right == wrong
    assert len({answer[:3] for answer in answers(api.admin)}) == 2


def test_private_contents_cannot_be_brought_into_view(api, planner):
    http = api.client(planner)
    opened = machine_config("z-open", [{"path": "/etc/key", "mode": 0o644}], role="spy")
    copy = {"op": "copy", "from": "/spec/config/storage/files/0/contents/source"}
    patch = json.dumps([copy | {"path": "/metadata/annotations/a"}])
    as_patch = {"Content-Type": "application/json-patch+json"}

    shown = [
        api.trueup(planner, "plan", "-f", "-", manifests=[pool("spy"), opened]).output,
        api.trueup(planner, "plan", "--delete", "-f", "-", manifests=[key_config("")]).output,
        api.trueup(planner, "plan", "--show-private", "-f", "-", manifests=[pool("spy")]).output,
        api.trueup(planner, "history", "mc/key", "-ojson").output,
        merge(http, f"{CONFIGS}/key?dryRun=All", {"metadata": {"labels": {"a": "b"}}}).text,
        http.patch(f"{CONFIGS}/key?dryRun=All", content=patch, headers=as_patch).text,
        http.get("/api/v1/namespaces/default/secrets/s").text,
        http.get("/config/worker").text,
    ]

    assert "/etc/key" in shown[0] and "/etc/key" in shown[1]
    assert not any(trace in text for text in shown for trace in TRACES)
    admins = api.trueup(api.admin, "plan", "--show-private", "-f", "-", manifests=[pool("spy")])
    assert RIGHT in admins.output
