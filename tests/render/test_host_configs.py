"""HostConfigs are merged as MachineConfigs are, and name a Secret's value without holding it."""

import msgspec
import pytest
from msgspec.structs import replace

from builders import NOW, host_config, machine_config, secret, secret_file, with_metadata
from trueup.api.rules.admission.parsing import parse
from trueup.api.rules.changes.proposal import Proposal
from trueup.api.rules.plan.planner import Planner
from trueup.core.domain.refusal import Refused
from trueup.core.ignition.contents import file_bytes
from trueup.core.ignition.image_entries import etc_copies
from trueup_schemas.assignments import Assignment, Report
from trueup_schemas.core import ConfigMap, Secret
from trueup_schemas.host_configs import HostFile, KeyReference
from trueup_schemas.ignition import RenderedSpec
from trueup_schemas.names import PER_NODE
from trueup_schemas.resource import ObjectMeta

KEY = host_config("50-web", secret_file("/etc/web.key", "tls"))
HASH = "a" * 64


@pytest.fixture
def table(table):
    table.fleet(1)
    return table


def target(table):
    return table.get(Assignment, "worker-0").target


def rendered(table):
    return msgspec.json.decode(table.blobs[target(table).blob], type=RenderedSpec)


def files(table):
    return {f.path: (file_bytes(f), f.mode) for f in rendered(table).config.storage.files}


def test_it_takes_its_place_among_the_machineconfigs_by_name(table):
    table.apply(
        machine_config("10-a", {"/etc/a": "early", "/etc/b": "early"}),
        host_config("50-b", HostFile(path="/etc/a", text="mine"), HostFile(path="/etc/b", text="")),
        machine_config("90-c", {"/etc/b": "late"}),
    )
    table.waves()

    assert files(table) == {"/etc/a": (b"mine", None), "/etc/b": (b"late", None)}
    kinds = [source.kind for source in table.status().configuration.source]
    assert kinds == ["MachineConfig", "HostConfig", "MachineConfig"]
    assert target(table).needs == ()


@pytest.mark.parametrize(
    ("given", "owner"), [(33, (33, None)), ("33", (33, None)), ("3d", (None, "3d"))]
)
def test_an_owner_of_digits_alone_is_an_id(table, given, owner):
    table.apply(host_config("a", HostFile(path="/etc/a", text="", user=given, group=given)))
    [file] = rendered(table).config.storage.files
    assert (file.user.id, file.user.name) == (file.group.id, file.group.name) == owner


def test_of_two_versions_of_a_package_the_later_config_wins(table):
    table.apply(
        host_config("a", packages=["vim", "chrony=1"]), host_config("b", packages=["chrony=2"])
    )
    assert rendered(table).packages == ("chrony=2", "vim")


def test_a_config_maps_value_is_followed(table):
    reference = KeyReference(namespace="default", name="app", key="conf")
    table.apply(host_config("app", HostFile(path="/etc/app", config_map_key_ref=reference)))
    for text in ("one", "two"):
        table.apply(
            ConfigMap(metadata=ObjectMeta(name="app", namespace="default"), data={"conf": text})
        )
        assert files(table) == {"/etc/app": (text.encode(), 0o600)}


def test_only_a_change_of_the_key_itself_gives_a_new_target(table):
    table.apply(secret("tls", key="one"), KEY)
    first = target(table)

    table.apply(with_metadata(secret("tls", key="one", other="x"), labels={"a": "b"}))
    assert target(table) == first
    table.apply(secret("tls", key="two"))
    assert target(table) != first
    table.remove(Secret, "default/tls")
    table.apply(secret("tls", key="one"))
    assert target(table) == first


def test_what_a_node_fetches_is_in_no_image_and_goes_to_no_released_agent(table):
    download = HostFile(path="/etc/big", url="https://files.test/big", sha256=HASH)
    table.apply(
        secret("tls", key="one"),
        KEY,
        with_metadata(host_config("60-big", download), annotations={PER_NODE: "true"}),
    )
    assert etc_copies(rendered(table)) == {}

    table.says("worker-0", facts=replace(table.get(Report, "worker-0").facts, capabilities=()))
    assert table.granted == []
    assert "needs fetched-files" in table.condition("Degraded").message


@pytest.mark.parametrize(
    ("there", "lack"), [([], "does not exist"), ([secret("tls")], "has no key key")]
)
def test_a_missing_secret_is_accepted_disrupts_no_node_and_clears_by_itself(table, there, lack):
    table.apply(*there)
    proposal = Proposal(table, NOW)
    proposal.put(KEY)
    assert any(lack in str(warning) for warning in proposal.admit())
    assert not list(proposal.render_failures())

    table.apply(KEY)
    assert table.granted == []
    assert (
        f"50-web needs the Secret default/tls, which {lack}" in table.condition("Degraded").message
    )

    table.apply(secret("tls", key="one"))
    assert (table.granted, table.condition("Degraded").status) == (["worker-0"], "False")


def test_a_plan_shows_a_rotation_and_a_package_and_no_value(table):
    table.apply(secret("tls", key="old value"), KEY)
    table.waves()
    planner = Planner(table, table.blobs)
    planner.put(secret("tls", key="new value"))
    planner.put(host_config("tools", packages=["vim"]))

    (plan,) = planner.plan(NOW, show_private=True).pools

    assert [it.name for it in plan.differences] == ["/etc/web.key", "package vim"]
    assert (plan.nodes[0].files, plan.nodes[0].packages) == (("/etc/web.key",), ("vim",))
    assert " value" not in repr(plan)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"files": [{"path": "/etc/a"}]}, "spec.files[0]: has 0 of text"),
        ({"files": [{"path": "etc/a", "text": ""}]}, "spec.files[0].path: 'etc/a' is relative"),
        ({"files": [{"path": "/etc/a", "text": "", "mode": 644}]}, "did you mean 0644"),
        ({"files": [{"path": "/etc/a", "text": "", "user": "-x"}]}, "spec.files[0].user:"),
        ({"files": [{"path": "/a", "text": ""}, {"path": "/a", "text": ""}]}, "spec.files[1].path"),
        (
            {"files": [{"path": "/a", "text": ""}, {"path": "/a/b", "text": ""}]},
            "both in HostConfig x",
        ),
        ({"files": [{"path": "/a", "url": "https://a.test/b"}]}, "sha256: is missing"),
        ({"files": [{"path": "/a", "url": "file:///etc/shadow", "sha256": HASH}]}, "is not a URL"),
        ({"files": [{"path": "/a", "secretKeyRef": {"name": "a", "key": "b"}}]}, "namespace"),
        *(
            ({"packages": [bad]}, "is not a package")
            for bad in ("-y", "vim-", "a b", "a*", "./a.deb")
        ),
        ({"packages": ["vim", "vim=2"]}, "repeats vim"),
    ],
)
def test_bad_input_is_refused_with_its_field(spec, words):
    with pytest.raises(Refused) as refusal:
        parse(host_config("x").manifest() | {"spec": spec})
    assert words in str(refusal.value)


def test_a_machineconfig_cannot_name_a_secret():
    file = {"path": "/etc/a", "contents": {"source": "secret://default/tls/key#1"}}
    with pytest.raises(Refused, match="is not a data URL"):
        parse(machine_config("x", [file]).manifest())
