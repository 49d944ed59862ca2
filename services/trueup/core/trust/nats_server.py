"""The nats-server program, and its configuration."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass

from trueup.core.domain.failure import Failure
from trueup.core.trust import accounts
from trueup.core.trust.fleet_keys import FleetKeys

VARIABLE = "TRUEUP_NATS_SERVER"
OLDEST = (2, 9, 10)
FIRST_WITH_SYNC = (2, 10, 0)


@dataclass(frozen=True)
class Program:
    path: str
    version: tuple[int, ...]


def find() -> Program | None:
    """The program in TRUEUP_NATS_SERVER or on PATH. Debian keeps it in /usr/sbin."""
    named = os.environ.get(VARIABLE)
    path = shutil.which(
        named or "nats-server", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"])
    )
    if path is None:
        if named:
            raise Failure(f"{VARIABLE} is {named}, which is not a program")
        return None
    printed = subprocess.run([path, "-v"], capture_output=True, text=True, check=False).stdout
    found = re.search(r"nats-server: v(\d+)\.(\d+)\.(\d+)", printed)
    version = tuple(map(int, found.groups())) if found else ()
    if version < OLDEST:
        raise Failure(f"{path} is not nats-server 2.9.10 or later; set {VARIABLE} to one that is")
    return Program(os.path.abspath(path), version)  # noqa: PTH100


def require() -> Program:
    if program := find():
        return program
    raise Failure(
        "nats-server is not installed; install it (`apt install nats-server`, or from nats.io), "
        f"or name it in {VARIABLE}"
    )


def config(keys: FleetKeys, port: int, program: Program | None) -> str:
    """The text of nats.conf for this nats-server or, if none is installed, for a recent one."""
    syncs = program is None or program.version >= FIRST_WITH_SYNC
    sync = "sync_interval: always" if syncs else "# From 2.10 on, add sync_interval: always"
    system, store, nodes = keys.account("system"), keys.account("store"), keys.account("nodes")
    jwts = {
        system.id: system.jwt(keys.operator),
        store.id: store.jwt(keys.operator, limits=accounts.WITH_JETSTREAM),
        nodes.id: nodes.jwt(keys.operator),
    }
    preload = "".join(f"  {key}: {jwt}\n" for key, jwt in jwts.items())
    # NATS prefers the accounts that it has saved to these, even if an earlier operator signed them.
    saved = f"accounts-{keys.operator.public[-8:]}" if keys.generation > 1 else "accounts"
    return f"""\
# Written by trueup. Run `nats-server -c nats.conf` with this folder as the working directory.
port: {port}
max_payload: 8MB
max_control_line: 16KB
max_connections: 1000000
# NATS pings a client that has been silent for this long, so this is longer than a large fleet's
# heartbeats. A gateway that has hung gets its share of requests until it has missed one ping.
ping_interval: "55s"
ping_max: 1

# A large fleet may reconnect all at once.
tls {{ cert_file: server.crt, key_file: server.key, timeout: 20 }}
authorization {{ timeout: 20 }}

jetstream {{
  store_dir: data
  {sync}
}}

operator: {accounts.operator_jwt(keys.operator, system)}
system_account: {system.id}
resolver {{ type: full, dir: {saved} }}
resolver_preload {{
{preload}}}
"""
