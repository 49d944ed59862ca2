"""A fleet that two teams share. One has the pools `web` and `cache`, and the other has `db`.

`web` and `db` also take the workers' configs, and share a budget. All that the first team must not
learn holds `MARKER`.
"""

import json
from datetime import timedelta

from builders import NOW, file, host_config, machine_config, node, policy, pool, with_metadata
from rigs.machinesets import aws, machine_set
from trueup.core.domain import digests
from trueup_schemas import names
from trueup_schemas.core import Secret
from trueup_schemas.enrolment import JoinToken, JoinTokenSpec
from trueup_schemas.gates import Gate
from trueup_schemas.host_configs import HostFile, KeyReference
from trueup_schemas.machines import Marks
from trueup_schemas.os_images import MachineOSConfig, MachineOSConfigSpec
from trueup_schemas.policies import Topology
from trueup_schemas.pools import MachineConfigPool, PoolSpec
from trueup_schemas.resource import LabelSelector, NameReference, ObjectMeta

MINE = frozenset({"web", "cache"})
MARKER = "hushhush1"
KNOWN_GATE = Gate(http="https://known.example/healthy")
ZONES = Topology(key="zone", one_at_a_time=True)


def role(*pools):
    return {names.NODE_ROLE_PREFIX + name: "" for name in pools}


def login(name, text="own", **metadata):
    data = {".dockerconfigjson": json.dumps({"auths": {"r.example": {"auth": text}}}).encode()}
    metadata = {"namespace": names.MCO_NAMESPACE} | metadata
    return Secret(metadata=ObjectMeta(name=name, **metadata), type="Opaque", data=data)


def os_config(name, push, pull=None, repository="r.example/os"):
    spec = MachineOSConfigSpec(
        machine_config_pool=NameReference(name=name),
        rendered_image_push_spec=f"{repository}:latest",
        rendered_image_push_secret=NameReference(name=push),
        base_image_pull_secret=NameReference(name=pull) if pull else None,
    )
    return MachineOSConfig(metadata=ObjectMeta(name=name), spec=spec)


def join_token(name, *pools, key=None, **spec):
    letters = digests.of_bytes((key or name).encode())[:55].translate(str.maketrans("0189", "WXYZ"))
    expires = NOW + timedelta(days=36500)
    spec |= {"public_key": f"U{letters.upper()}", "expires": expires, "node_labels": role(*pools)}
    return JoinToken(metadata=ObjectMeta(name=name), spec=JoinTokenSpec(**spec))


def machines(name, replicas=0):
    return machine_set(name, aws("ami-1"), replicas, machine={"metadata": Marks(labels=role(name))})


def private(name, pool_name, text=MARKER):
    return machine_config(name, [file(f"/etc/{name}", text, mode=0o600)], role=pool_name)


def shipping(name, pool_name, secret, key=".dockerconfigjson"):
    """A HostConfig that puts a key of a `login` on a pool's nodes."""
    reference = KeyReference(namespace=names.MCO_NAMESPACE, name=secret, key=key)
    return host_config(
        name, HostFile(path=f"/etc/{name}", secret_key_ref=reference), role=pool_name
    )


def own_objects():
    selectors = {
        "machine_config_selector": LabelSelector(match_labels={names.ROLE_LABEL: "cache"}),
        "node_selector": LabelSelector(match_labels=role("cache")),
    }
    return [
        with_metadata(pool("web"), labels={"team": "web", "tier": "front"}),
        MachineConfigPool(metadata=ObjectMeta(name="cache"), spec=PoolSpec(**selectors)),
        node("web-0", "worker", "web"),
        node("cache-0", "cache"),
        private("web-key", "web", "own"),
        login("web-login"),
        os_config("web", push="shared-login", pull="web-login"),
        machines("web"),
    ]


def others_objects():
    return [
        with_metadata(pool("db"), labels={"team": "db", "tier": "front"}),
        node("db-0", "worker", "db", labels={"rack": "a"}),
        node("worker-0"),
        node("master-0", "master"),
        node("stray", "none"),
        machine_config(
            "base", {"/etc/motd": "hello\n"}, os_image_url=f"r.example/a@sha256:{'0' * 64}"
        ),
        private("db-key", "db"),
        private("master-key", "master"),
        private("parked-key", "future"),
        policy("shared", pool_labels={"tier": "front"}, max_unavailable=1, topology=ZONES),
        policy("for-db", pool_labels={"team": "db"}, gates=(KNOWN_GATE,)),
        *(login(name, MARKER) for name in ("db-login", "shared-login", "unused-login")),
        os_config("db", push="shared-login", pull="db-login"),
        login("db-tls", MARKER),
        shipping("db-tls", "db", "db-tls"),
        host_config("db-text", HostFile(path="/etc/text", text=MARKER, mode=0o600), role="db"),
        join_token("db", "db"),
        machines("db"),
    ]
