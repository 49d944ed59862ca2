"""The check of fields agrees with msgspec, which converts the data afterwards."""

import copy

import msgspec
import pytest

from builders import file, machine_config, pool
from trueup.core.documents import fields
from trueup_schemas.base import Struct
from trueup_schemas.enrolment import JoinTokenSpec
from trueup_schemas.generators import Store
from trueup_schemas.ignition import Config
from trueup_schemas.pools import MachineConfigPool

IGNITION = machine_config(
    "a",
    [file("/etc/a", "a", mode=420, user={"id": 0}, overwrite=True)],
    units=[{"name": "a.service", "dropins": [{"name": "a.conf"}]}],
    users=[{"name": "core", "sshAuthorizedKeys": ["a"]}],
).spec.config
POOL = {key: pool().manifest()[key] for key in ("metadata", "spec")}
ODD_VALUES = (None, True, -1, 2**63, -(2**63), 1.0, "", "a", b"a", [], [1], ("a",), {}, {"a": 1})


class Branch(Struct):
    twigs: tuple["Branch", ...] = ()


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@pytest.mark.parametrize(
    ("valid", "schema"), [(IGNITION, Config), (POOL, MachineConfigPool), ({"twigs": []}, Branch)]
)
def test_valid_data_passes_the_check_and_nothing_passes_that_msgspec_refuses(valid, schema):
    data = copy.deepcopy(valid)
    assert not list(fields.check(data, schema))

    for parent, key in list(places(data)):
        before = parent[key]
        for parent[key] in ODD_VALUES:
            if not list(fields.check(data, schema)):
                msgspec.convert(data, schema)
        parent[key] = before


def test_a_type_that_contains_itself_is_checked_at_every_depth():
    [problem] = fields.check({"twigs": [{"twigs": [{"twig": []}]}]}, Branch)
    assert (problem.path, problem.remedy) == ("twigs[0].twigs[0].twig", "did you mean twigs?")


def test_a_final_line_break_does_not_slip_past_a_pattern():
    assert not list(fields.check({"path": "/var/images"}, Store))
    [problem] = fields.check({"path": "/var/images\n"}, Store)
    assert (problem.path, problem.message) == ("path", "has the wrong form")


def test_a_time_that_lacks_its_zone_is_refused_for_that_reason():
    token = {"publicKey": "a", "expires": "2030-01-01T00:00:00"}
    [problem] = fields.check(token, JoinTokenSpec)
    assert (problem.path, problem.message) == ("expires", "has no time zone")
