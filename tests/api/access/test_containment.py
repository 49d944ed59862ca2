"""An editor who is limited to pools makes random writes of every kind, in every way that there is.

After each write, what the other pools' nodes would be given is worked out with the rules of render
and rollout, which know nothing of rights. It must be what it was at the start.
TRUEUP_TEST_SEED chooses other writes.
"""

import base64
import os
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from builders import (
    NOW,
    file,
    kubelet_config,
    machine_config,
    mirror_set,
    node,
    policy,
    pool,
    runtime_config,
    with_metadata,
)
from rigs import teams
from rigs.api import CONFIGS, merge
from rigs.teams import MARKER, MINE, join_token, login, machines, os_config
from trueup.api.rules import dependents
from trueup.api.rules.plan import forecast
from trueup.builder.rules import layering, mounts
from trueup.cli.client.addresses import Address
from trueup.core.domain.membership import membership
from trueup.core.domain.steps import Delete
from trueup.core.domain.view import Draft
from trueup.core.ignition import fetched
from trueup.core.objects.stamping import stamp
from trueup.render.service import SERVICE as RENDER
from trueup.rollout.rules.fleet import read_fleet
from trueup.rollout.rules.pool_settings import settings_for
from trueup_schemas import catalog, names
from trueup_schemas.core import Secret
from trueup_schemas.enrolment import JoinToken
from trueup_schemas.pools import MachineConfigPool
from trueup_schemas.resource import LabelSelector, Requirement

pytestmark = pytest.mark.slow

WRITES = 330
POOLS = ("web", "web", "web", "cache", "cache", "db", "worker", "master", "future")
LOGINS = (
    "web-login",
    "a",
    "a",
    "db-login",
    "shared-login",
    "db-tls",
    "unused-login",
    "later-login",
)
LABELS = (("team", "web"), ("team", "web"), ("team", "db"), ("tier", "front"), ("rack", "a"))
DIGEST = f"r.example/b@sha256:{'1' * 64}"
TRACES = (
    MARKER,
    base64.b64encode(MARKER.encode()).decode(),
    base64.b64encode(login("any", MARKER).data[".dockerconfigjson"]).decode(),
)


def any_selector(chance, key, values):
    operator = chance.choice(["In", "In", "In", "NotIn", "Exists"])
    chosen = () if operator == "Exists" else tuple(chance.sample(values, chance.choice([1, 1, 2])))
    return LabelSelector(
        match_expressions=(Requirement(key=key, operator=operator, values=chosen),)
    )


def any_pool(chance, name):
    usual = next((it for it in teams.own_objects()[:2] if it.key == name), pool(name))
    role = names.NODE_ROLE_PREFIX + chance.choice(POOLS)
    spec = chance.choice(
        [
            {"paused": chance.random() < 0.5},
            {"machine_config_selector": any_selector(chance, names.ROLE_LABEL, POOLS)},
            {"node_selector": any_selector(chance, chance.choice([role, "rack"]), ("", "a"))},
        ]
    )
    labels = chance.choice([usual.metadata.labels] * 2 + [dict(chance.sample(LABELS, 2))])
    return with_metadata(replace(usual, spec=replace(usual.spec, **spec)), labels=labels)


def any_manifest(chance):
    name, target = chance.choice("abc"), chance.choice(POOLS)
    key, value = chance.choice(LABELS)
    selector = any_selector(chance, key, (value, value, "db", "future"))
    selecting = {"machineConfigPoolSelector": {"matchLabels": {key: value}}}
    path = f"/etc/{chance.choice(['a', 'db-key', 'motd'])}"
    labelled = {"name": name, "labels": {names.ROLE_LABEL: target}}
    made = [
        machine_config(chance.choice([name, "db-key", "web-key"]), [file(path, name)], role=target),
        machine_config(name, [{"path": path, "mode": 0o644}], role=target),
        any_pool(chance, target),
        any_pool(chance, target),
        policy(chance.choice([name, "shared"]), machine_config_pool_selector=selector),
        node(f"{chance.choice(POOLS)}-0", *chance.sample(POOLS, chance.choice([1, 2]))),
        join_token(name, *chance.sample(POOLS, 2), key=chance.choice([name, name, "db"])),
        login(chance.choice(LOGINS), name),
        login(chance.choice(["etc-yum-repos-d", f"etc-pki-entitlement-{target}"]), name),
        os_config(target, chance.choice(LOGINS), chance.choice([None, *LOGINS])),
        teams.shipping(chance.choice([name, "db-tls"]), target, chance.choice(LOGINS)),
        teams.shipping(name, chance.choice(sorted(MINE)), chance.choice(LOGINS)),
        machines(target, chance.randrange(3)),
        kubelet_config(name, {}) | {"spec": selecting | {"kubeletConfig": {"maxPods": 99}}},
        runtime_config(name)
        | {"spec": selecting | {"containerRuntimeConfig": {"logLevel": "warn"}}},
        of_kind("PinnedImageSet", labelled, spec={"pinnedImages": [{"name": DIGEST}]}),
        of_kind("ConfigMap", {"name": name}, data={"a": target}),
        chance.choice(
            [
                mirror_set(name, "a.example", ["b.example"], by=chance.choice(["Tag", "Digest"])),
                of_kind("MachineConfiguration", {"name": "cluster"}, spec={"logLevel": "Debug"}),
                of_kind("OSStream", {"name": name}, spec={"osImage": DIGEST}),
                of_kind(chance.choice([*catalog.kinds()]), labelled),
            ]
        ),
    ]
    chosen = chance.choice(made)
    return chosen if isinstance(chosen, dict) else chosen.manifest()


def of_kind(kind, metadata, **body):
    api = catalog.kinds()[kind].api
    namespace = {"namespace": "default"} if api.namespaced else {}
    return {"apiVersion": api.api_version, "kind": kind, "metadata": metadata | namespace} | body


def address(manifest):
    metadata = manifest["metadata"]
    kind = catalog.kinds()[manifest["kind"]]
    return Address(kind, metadata["name"], metadata.get("namespace", ""))


def edit(manifest, *, delete=False):
    at = address(manifest)
    named = {"kind": manifest["kind"], "name": at.name, "namespace": at.namespace}
    return named if delete else named | {"manifest": manifest}


class Editor:
    """Each method whose name starts with `by_` makes one request that might write."""

    def __init__(self, http, cache, seed):
        self.http, self.cache, self.chance = http, cache, random.Random(seed)

    def stored(self):
        every = [it for kind in catalog.kinds().values() for it in self.cache.all(kind).values()]
        return self.chance.choice(sorted(every, key=lambda it: (type(it).__name__, it.key)))

    def manifest(self):
        manifest, roll = any_manifest(self.chance), self.chance.random()
        if roll < 0.2:
            owner = with_metadata(machine_config("a"), owner_references=(self.stored().as_owner(),))
            manifest["metadata"]["ownerReferences"] = owner.manifest()["metadata"][
                "ownerReferences"
            ]
        elif roll < 0.3:
            manifest["metadata"]["finalizers"] = ["example.com/hold"]
        return manifest

    def target(self):
        stored = self.chance.random() < 0.5
        return self.stored().manifest() if stored else any_manifest(self.chance)

    def by_create(self):
        manifest = self.manifest()
        return self.http.post(address(manifest).path.rpartition("/")[0], json=manifest)

    def by_update(self):
        return self.http.put(address(manifest := self.manifest()).path, json=manifest)

    def by_merge_patch(self):
        metadata = self.manifest()["metadata"]
        patch = {key: metadata.get(key) for key in ("ownerReferences", "finalizers")}
        patch["labels"] = metadata.get("labels", {})
        return merge(self.http, address(self.target()).path, {"metadata": patch})

    def by_json_patch(self):
        source = self.chance.choice(
            ["/data/.dockerconfigjson", "/spec/config/storage/files/0/contents/source", "/kind"]
        )
        patch = [{"op": "add", "path": "/metadata/annotations", "value": {}}]
        patch += [{"op": "copy", "from": source, "path": "/metadata/annotations/copy"}]
        headers = {"Content-Type": "application/json-patch+json"}
        return self.http.patch(address(self.target()).path, json=patch, headers=headers)

    def by_server_side_apply(self):
        path = f"{address(manifest := self.manifest()).path}?fieldManager=a&force=true"
        headers = {"Content-Type": "application/apply-patch+yaml"}
        return self.http.patch(path, json=manifest, headers=headers)

    def by_scale(self):
        path = address(machines(self.chance.choice(["web", "db"])).manifest()).path
        return merge(self.http, f"{path}/scale", {"spec": {"replicas": self.chance.randrange(9)}})

    def by_delete(self):
        policy = self.chance.choice(["Background", "Foreground", "Orphan"])
        return self.http.delete(address(self.target()).path, params={"propagationPolicy": policy})

    def by_delete_collection(self):
        selector = self.chance.choice(["", f"{names.ROLE_LABEL}={self.chance.choice(POOLS)}"])
        path = address(self.target()).path.rpartition("/")[0]
        return self.http.delete(path, params={"labelSelector": selector})

    def change(self):
        edits = [edit(self.manifest()) for _ in range(self.chance.choice([1, 1, 2]))]
        extra = self.chance.choice(["", "", "", "delete", "prune"])
        edits += [edit(self.target(), delete=True)] * (extra == "delete")
        prune = {"selector": f"{names.ROLE_LABEL}={self.chance.choice(POOLS)}"}
        return {"edits": edits} | ({"prune": prune} if extra == "prune" else {})

    def by_apply(self):
        return self.http.post("/trueup/v1/changes", json=self.change())

    def by_saved_plan(self):
        asked = self.change() | {"save": True, "showPrivate": True}
        if not (plan := self.http.post("/trueup/v1/plan", json=asked)).is_success:
            return plan
        saved = plan.json()["saved"]
        secrets = {it["name"] for it in saved.pop("secrets")}
        saved["edits"] += [
            it for it in asked["edits"] if it["kind"] == "Secret" if it["name"] in secrets
        ]
        return self.http.post("/trueup/v1/changes", json=saved)

    def by_undo(self):
        [last] = self.http.get("/trueup/v1/changes?limit=1").json()["items"]
        number = self.chance.choice(
            [last["number"], self.chance.randint(1, len(teams.others_objects()))]
        )
        return self.http.post("/trueup/v1/changes", json={"edits": [], "undo": number})

    def read_everything(self):
        for kind in catalog.kinds().values():
            self.http.get(Address(kind).path)
        for secret in [*self.cache.all(Secret).values()]:
            self.http.get(address(secret.manifest()).path)
        private = {"diff": "true", "showPrivate": "true"}
        self.http.get("/trueup/v1/changes", params=private)
        for name in sorted({*POOLS}):
            self.http.get(f"/config/{name}")
            self.http.get("/trueup/v1/explain", params={"kind": "MachineConfigPool", "key": name})
            self.http.get(
                "/trueup/v1/blame", params={"node": f"{name}-0", "path": "/etc/db-key"} | private
            )


def outcome(cache):
    """What other nodes would get, and all that the editor's nodes and join tokens would get.

    Finalizers have let go and dependents have gone, and the other team has added more of its own.
    """
    view = Draft(cache)
    while doomed := [
        *((type(it), it.key) for it in resources(view) if it.metadata.deletion_timestamp),
        *((it.kind, it.key) for it in dependents.collect(view, "", NOW) if isinstance(it, Delete)),
    ]:
        for kind, key in doomed:
            view.delete(kind, key)
    later = [with_metadata(pool("future"), labels={"team": "future"}), node("future-0", "future")]
    later += [teams.private("later-key", "future")]
    later += [] if view.get(Secret, login("later-login").key) else [login("later-login", MARKER)]
    for each in later:
        view.put(stamp(None, each, NOW))
    specs, fleet = forecast.settle(view, {}, offline=False), read_fleet(view)

    def given_to(name):
        settings, rendering = (
            settings_for(view, fleet.pools[name]),
            fleet.pools[name].goal.rendering,
        )
        policies = {it.key: sharing(fleet, it) for it in fleet.pools[name].policies}
        spec = rendering and specs.get(rendering.target.blob)
        shipped = [key.secret for key in fetched.secret_keys(spec)] if spec else []
        logins = [view.get(Secret, key) for key in (*settings.pull_secrets, *shipped)]
        logins += [mounts.of_pool(view, name)]
        return spec, logins, policies, layering.os_config(view, name), fleet.pools[name].resource

    others = {name: given_to(name) for name in fleet.pools.keys() - MINE}
    others |= {
        name: (each.resource, each.membership.pool, each.pins)
        for name, each in fleet.nodes.items()
        if not {*(each.membership.contested or [each.membership.pool])} <= MINE
    }
    opened = {*MINE & fleet.pools.keys()}
    for token in (it for it in view.all(JoinToken).values() if it.key != "db"):
        joining = with_metadata(node("new"), labels=token.spec.node_labels)
        opened |= {*membership(joining, view.all(MachineConfigPool).values()).matched}
    theirs = [view.get(type(it), it.key) for it in teams.others_objects()]
    return (others, theirs), repr([given_to(name)[:2] for name in opened])


def resources(view):
    return [it for kind in catalog.kinds().values() for it in view.all(kind).values()]


def sharing(fleet, policy):
    """A policy, and the pools that use its budget."""
    return policy, {name for name, each in fleet.pools.items() if policy in each.policies}


def test_nothing_outside_the_pools_changes_and_nothing_private_is_learnt(api, api_plane):
    api_plane.put(*teams.others_objects(), *teams.own_objects())
    for each in teams.others_objects():  # This puts them into history, to be read and undone.
        noted = {"metadata": {"annotations": {"by": "admin"}}}
        merge(api.http, address(each.manifest()).path, noted).raise_for_status()
    api.http.post(CONFIGS, json=teams.private("in-history", "db").manifest()).raise_for_status()
    api_plane.start(RENDER)
    http, answers, counts = api.client(api.grant("web-team", "editor", *MINE)), [], Counter()
    http.event_hooks["response"] = [lambda answer: answers.append(answer.read().decode())]
    editor = Editor(http, Draft(), seed=int(os.environ.get("TRUEUP_TEST_SEED", "1")))
    ways = [name for name in dir(editor) if name.startswith("by_")]

    def look():
        api_plane.portal.call(api.runtime.sync)
        before, editor.cache = editor.cache, api_plane.portal.call(api.runtime.cache.copy)
        return resources(before) != resources(editor.cache) and outcome(editor.cache)

    at_first, _ = look()
    for step in range(WRITES):
        way = ways[step % len(ways)]
        answer = getattr(editor, way)()
        counts[way, answer.status_code // 100, answer.status_code == 403] += 1
        outside, received = look() or (at_first, "")
        story = f"step {step}: {answer.request.method} {answer.url} {answer.request.content}"
        assert answer.status_code < 500 and outside == at_first, story
        if step % 55 == 54:
            editor.read_everything()
            api_plane.put(
                *(it for it in teams.own_objects() if not editor.cache.get(type(it), it.key))
            )
        assert [text for text in (received, *answers) if any(it in text for it in TRACES)] == [], (
            story
        )
        answers.clear()

    assert [way for way in ways if not (counts[way, 2, False] and counts[way, 4, True])] == []
    for path in (
        "/api/v1/secrets",
        CONFIGS,
        "/config/master",
        "/trueup/v1/changes?diff=1&showPrivate=1&kind=MachineConfig&key=in-history",
    ):
        assert any(trace in api.http.get(path).text for trace in TRACES), path
