"""Signing in through a real OpenID Connect provider, by kubectl, by `trueup` and in a browser."""

import json
import time

import jwt
import pytest
import yaml
from click.testing import CliRunner
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from builders import machine_config
from rigs.api import CONFIGS, POOLS, merge
from rigs.browser import open_page
from rigs.kubectl import Kubectl
from rigs.oidc import PASSWORD, Glewlwyd
from rigs.waiting import eventually
from trueup.cli.main import program

pytestmark = pytest.mark.slow

PROVIDERS = "/apis/trueup.dev/v1/identityproviders"
WHO_AM_I = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
BINDINGS = [
    {"group": "staff", "role": "viewer"},
    {"group": "platform", "role": "editor"},
    {"group": "web", "role": "editor", "pools": ["web"]},
    {"group": "db", "role": "editor", "pools": ["db"]},
    {"user": "boss@example.com", "role": "admin"},
]


def provider(name="corp", **spec):
    head = {"apiVersion": "trueup.dev/v1", "kind": "IdentityProvider", "metadata": {"name": name}}
    return head | {"spec": {"issuer": "https://127.0.0.1:1", "clientID": "trueup"} | spec}


@pytest.fixture(scope="module")
def issuer(api, api_plane, tmp_path_factory):
    files = api_plane.certificate, api_plane.key, api_plane.authority
    with Glewlwyd(tmp_path_factory.mktemp("issuer"), *files) as issuer:
        issuer.add_client("trueup", f"{api.url}/")
        issuer.add_client("with-secret", f"{api.url}/", secret="hush-hush")
        issuer.add_client("another-app")
        issuer.add_user("ann", "staff", "platform")
        issuer.add_user("guest", "visitors")
        spec = {"issuer": issuer.issuer, "bindings": BINDINGS}
        spec["certificateAuthority"] = api_plane.authority.read_text()
        login = {"clientID": "with-secret", "clientSecret": {"namespace": "default", "name": "sso"}}
        secret = {"metadata": {"name": "sso"}, "stringData": {"clientSecret": "hush-hush"}}
        api.http.post("/api/v1/namespaces/default/secrets", json=secret).raise_for_status()
        for each in (provider(**spec), provider("private", **spec, **login)):
            api.http.post(PROVIDERS, json=each).raise_for_status()
        yield issuer


def signed(issuer, key=None, algorithm="RS256", **claims):
    """A token that the test signs, by default with the issuer's key. None leaves a claim out."""
    usual = {"iss": issuer.issuer, "aud": "trueup", "exp": time.time() + 600}
    claims = usual | {"email": "cy@example.com", "groups": ["staff"]} | claims
    given = {name: value for name, value in claims.items() if value is not None}
    key = None if algorithm == "none" else key or issuer.key
    return jwt.encode(given, key, algorithm, headers={"kid": issuer.key_id})


def test_kubectl_and_trueup_take_the_token_from_a_plugin_and_history_names_the_person(api, issuer):
    status = {"token": issuer.id_token("ann", "trueup")}
    version = "client.authentication.k8s.io/v1"
    printed = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status})
    plugin = {
        "apiVersion": version,
        "command": "echo",
        "args": [printed],
        "interactiveMode": "Never",
    }
    path = api.kubeconfig("ann")
    config = yaml.safe_load(path.read_text())
    config["users"][0]["user"] = {"exec": plugin}
    path.write_text(json.dumps(config))
    kubectl = Kubectl(path)

    who = json.loads(kubectl("auth", "whoami", "-ojson"))["status"]["userInfo"]
    kubectl.apply(machine_config("by-ann"))
    history = CliRunner().invoke(
        program, ["history", "mc/by-ann", "-ojson", f"--kubeconfig={path}"]
    )

    assert who["username"] == "ann@example.com"
    assert {"platform", "trueup:editors"} <= set(who["groups"])
    assert [it["user"] for it in json.loads(history.stdout)["items"]] == ["ann@example.com"]
    assert kubectl.run("auth", "can-i", "create", "identityproviders").stdout.startswith("no")


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"exp": time.time() - 1}, "expired"),
        ({"exp": None}, "exp"),
        ({"nbf": time.time() + 36000}, "not yet valid"),
        ({"aud": "another-app"}, "audience"),
        ({"aud": None}, "aud"),
        ({"iss": "https://elsewhere.test"}, "not valid"),
        ({"algorithm": "none"}, "not signed"),
        ({"algorithm": "HS256", "key": "a" * 32}, "not signed"),
        ({"key": rsa.generate_private_key(65537, 2048)}, "not signed"),
        ({"algorithm": "ES256", "key": ec.generate_private_key(ec.SECP256R1())}, "not signed"),
        ({"email_verified": False}, "not verified"),
        ({"email": None}, "no usable email"),
        ({"email": "a\nb@example.com"}, "no usable email"),
    ],
)
def test_a_bad_token_gets_401_and_is_told_why(api, issuer, changes, why):
    assert api.client(signed(issuer)).get(POOLS).is_success

    answer = api.client(signed(issuer, **changes)).get(POOLS)
    assert answer.status_code == 401 and why in answer.json()["message"]


def test_the_issuers_token_for_another_application_gets_401(api, issuer):
    assert api.client(issuer.id_token("ann", "another-app")).get(POOLS).status_code == 401


@pytest.mark.parametrize(
    ("claims", "name", "role", "pools"),
    [
        ({"groups": "staff"}, "cy@example.com", "trueup:readers", None),
        ({"groups": ["staff", "web", "db"]}, "cy@example.com", "trueup:editors", ["db", "web"]),
        ({"groups": ["web", "platform"]}, "cy@example.com", "trueup:editors", None),
        ({"email": "boss@example.com", "groups": None}, "boss@example.com", "trueup:admins", None),
        ({"email": "admin"}, "corp:admin", "trueup:readers", None),
    ],
)
def test_a_person_gets_the_most_that_the_bindings_give(api, issuer, claims, name, role, pools):
    who = api.client(signed(issuer, **claims)).post(WHO_AM_I, json={}).json()["status"]["userInfo"]

    assert (who["username"], who["groups"][-2]) == (name, role)
    assert who.get("extra", {}).get("trueup.dev/pools") == pools


def test_a_person_with_no_binding_may_only_ask_who_they_are(api, issuer):
    http = api.client(signed(issuer, groups=["trueup:admins", ""]))

    assert http.post(WHO_AM_I, json={}).is_success
    assert (
        not http.post(WHO_AM_I, json={})
        .json()["status"]["userInfo"]["groups"]
        .count("trueup:admins")
    )
    for path in (POOLS, "/trueup/v1/changes", "/dashboard/feed"):
        assert "has no role" in http.get(path).json()["message"]
    assert http.post(f"{CONFIGS}?dryRun=All", json={}).status_code == 403


def test_a_name_need_not_be_ascii(api, issuer):
    http = api.client(signed(issuer, email="zoë@example.com", groups=["platform"]))
    http.post(CONFIGS, json=machine_config("by-zoe").manifest()).raise_for_status()
    assert "zoë@example.com" in api.trueup(api.admin, "history", "mc/by-zoe").stdout


def test_only_an_admin_writes_a_provider(api, issuer):
    token = signed(issuer, groups=["platform"])
    http = api.client(token)

    assert http.post(PROVIDERS, json=provider("mine")).status_code == 403
    assert merge(http, f"{PROVIDERS}/corp", {"spec": {"bindings": []}}).status_code == 403
    assert http.delete(PROVIDERS).status_code == 403
    for verb, manifest in (("apply", provider("mine")), ("delete", provider())):
        assert "an admin's token" in api.trueup(token, verb, "-f-", manifests=[manifest]).stderr


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"issuer": "http://sso.example.com"}, "spec.issuer"),
        ({"issuer": "http://localhost.example.com"}, "spec.issuer"),
        ({"clientID": ""}, "spec.clientID"),
        ({"certificateAuthority": "LS0tLS1C"}, "spec.certificateAuthority"),
        ({"bindings": [{"role": "admin"}]}, "spec.bindings[0]"),
        ({"bindings": [{"group": "a", "role": "admin", "pools": ["web"]}]}, "bindings[0].pools"),
    ],
)
def test_a_faulty_provider_is_refused(api, spec, field):
    answer = api.http.post(PROVIDERS, json=provider("faulty", **spec))
    assert answer.status_code == 422 and field in answer.json()["message"]


def test_the_dashboard_signs_in_through_the_issuer(api, issuer):
    from playwright.sync_api import expect

    def sign_in(page, name, user):
        page.context.clear_cookies()
        page.get_by_role("button", name=f"Sign in with {name}").click()
        page.locator("#username").fill(user)
        page.locator("#password").fill(PASSWORD)
        page.locator("#loginbut").click()
        page.get_by_role("button", name="Continue").click()

    expect.set_options(timeout=20_000)
    with open_page() as page:
        page.goto(f"{api.url}/?code=stolen&state=guessed")
        expect(page.locator("#refusal")).to_contain_text("not started in this tab")

        sign_in(page, "corp", "guest")
        expect(page.locator("#refusal")).to_contain_text("has no role")

        for name in ("corp", "private"):
            sign_in(page, name, "ann")
            expect(page.get_by_role("banner")).to_contain_text("ann@example.com")
            expect(page.get_by_role("main")).to_contain_text("worker")
            assert page.url == f"{api.url}/"
            page.get_by_role("button", name="Sign out").click()


def test_a_new_key_is_fetched_when_a_token_needs_it_and_the_old_one_is_dropped(api, issuer):
    old = api.client(issuer.id_token("ann", "trueup"))
    assert old.get(POOLS).is_success

    issuer.replace_key()
    new = api.client(issuer.id_token("ann", "trueup"))
    eventually(lambda: new.get(POOLS).is_success)
    assert old.get(POOLS).status_code == 401


def test_with_the_issuer_down_local_tokens_work_and_so_do_those_that_it_gave(api, issuer, request):
    ann = issuer.id_token("ann", "trueup")
    eventually(lambda: api.client(ann).get(POOLS).is_success)

    issuer.stop()
    newcomer = request.getfixturevalue("other_copy")

    assert api.http.get(POOLS).is_success and newcomer.http.get(POOLS).is_success
    assert api.client(ann).get(POOLS).is_success
    assert "cannot reach" in newcomer.trueup(ann, "get", "mcp").stderr
    issuer.start()
    eventually(lambda: newcomer.client(ann).get(POOLS).is_success)

    api.http.delete(f"{PROVIDERS}/corp").raise_for_status()
    assert api.client(ann).get(POOLS).status_code == 401
