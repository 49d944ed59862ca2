"""Granting, listing and revoking API tokens, with two copies of the API that share no files."""

import json
import os
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from builders import NOW, machine_config, node, report
from rigs.api import CONFIGS, POOLS
from rigs.kubectl import Kubectl
from rigs.programs import require_root
from rigs.waiting import eventually
from trueup.core.runtime.store import snapshot
from trueup.core.trust import init
from trueup.render.service import SERVICE as RENDER
from trueup.rollout.service import SERVICE as ROLLOUT
from trueup_schemas.access import TOKENS_ROUTE, ApiToken
from trueup_schemas.assignments import Failure, FailureReason, Presence

pytestmark = pytest.mark.slow


def granted(api, *words):
    done = api.trueup(api.admin, "token", "grant", *words)
    assert done.exit_code == 0, done.output
    return yaml.safe_load(done.stdout)["users"][0]["user"]["token"]


def works(api, token):
    return {200: True, 401: False}[api.client(token).get(POOLS).status_code]


def test_a_grant_and_its_revocation_hold_at_every_copy(api, other_copy, tmp_path):
    done = api.trueup(api.admin, "token", "grant", "a.b@example.com", "--role", "editor")
    (tmp_path / "config").write_text(done.stdout)
    token = yaml.safe_load(done.stdout)["users"][0]["user"]["token"]

    assert "a.b@example.com" in Kubectl(tmp_path / "config")("auth", "whoami")
    assert works(other_copy, token)
    newer = granted(other_copy, "a.b@example.com")
    assert works(api, newer) and not works(api, token)
    assert api.trueup(api.admin, "token", "revoke", "a.b@example.com").exit_code == 0
    assert not works(api, newer)
    eventually(lambda: not works(other_copy, newer))


def test_the_timeline_says_who_granted_a_token_and_who_revoked_it(api):
    granted(api, "noted", "--role", "editor")
    api.trueup(api.admin, "token", "revoke", "noted")

    lines = api.trueup(api.admin, "timeline").stdout.splitlines()
    noted = [line.split() for line in lines if "ApiToken/noted" in line]
    assert [words[-1] for words in noted] == ["role=editor", "revoked=true"]
    assert all("admin" in words for words in noted)


def test_the_store_holds_no_usable_token(api, api_plane):
    tokens = granted(api, "kim"), granted(api, "lee", "--state", api.state.path), api.admin
    stored = eventually(lambda: api_plane.get(ApiToken, "lee"))
    everything = b"".join(it.data for it in api_plane.portal.call(snapshot, api_plane.world.store))

    assert not any(token.rpartition(".")[2].encode() in everything for token in tokens)
    assert not works(api, f"lee.{stored.sha256}")


@pytest.mark.parametrize("wrong", ["admin", "admin.", "admin.x", "../accounts.json.x", "a" * 999])
def test_a_token_that_is_nobodys_is_refused(api, wrong):
    assert not works(api, wrong)


def test_a_token_expires_and_is_listed_until_it_is_revoked(api):
    token = api.grant(
        "brief", "viewer", expires=(datetime.now(UTC) + timedelta(seconds=1)).isoformat()
    )
    assert works(api, token)
    granted(api, "web-team", "--role", "editor", "--pool", "web", "--pool", "db", "--ttl", "30d")

    eventually(lambda: not works(api, token))
    assert "it expired at" in api.trueup(token, "get", "mcp").stderr
    rows = {
        row.split()[0]: row for row in api.trueup(api.admin, "token", "list").stdout.splitlines()
    }
    month = f"{datetime.now(UTC) + timedelta(days=30):%Y-%m}"
    assert rows["web-team"].split()[1:3] == ["editor", "db,web"] and month in rows["web-team"]
    assert rows["brief"].endswith("(expired)") and rows["admin"].endswith("never")
    api.trueup(api.admin, "token", "revoke", "brief")
    assert "brief" not in api.trueup(api.admin, "token", "list", "-ojson").stdout


def test_the_state_directory_is_a_way_in_that_outranks_the_store(api, other_copy):
    lost = granted(api, "root")

    found = granted(api, "root", "--state", api.state.path)
    assert works(api, found) and not works(api, lost)
    eventually(lambda: works(other_copy, found))

    api.trueup("none", "token", "revoke", "root", "--state", api.state.path)
    assert not works(api, found)
    eventually(lambda: not works(other_copy, found))


def test_what_root_grants_in_a_state_directory_belongs_to_its_owner(api, tmp_path):
    require_root()
    state = init.create_state(tmp_path / "state", api.state.site, None)
    for path in state.path.rglob("*"):
        os.chown(path, 1000, 1000)

    granted(api, "admin", "--state", state.path), granted(api, "new", "--state", state.path)
    api.trueup("none", "token", "revoke", "viewer", "--state", state.path)

    assert {path.stat().st_uid for path in state.path.rglob("*")} == {1000}


def test_a_users_file_that_cannot_be_read_stops_only_that_user(api, caplog):
    token, folder = granted(api, "stuck"), api.state.users.folder
    (folder / "old").mkdir()
    (folder / "stuck").symlink_to("stuck")  # Not even root can read this.

    eventually(lambda: "cannot copy users" in caplog.text)
    refused, others_work = api.client(token).get(POOLS), works(api, api.admin)
    (folder / "stuck").unlink()

    assert refused.status_code == 503 and "cannot read trust/users/stuck" in refused.text
    assert others_work and works(api, token)
    assert "stuck" in api.trueup(api.admin, "token", "list").stdout


def test_a_released_users_file_works_until_it_is_removed_or_revoked(api):
    def write(name, read_only):
        user = {"name": name, "token": f"{name}.old", "readOnly": read_only}
        (api.state.users.folder / name).write_text(json.dumps(user))

    write("ann", True), write("bob", False)
    codes = [api.client(f"{name}.old").get(TOKENS_ROUTE).status_code for name in ("ann", "bob")]
    assert codes == [403, 200]

    api.trueup(api.admin, "token", "revoke", "ann")
    (api.state.users.folder / "bob").unlink()
    assert not works(api, "ann.old") and not works(api, "bob.old")


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("grant Al", "cannot name a user"),
        ("grant al --pool web", "--pool needs --role editor"),
        ("grant al --role editor --pool=", "is not a pool's name"),
        ("grant al --role admin --read-only", "does not go with"),
        ("grant al --ttl=", "is not a time"),
        ("revoke al", "there is no user 'al'"),
    ],
)
def test_a_bad_request_says_why(api, words, complaint):
    done = api.trueup(api.admin, "token", *words.split())
    assert done.exit_code and complaint in done.stderr


def test_only_an_admin_manages_tokens(api):
    editor = api.client(api.grant("ed", "editor"))

    answers = (
        editor.get(TOKENS_ROUTE),
        editor.post(TOKENS_ROUTE, json={"user": "ed", "role": "admin"}),
        editor.delete(f"{TOKENS_ROUTE}/admin"),
    )
    assert {answer.status_code for answer in answers} == {403}


@pytest.mark.parametrize("role", ["viewer", "planner", "editor", "admin"])
def test_access_reviews_agree_with_what_requests_get(api, role):
    http = api.client(api.grant(f"a-{role}", role))
    config = machine_config(f"by-{role}").manifest()
    for asked, answer in (
        ({"verb": "list", "resource": "machineconfigs"}, http.get(CONFIGS)),
        ({"verb": "create", "resource": "machineconfigs"}, http.post(CONFIGS, json=config)),
        ({"verb": "list", "resource": "secrets"}, http.get("/api/v1/secrets")),
        ({"verb": "get", "path": TOKENS_ROUTE}, http.get(TOKENS_ROUTE)),
        ({"verb": "post", "path": "/trueup/v1/plan"}, http.post("/trueup/v1/plan", json={})),
    ):
        spec = {"nonResourceAttributes" if "path" in asked else "resourceAttributes": asked}
        path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
        review = http.post(path, json={"spec": spec}).json()["status"]
        assert review["allowed"] == (answer.status_code != 403), asked


def test_explain_shows_an_editor_the_whole_message_and_a_planner_its_first_line(api, api_plane):
    def explained(token):
        return api.trueup(token, "explain", "node/failed").stdout

    failure = Failure(reason=FailureReason.STAGING_FAILED, message="it failed\nand printed this")
    online = Presence(name="failed", online=True, since=NOW)
    api_plane.put(node("failed"), report("failed", failure=failure), online)
    api_plane.start(RENDER), api_plane.start(ROLLOUT)
    eventually(lambda: "printed this" in explained(api.admin))

    assert "printed this" in explained(api.grant("reads-all", "editor"))
    assert "it failed (hidden)" in explained(api.grant("reads-some", "planner"))
