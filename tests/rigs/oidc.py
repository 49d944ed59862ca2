"""A real OpenID Connect provider on loopback: Debian's Glewlwyd, with its own login page."""

import contextlib
import hashlib
import json
import secrets
import shutil
import sqlite3
import ssl
import subprocess
from urllib.parse import parse_qs, urlsplit

import httpx2
from cryptography.hazmat.primitives.asymmetric import rsa
from jwt.algorithms import RSAAlgorithm
from jwt.utils import base64url_encode

from rigs.programs import TOOLS, lacking
from rigs.waiting import eventually
from trueup.cli.local_fleet.nats_process import reserved_port

PACKAGES = TOOLS / "packages"
PASSWORD = "correct horse"
CALLBACK = "http://localhost:8000/callback"
"""Where a command line's sign-in ends. Nothing listens, as the code is read from the redirect."""

_SERVER = PACKAGES / "glewlwyd/usr"
_SITE = PACKAGES / "glewlwyd-common/usr/share/glewlwyd"
_MODULES = {"user": "user", "client": "client", "user_auth_scheme": "scheme", "plugin": "plugin"}
_FILE_TYPES = {".html": "text/html", ".js": "text/javascript", ".json": "application/json"}


class Glewlwyd:
    def __init__(self, folder, certificate, key, authority):
        if not (_SERVER / "bin/glewlwyd").exists():
            lacking("glewlwyd is not unpacked; `deploy/setup.sh test` does that")
        self.folder, self._certificate, self._key = folder, certificate, key
        self._trust = ssl.create_default_context(cafile=authority)
        self._keys_made = 0

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self._port = stack.enter_context(reserved_port())
            self.url = f"https://127.0.0.1:{self._port}"
            self.issuer = f"{self.url}/api/oidc"
            self._prepare()
            self.start()
            stack.callback(self.stop)
            self._admin = stack.enter_context(self._session("admin", "password"))
            self._set_up()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def start(self):
        command = [_SERVER / "bin/glewlwyd", f"--config-file={self.folder}/glewlwyd.conf"]
        self._process = subprocess.Popen(command)

        def answers():
            with contextlib.suppress(httpx2.TransportError), self._client() as http:
                return http.get("/config").is_success

        eventually(answers)

    def stop(self):
        self._process.kill()
        self._process.wait()

    def add_user(self, name, *groups):
        user = {"username": name, "email": f"{name}@example.com", "groups": groups}
        self._ask("POST", "user/", user | {"password": PASSWORD, "scope": ["openid", "email"]})

    def add_client(self, name, *redirects, secret=None):
        client = {"client_id": name, "name": name, "redirect_uri": [CALLBACK, *redirects]}
        client |= {"authorization_type": ["code"], "scope": []}
        if secret:
            client |= {"confidential": True, "password": secret}
            client |= {"token_endpoint_auth_method": ["client_secret_basic"]}
        self._ask("POST", "client/", client)

    def id_token(self, user, client):
        """Sign in by the code flow, as kubelogin does."""
        verifier = secrets.token_urlsafe(32)
        challenge = base64url_encode(hashlib.sha256(verifier.encode()).digest()).decode()
        with self._session(user, PASSWORD) as http:
            http.put(f"/api/auth/grant/{client}", json={"scope": "openid email"}).raise_for_status()
            common = {"client_id": client, "redirect_uri": CALLBACK}
            query = common | {"response_type": "code", "scope": "openid email", "nonce": "n"}
            query |= {
                "code_challenge": challenge,
                "code_challenge_method": "S256",
                "g_continue": "",
            }
            sent_to = http.get("/api/oidc/auth", params=query).headers["location"]
            form = common | {"grant_type": "authorization_code", "code_verifier": verifier}
            form["code"] = parse_qs(urlsplit(sent_to).query)["code"][0]
            return http.post("/api/oidc/token", data=form).raise_for_status().json()["id_token"]

    def replace_key(self):
        self._ask("PUT", "mod/plugin/oidc", self._plugin())
        self._ask("PUT", "mod/plugin/oidc/reset", None)

    def _plugin(self):
        """The provider's settings, with a new signing key."""
        self._keys_made += 1
        self.key, self.key_id = rsa.generate_private_key(65537, 2048), f"key-{self._keys_made}"
        key = RSAAlgorithm.to_jwk(self.key, as_dict=True) | {"kid": self.key_id, "alg": "RS256"}
        del key["key_ops"]
        groups = {"name": "groups", "user-property": "groups", "type": "string", "mandatory": True}
        parameters = {
            "iss": self.issuer,
            "jwks-private": json.dumps({"keys": [key]}),
            "default-kid": self.key_id,
            "jwks-show": True,
            "auth-type-code-enabled": True,
            "auth-type-id-token-enabled": True,
            "allowed-scope": ["openid", "email"],
            "subject-type": "public",
            "pkce-allowed": True,
            "pkce-required": True,
            "email-claim": "mandatory",
            "claims": [groups],
        }
        return {"module": "oidc", "name": "oidc", "enabled": True, "parameters": parameters}

    def _set_up(self):
        users = self._ask("GET", "mod/user/database", None).json()
        users["parameters"]["data-format"]["groups"] = {
            "multiple": True,
            "read": True,
            "write": True,
        }
        self._ask("PUT", "mod/user/database", users)
        self._ask("PUT", "mod/user/database/reset", None)
        self._ask("POST", "scope/", {"name": "email", "password_required": True, "scheme": {}})
        self._ask("POST", "mod/plugin/", self._plugin())

    def _prepare(self):
        pages = self.folder / "pages"
        shutil.copytree(
            _SITE / "webapp",
            pages,
            ignore=lambda folder, names: {"config.json", "css", "js", "fonts"} & {*names},
        )
        (pages / "js").mkdir()
        shutil.copy(
            PACKAGES / "libjs-jquery/usr/share/javascript/jquery/jquery.min.js", pages / "js"
        )
        shutil.copy(_SITE / "templates/config.json", pages)
        schema = _SERVER / "share/dbconfig-common/data/glewlwyd/install/sqlite3"
        with contextlib.closing(sqlite3.connect(self.folder / "db")) as database:
            database.executescript(f"PRAGMA synchronous = OFF; {schema.read_text()}")
        settings = {
            "port": self._port,
            "bind_address": "127.0.0.1",
            "external_url": self.url,
            "login_url": "login.html",
            "api_prefix": "api",
            "static_files_path": f"{pages}/",
            "log_mode": "file",
            "log_level": "INFO",
            "log_file": f"{self.folder}/glewlwyd.log",
            "use_secure_connection": True,
            "secure_connection_key_file": str(self._key),
            "secure_connection_pem_file": str(self._certificate),
            "user_middleware_module_path": str(pages / "js"),
        } | {f"{k}_module_path": f"{_SERVER}/lib/glewlwyd/{v}" for k, v in _MODULES.items()}
        types = (f'{{extension = "{k}"; mime_type = "{v}"}}' for k, v in _FILE_TYPES.items())
        (self.folder / "glewlwyd.conf").write_text(
            "".join(f"{name} = {json.dumps(value)}\n" for name, value in settings.items())
            + f'database = {{type = "sqlite3"; path = "{self.folder}/db"}}\n'
            + f"static_files_mime_types = ({', '.join(types)})\n"
        )

    def _client(self):
        return httpx2.Client(base_url=self.url, verify=self._trust, trust_env=False, timeout=60)

    @contextlib.contextmanager
    def _session(self, user, password):
        with self._client() as http:
            http.post(
                "/api/auth/", json={"username": user, "password": password}
            ).raise_for_status()
            yield http

    def _ask(self, method, path, body):
        answer = self._admin.request(method, f"/api/{path}", json=body)
        assert answer.is_success, (path, answer.status_code, answer.text)
        return answer
