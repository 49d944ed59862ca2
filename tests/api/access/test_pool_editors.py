"""An editor who is limited to pools, through kubectl, `trueup` and two copies of the API."""

import base64
import itertools
import json

import anyio
import pytest

from builders import NOW, machine_config
from rigs import teams
from rigs.api import CONFIGS, POOLS, merge, watching
from rigs.kubectl import Kubectl
from rigs.teams import MARKER, MINE, private
from trueup.core.runtime import transactions
from trueup.render.service import SERVICE as RENDER
from trueup_schemas import names
from trueup_schemas.builds import Build, BuildState, Listing, Logins, Recipe
from trueup_schemas.ignition import SECRET_SCHEME
from trueup_schemas.os_images import MachineOSBuild, MachineOSBuildSpec
from trueup_schemas.resource import NameReference, ObjectMeta

pytestmark = pytest.mark.slow

ENCODED = base64.b64encode(MARKER.encode()).decode()


@pytest.fixture(scope="module")
def editor(api, api_plane):
    api_plane.put(*teams.own_objects(), *teams.others_objects())
    api_plane.start(RENDER)
    return api.grant("web-team", "editor", *MINE)


@pytest.fixture(scope="module")
def kubectl(api, editor):
    return Kubectl(api.kubeconfig(editor))


def test_kubectl_works_as_usual_within_the_pools_and_names_the_pool_beyond_them(kubectl):
    for text in ("one", "two"):
        kubectl.apply(machine_config("mine", {"/etc/a": text}, role="web"))
    kubectl("create", "secret", "generic", "mine", "--from-literal=a=b")

    assert "dHdv" in kubectl("get", "mc/mine", "-ojson")
    assert kubectl.get("secret/mine")["metadata"]["annotations"] == {names.POOLS: "cache,web"}
    relabel = ("label", "--overwrite", "mc/mine", f"{names.ROLE_LABEL}=db")
    assert "would affect pool db; your token is limited to cache, web" in kubectl.refused(*relabel)
    kubectl("delete", "mc/mine", "secret/mine")


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ("create mc", "yes"),
        ("delete mc/web-key", "yes"),
        ("delete mc/db-key", "no - MachineConfig/db-key affects pool db"),
        (f"get secret/web-login -n {names.MCO_NAMESPACE}", "yes"),
        (f"get secret/db-login -n {names.MCO_NAMESPACE}", "no"),
        ("list secrets", "no"),
        ("create imagetagmirrorsets", "no"),
    ],
)
def test_can_i_knows_the_pools(kubectl, question, answer):
    assert kubectl.run("auth", "can-i", *question.split()).stdout.startswith(answer)


def test_it_plans_saves_applies_and_undoes_its_own_change(api, editor, tmp_path):
    def trueup(*words, **options):
        done = api.trueup(editor, *words, **options)
        assert done.exit_code == 0, done.output
        return done.stdout

    change, saved = [private("a-key", "cache", "sesame")], tmp_path / "plan"
    assert "+sesame" in trueup("plan", "-f-", "--show-private", "--out", saved, manifests=change)
    trueup("apply", "--plan", saved)
    number = json.loads(trueup("history", "mc/a-key", "-ojson"))["items"][0]["number"]
    diffs = {"number": number, "diff": "true", "showPrivate": "true"}
    assert "+sesame" in api.client(editor).get("/trueup/v1/changes", params=diffs).text
    assert "undid change" in trueup("undo", number, "--yes")


def test_it_may_neither_apply_nor_undo_what_an_admin_planned_for_another_pool(
    api, editor, tmp_path
):
    saved, change = tmp_path / "plan", [private("db-other", "db")]
    api.trueup(api.admin, "plan", "-f-", "--out", saved, manifests=change)
    assert "pool db" in api.trueup(editor, "apply", "--plan", saved).stderr

    assert api.trueup(api.admin, "apply", "--plan", saved).exit_code == 0
    [last, *_] = json.loads(api.trueup(editor, "history", "-ojson").stdout)["items"]
    assert "pool db" in api.trueup(editor, "undo", last["number"], "--yes").stderr


@pytest.mark.parametrize("path", ["", "?watch=true", "/db-login", "/db-login?watch=true"])
def test_it_reads_no_secret_but_its_own_by_name(api, editor, path):
    secrets = f"/api/v1/namespaces/{names.MCO_NAMESPACE}/secrets"
    assert api.client(editor).get(f"{secrets}/web-login").is_success
    with api.client(editor).stream("GET", secrets + path) as answer:
        assert answer.status_code == 403


@pytest.mark.parametrize("route", ["changes", "timeline", "races"])
def test_it_is_told_that_a_secrets_history_is_for_editors_of_all_pools(api, editor, route):
    about = {"kind": "Secret", "key": f"{names.MCO_NAMESPACE}/web-login"}
    answer = api.client(editor).get(f"/trueup/v1/{route}", params=about)
    assert (answer.status_code, answer.json()["message"]) == (
        403,
        "this needs the token of an editor of all pools, and yours is limited to cache, web",
    )


def test_it_cannot_test_a_guess_at_anothers_contents(api, editor):
    def answers(text):
        source = private("db-key", "db", text).spec.config["storage"]["files"][0]["contents"]
        test = [{"op": "test", "path": "/spec/config/storage/files/0/contents", "value": source}]
        as_patch = {"Content-Type": "application/json-patch+json"}
        yield api.client(editor).patch(f"{CONFIGS}/db-key", json=test, headers=as_patch).text
        for guess in (private("db-key", "db", text), teams.login("db-login", text)):
            yield api.trueup(editor, "plan", "-f-", manifests=[guess]).output

    assert [*answers(MARKER)] == [*answers("wrong")]


def test_it_cannot_write_out_a_reference_that_only_a_host_config_may_make(api, editor):
    source = f"{SECRET_SCHEME}{names.MCO_NAMESPACE}/db-tls/.dockerconfigjson#version"
    forged = machine_config(
        "forged", [{"path": "/etc/a", "contents": {"source": source}}], role="web"
    )
    assert api.client(editor).post(CONFIGS, json=forged.manifest()).status_code == 422


def test_a_watch_hides_what_an_object_held_before_it_became_the_editors(api, editor):
    made = api.http.post(CONFIGS, json=private("handed-over", "db").manifest()).json()
    with watching(api.client(editor), CONFIGS, resourceVersion=made["metadata"]["resourceVersion"]):
        merge(api.http, f"{CONFIGS}/handed-over", {"metadata": {"labels": {"a": "b"}}})
        api.http.get(CONFIGS)
        merge(api.http, f"{CONFIGS}/handed-over", private("handed-over", "web", "new").manifest())

    since = made["metadata"]["resourceVersion"]
    with watching(api.client(editor), CONFIGS, resourceVersion=since) as events:
        mine = (it for it in events if it["object"]["metadata"]["name"] == "handed-over")
        earlier, current = map(json.dumps, itertools.islice(mine, 2))
    assert "(hidden)" in earlier and ENCODED not in earlier and "bmV3" in current


def test_it_reads_the_build_logs_of_its_own_pools_only(api, api_plane, editor):
    for pool in ("web", "db"):
        log = api_plane.portal.call(api_plane.world.store.blobs.put, f"log of {pool}".encode())
        recipe = Recipe(pool=pool, os_config=pool, config="c", blob=log, base="b", repository="r")
        state = {"created": NOW, "state": BuildState.FAILED, "listing": Listing.LISTED}
        named = NameReference(name=pool)
        spec = MachineOSBuildSpec(
            machine_config=named, machine_os_config=named, rendered_image_push_spec="r"
        )
        api_plane.put(
            Build(name=pool, recipe=recipe, attempt=0, logins=Logins(), log=(log,), **state),
            MachineOSBuild(metadata=ObjectMeta(name=pool), spec=spec),
        )

    assert api.client(editor).get("/trueup/v1/builds/web/log").text == "log of web"
    assert api.client(editor).get("/trueup/v1/builds/db/log").status_code == 403


@pytest.mark.parametrize("route", ["resource", "changes"])
def test_a_write_is_judged_again_if_another_editors_came_in_between(
    api, other_copy, editor, route, monkeypatch
):
    """Each team may give its pool a label that no other pool has, so only one of them may here."""
    rival, commit = other_copy.client(api.grant("db-team", "editor", "db")), transactions.commit
    answers = []

    def label(http, pool):
        patch = {"metadata": {"labels": {route: ""}}}
        if route == "resource":
            return merge(http, f"{POOLS}/{pool}", patch)
        edit = {"kind": "MachineConfigPool", "name": pool, "patch": patch}
        return http.post("/trueup/v1/changes", json={"edits": [edit]})

    async def let_the_rival_go_first(*arguments, **options):
        monkeypatch.setattr(transactions, "commit", commit)
        answers.append(await anyio.to_thread.run_sync(label, rival, "db"))
        return await commit(*arguments, **options)

    monkeypatch.setattr(transactions, "commit", let_the_rival_go_first)
    answers.append(label(api.client(editor), "web"))

    assert [answer.status_code for answer in answers] == [200, 403]
    assert "pool db" in answers[1].text
