"""Which changes an editor of the pools `web` and `cache` may make, and what a refusal says."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from builders import (
    NOW,
    kubelet_config,
    machine_config,
    mirror_set,
    node,
    policy,
    pool,
    with_metadata,
)
from rigs import teams
from rigs.teams import MINE, join_token, login, machines, os_config, role, shipping
from trueup.api.rules.access import pool_limits
from trueup.api.rules.access.selectors import within
from trueup.api.rules.admission.parsing import parse
from trueup.api.rules.changes.proposal import Proposal
from trueup.core.domain import builtin
from trueup.core.domain.selectors import matches
from trueup.core.domain.view import Draft
from trueup.core.objects.stamping import stamp
from trueup_schemas import catalog, names
from trueup_schemas.core import Namespace
from trueup_schemas.gates import Gate
from trueup_schemas.os_images import Containerfile
from trueup_schemas.policies import After
from trueup_schemas.resource import LabelSelector, ObjectMeta, Requirement

FLEET = [*builtin.RESOURCES, *teams.own_objects(), *teams.others_objects()]
STORED = {f"{type(it).__name__}/{it.metadata.name}": stamp(None, it, NOW) for it in FLEET}
WEB, CACHE = STORED["MachineConfigPool/web"], STORED["MachineConfigPool/cache"]


def refusal(change, also=(), pools=MINE):
    """An object in `change` is written, and a name such as Node/web-0 is deleted."""
    proposal = Proposal(Draft(records=[*STORED.values(), *also]), NOW)
    for each in change if isinstance(change, list) else [change]:
        if isinstance(each, str):
            kind, name = each.split("/")
            stored = proposal.before.all(catalog.kinds()[kind]).values()
            proposal.delete(next(it for it in stored if it.metadata.name == name))
        else:
            new = parse(each).resource if isinstance(each, dict) else each
            old = proposal.before.get(type(new), new.key)
            proposal.put(pool_limits.claimed(old, new, pools))
    return pool_limits.refusal(proposal, pools)


def with_spec(resource, **fields):
    return replace(resource, spec=replace(resource.spec, **fields))


def selector(key, operator, *values):
    return LabelSelector(
        match_expressions=(Requirement(key=key, operator=operator, values=values),)
    )


def roles(*values):
    return selector(names.ROLE_LABEL, "In", *values)


def owned_by(resource, name):
    return with_metadata(resource, owner_references=(STORED[name].as_owner(),))


ALLOWED = {
    "a config": machine_config("a", role="web"),
    "deleting a config": "MachineConfig/web-key",
    "pausing": with_spec(WEB, paused=True),
    "a label of its own": with_metadata(WEB, labels=WEB.metadata.labels | {"kubelet": "big"}),
    "selecting its other role": with_spec(WEB, machine_config_selector=roles("worker", *MINE)),
    "a policy": policy("a", pool_labels={"team": "web"}),
    "a known gate": policy("a", pool_labels={"team": "web"}, gates=(teams.KNOWN_GATE,)),
    "waiting for another": policy("a", pool_labels={"team": "web"}, after=After(pool="db")),
    "a zone that only it counts": node("cache-0", "cache", labels={"zone": "a"}),
    "a kubelet config": kubelet_config("a", {"maxPods": 9})
    | {"spec": {"machineConfigPoolSelector": {"matchLabels": {"team": "web"}}}},
    "moving a node between its pools": node("web-0", "cache"),
    "deleting its node": "Node/cache-0",
    "a join token": join_token("a", "worker", "web"),
    "a new Secret and its use": [login("a"), os_config("cache", push="a")],
    "shipping its Secret": shipping("a", "cache", "web-login"),
    "its pool's entitlement": login("etc-pki-entitlement-web"),
    "rotating its Secret": login("web-login", "new"),
    "keeping a Secret that an admin chose": os_config("web", push="shared-login"),
    "a Secret with its last reader": ["Secret/web-login", "MachineOSConfig/web"],
    "scaling": machines("web", 3),
    "an owner of its own": owned_by(machine_config("a", role="web"), "MachineConfig/web-key"),
    "deleting its empty pool": ["Node/cache-0", "MachineConfigPool/cache"],
}

REFUSED = {
    "another's config": (machine_config("a", role="db"), "would affect pool db"),
    "a config that others inherit": (machine_config("a"), "pools db, worker"),
    "a config for a pool to come": (machine_config("a", role="next"), "pool next"),
    "taking a config": (machine_config("db-key", role="web"), "affects pool db"),
    "deleting another's config": ("MachineConfig/db-key", "pool db"),
    "another's pool": (with_spec(STORED["MachineConfigPool/db"], paused=True), "pool db"),
    "a pool that it was not given": (pool("next"), "pool next"),
    "selecting configs": (with_spec(CACHE, machine_config_selector=roles("cache", "db")), "db"),
    "selecting configs to come": (
        with_spec(CACHE, machine_config_selector=roles("cache", "next")),
        "could take the configs of pool next",
    ),
    "selecting nodes": (with_spec(CACHE, node_selector=selector("rack", "Exists")), "pool db"),
    "selecting nodes to come": (
        [with_spec(CACHE, node_selector=LabelSelector(match_labels=role("next"))), "Node/cache-0"],
        "could take the nodes of pool next",
    ),
    "leaving its nodes to the workers": ("MachineConfigPool/web", "pools db, worker"),
    "leaving a shared budget": (with_metadata(WEB, labels={"team": "web"}), "pool db"),
    "joining a shared budget": (with_metadata(CACHE, labels={"tier": "front"}), "pool db"),
    "another pool's label": (
        with_metadata(CACHE, labels={f"pools.operator.{names.MCO_GROUP}/next": ""}),
        "pool next",
    ),
    "a shared policy": (policy("shared", pool_labels={"team": "web"}), "pool db"),
    "a policy for pools to come": (
        policy("a", machine_config_pool_selector=selector("team", "In", "web", "next")),
        "could come to select the whole fleet",
    ),
    "a new gate": (
        policy("a", pool_labels={"team": "web"}, gates=(Gate(http="https://new.example"),)),
        "a gate that no policy has yet",
    ),
    "a zone in a shared budget": (node("web-0", "worker", "web", labels={"zone": "a"}), "pool db"),
    "a node's role to come": (node("cache-0", "cache", "next"), "pool next"),
    "a join token's role to come": (join_token("a", "cache", "next"), "pool next"),
    "taking a node": (node("worker-0", "web"), "pool worker"),
    "taking a node of no pool": (node("stray", "web"), "none of your pools"),
    "giving a node away": (node("web-0", "master"), "pool master"),
    "a node that two pools claim": (node("web-0", "web", "db"), "pool db"),
    "a join token for another pool": (join_token("a", "db"), "pool db"),
    "a join token that opens more": (join_token("a", "cache", "worker"), "pool worker"),
    "the key of another's join token": (join_token("a", "web", key="db"), "pool db"),
    "another's Secret": (login("db-login"), "pool db"),
    "a shared Secret": (login("shared-login"), "pool db"),
    "the fleet's pull secret": (login("pull-secret", namespace=names.CONFIG_NAMESPACE), "fleet"),
    "reading another's Secret": (os_config("cache", push="db-login"), "pool db"),
    "reading an unused Secret": (os_config("cache", push="unused-login"), "none of your pools"),
    "reading a Secret to come": (os_config("cache", push="next"), "create that first"),
    "leaving a Secret to come": ("Secret/web-login", "still read by MachineOSConfig/web"),
    "a new use of a shared Secret": (os_config("web", "shared-login", "shared-login"), "pool db"),
    "pushing elsewhere with it": (
        os_config("web", "shared-login", repository="r.example/db"),
        "db",
    ),
    "shipping another's Secret": (shipping("a", "web", "db-tls"), "pool db"),
    "shipping what its build pushes with": (shipping("a", "web", "shared-login"), "pool db"),
    "every build's repositories": (login("etc-yum-repos-d"), "the whole fleet"),
    "another's entitlement": (login("etc-pki-entitlement-next"), "pool next"),
    "another's build": (os_config("db", push="web-login"), "pool db"),
    "scaling another's": (machines("db", 3), "pool db"),
    "a new kind of instance": (machines("cache"), "cloud credentials"),
    "another's owner": (owned_by(machine_config("a", role="web"), "MachineConfig/db-key"), "db"),
    "an owner for its pool": (owned_by(CACHE, "MachineConfig/web-key"), "could take it along"),
    "a mirror set": (mirror_set("a", "a.example", ["b.example"]), "including pools db, master"),
    "a kind with no pools": (Namespace(metadata=ObjectMeta(name="a")), "the whole fleet"),
}


@pytest.mark.parametrize("name", ALLOWED)
def test_a_change_within_its_pools_is_allowed(name):
    assert refusal(ALLOWED[name]) == ""


@pytest.mark.parametrize("name", REFUSED)
def test_a_change_that_reaches_further_is_refused_with_the_pool_that_it_would_touch(name):
    change, words = REFUSED[name]
    assert words in refusal(change)


def test_a_deletion_is_judged_with_all_that_it_takes_along_even_if_a_finalizer_delays_it():
    held = with_metadata(STORED["MachineConfig/web-key"], finalizers=("example.com/hold",))
    for dependent, words in (("MachineConfig/db-key", "pool db"), ("Secret/web-login", "is still")):
        also = [held, owned_by(STORED[dependent], "MachineConfig/web-key")]
        assert words in refusal("MachineConfig/web-key", also)


def test_being_given_one_key_of_a_shared_secret_opens_no_other():
    given = stamp(None, shipping("a", "web", "db-tls", "ca.crt"), NOW)

    assert refusal(shipping("a", "cache", "db-tls", "ca.crt"), [given]) == ""
    assert "pool db" in refusal(shipping("a", "web", "db-tls", "tls.key"), [given])


def test_its_own_steps_are_given_its_pools_entitlement_and_never_the_fleets():
    shared, own = login("etc-pki-entitlement"), login("etc-pki-entitlement-web")
    steps = (Containerfile(content="FROM configs\nRUN cat /etc/pki/entitlement/*"),)
    printing = with_spec(STORED["MachineOSConfig/web"], container_file=steps)

    assert refusal(machine_config("a", role="web"), [shared]) == ""
    assert "etc-pki-entitlement affects the whole fleet" in refusal(printing, [shared])
    assert refusal(printing, [shared, own, login("etc-pki-rpm-gpg")]) == ""
    assert "the whole fleet" in refusal("Secret/etc-pki-entitlement-web", [shared, own, printing])


def test_no_node_may_enter_a_pool_that_is_being_deleted():
    going = with_metadata(WEB, finalizers=("example.com/hold",), deletion_timestamp=NOW)
    assert "pool worker" in refusal(node("cache-0", "worker", "web"), [going])


def test_an_editor_of_the_workers_may_not_change_the_pools_that_inherit_from_them():
    for change in (machine_config("a"), kubelet_config("a", {"maxPods": 9})):
        assert "pools db, web" in refusal(change, pools={"worker"})


def test_an_editor_may_create_the_pool_that_it_was_given_if_that_takes_nothing_of_others():
    inheriting = pool("next")
    alone = with_spec(inheriting, machine_config_selector=roles("next"))

    assert refusal([alone, machine_config("a", role="next")], pools={"next"}) == ""
    assert "worker" in refusal(inheriting, pools={"next"})


_KEYS, _VALUES = st.sampled_from("ab"), st.sampled_from("xyz")
_TERMS = st.builds(
    Requirement, key=_KEYS, operator=st.sampled_from(["Exists", "DoesNotExist"])
) | st.builds(
    Requirement,
    key=_KEYS,
    operator=st.sampled_from(["In", "NotIn"]),
    values=st.lists(_VALUES, min_size=1).map(tuple),
)
_SELECTORS = st.builds(LabelSelector, match_expressions=st.lists(_TERMS, max_size=2).map(tuple))


@given(_SELECTORS, _SELECTORS)
def test_a_selector_that_is_within_another_selects_nothing_more(narrow, wide):
    values = (None, *"wxyz")
    every = [{k: v for k, v in (("a", a), ("b", b)) if v} for a in values for b in values]
    more = [labels for labels in every if matches(narrow, labels) and not matches(wide, labels)]
    assert within(narrow, narrow) and not (within(narrow, wide) and more)
