"""Runs `trueup init` on a state directory that is kept in a Secret. The chart's Job runs this.

Keys are made only if the Secret is absent. Each later run renews the server's certificate, and
brings the API's users and the rotation of the keys into line with the chart's values.
"""

import base64
import json
import ssl
import subprocess
import sys
from http import HTTPStatus
from pathlib import Path

import httpx2

from trueup.core.trust import files, users
from trueup.core.trust.state import StateFolder

FOLDERS = ("trust/users/", "trust/", "nats/", "kubeconfigs/")


def key_of(path: str) -> str:
    """A Secret's keys cannot hold a slash."""
    return path.replace("/", "_")


def path_of(key: str) -> str:
    folder = next((folder for folder in FOLDERS if key.startswith(key_of(folder))), "")
    return folder + key[len(folder) :]


def set_users(state: StateFolder, roles: dict[str, str]) -> None:
    for file in (*state.users.folder.iterdir(), *state.path.glob("kubeconfigs/*")):
        if file.name not in roles:
            file.unlink()
    for name, role in roles.items():
        user, read_only = state.users.find(name), role == "viewer"
        if user is None or user.read_only != read_only:
            user = state.users.grant(name, read_only=read_only)
        kubeconfig = users.kubeconfig(state.site.api, state.authority_pem, user)
        files.write(state.path / "kubeconfigs" / name, kubeconfig)


def rotate(folder: str, generation: int, oldest: int, force: bool) -> None:
    keys = StateFolder(Path(folder)).keys
    command = ["trueup", "rotate", f"--state={folder}"]
    if generation > keys.generation:
        if keys.retiring or generation > keys.generation + 1 or oldest > keys.generation:
            sys.exit(
                f"the keys are of generation {keys.generation}; raise keys.generation by one, "
                "and keys.oldest in a later upgrade, before you raise keys.generation again"
            )
        subprocess.run(command, check=True)
    elif keys.retiring and oldest >= keys.generation:
        subprocess.run([*command, "--drop", *["--force"] * force], check=True)


def checked(response: httpx2.Response) -> httpx2.Response:
    if not response.is_success:
        sys.exit(f"{response.request.method} {response.url} failed: {response.text}")
    return response


def main(url: str, account: str, folder: str, roles: str, keys: str, *flags: str) -> None:
    state, (secrets, _, name) = StateFolder(Path(folder)), url.rpartition("/")
    with httpx2.Client(
        verify=ssl.create_default_context(cafile=Path(account, "ca.crt")),
        headers={"Authorization": f"Bearer {Path(account, 'token').read_text()}"},
        trust_env=False,
        timeout=60,
    ) as http:
        found = http.get(url)
        is_new = found.status_code == HTTPStatus.NOT_FOUND
        secret = {"metadata": {"name": name}} if is_new else checked(found).json()
        for key, value in secret.get("data", {}).items():
            if not key.startswith("services_"):  # `trueup init` issues these again.
                files.write(state.path / path_of(key), base64.b64decode(value))
        subprocess.run(["trueup", "init", f"--state={folder}", *flags], check=True)
        rotate(folder, **json.loads(keys))
        set_users(state, json.loads(roles))
        kept = [state.site_file, *(it for top in FOLDERS for it in (state.path / top).iterdir())]
        secret["data"] = {
            key_of(str(file.relative_to(state.path))): base64.b64encode(file.read_bytes()).decode()
            for file in (*kept, *state.services.glob("*/*"))
            if file.is_file()
        }
        # Either request fails if another run has written the Secret since it was read.
        checked(http.post(secrets, json=secret) if is_new else http.put(url, json=secret))


main(*sys.argv[1:])
