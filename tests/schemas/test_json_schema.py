import json
from dataclasses import replace

import pytest
from jsonschema import Draft202012Validator

from rigs.programs import CHECKOUT
from trueup_schemas import json_files
from trueup_schemas.base import Struct
from trueup_schemas.json_schema import manifest_schema, type_schema
from trueup_schemas.pools import MachineConfigPool
from trueup_schemas.resource import Conversion, ObjectMeta

POOL = {
    "apiVersion": "machineconfiguration.openshift.io/v1",
    "kind": "MachineConfigPool",
    "metadata": {"name": "infra", "resourceVersion": "7"},
    "spec": {"maxUnavailable": "25%", "nodeSelector": {"matchLabels": {"role": "infra"}}},
}


class Tree(Struct):
    children: "tuple[Tree, ...]" = ()


def test_the_committed_files_are_those_that_the_types_give():
    folder = CHECKOUT / "schemas" / "json"
    committed = {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*.json")}
    wanted = json_files.files()
    stale = [name for name in committed | wanted if committed.get(name) != wanted.get(name)]
    assert not stale, "run `make schemas`"


def test_every_file_is_a_valid_schema_that_stands_alone():
    for name, text in json_files.files().items():
        Draft202012Validator.check_schema(json.loads(text))
        assert "$ref" not in text, name


def test_writing_removes_the_file_of_a_type_that_is_gone(tmp_path):
    (tmp_path / "Gone.json").write_text("{}")
    json_files.write(tmp_path)
    written = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*.json")}
    assert written == set(json_files.files())


@pytest.mark.parametrize(
    ("change", "valid"),
    [
        ({}, True),
        ({"kind": "Node"}, False),
        ({"apiVersion": "v1"}, False),
        ({"metadata": {}}, False),
        ({"spec": {"paused": "yes"}}, False),
    ],
)
def test_a_kinds_schema_judges_whole_manifests(change, valid):
    assert Draft202012Validator(manifest_schema(MachineConfigPool)).is_valid(POOL | change) is valid


def test_a_status_is_described_without_the_address_that_it_is_stored_under():
    status = manifest_schema(MachineConfigPool)["properties"]["status"]
    assert "machineCount" in status["properties"]
    assert not {"name", "uid"} & {*status["properties"], *status["required"]}


def test_an_older_version_has_its_own_fields(monkeypatch):
    class Old(Struct):
        metadata: ObjectMeta
        old_field: int

    older = {"v1alpha1": Conversion(Old, up=dict, down=dict)}
    monkeypatch.setattr(MachineConfigPool, "api", replace(MachineConfigPool.api, older=older))
    schema = manifest_schema(MachineConfigPool, "v1alpha1")
    assert list(schema["properties"]) == ["apiVersion", "kind", "metadata", "oldField", "status"]
    assert schema["properties"]["apiVersion"]["enum"][0].endswith("/v1alpha1")


def test_a_type_that_holds_itself_is_described_one_level_deep():
    assert type_schema(Tree)["properties"]["children"]["items"] == {"type": "object"}
