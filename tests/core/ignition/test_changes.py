import base64
import gzip

import pytest

from builders import file
from rigs.agents import goal
from trueup.core.domain.paths import REGISTRIES
from trueup.core.ignition.changes import Changes, between, kernel_arguments
from trueup.core.ignition.disruption import choose

UNIT = {"name": "a.service", "contents": "[Unit]"}


def changes(old, new):
    return between(goal(**old).spec, goal(**new).spec)


def zipped(path, text):
    data = base64.b64encode(gzip.compress(text.encode())).decode()
    return {"path": path, "contents": {"source": f"data:;base64,{data}", "compression": "gzip"}}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"files": {"/a": "x"}}, {"files": [zipped("/a", "x")]}),
        ({"files": {"/a": "x"}}, {"files": [file("/a", "x", mode=0o644, user={"name": "root"})]}),
        ({"files": {"/a": "xy"}}, {"files": [file("/a", "x", append=[{"source": "data:,y"}])]}),
        ({"kernel_arguments": ("a b",)}, {"kernel_arguments": ("a", "b")}),
        ({"units": [UNIT]}, {"units": [UNIT | {"mask": False}, {"name": "b.service"}]}),
        (
            {"users": [{"name": "core", "groups": ["a", "b"]}]},
            {"users": [{"name": "core", "groups": ["b", "a"], "passwordHash": ""}]},
        ),
    ],
)
def test_the_same_thing_said_another_way_is_no_change(old, new):
    assert not changes(old, new)


def test_each_kind_of_change_is_named_both_ways():
    twin = {"links": [{"path": "/twin", "target": "/a", "hard": True}]}
    old = {"files": {"/a": "1", "/same": ""}, "storage": twin, "kernel_arguments": ("a", "b")}
    new = old | {
        "files": {"/a": "2", "/same": ""},
        "units": [{"name": "a.service", "dropins": [{"name": "1.conf", "contents": "[Unit]"}]}],
        "users": [{"name": "core", "passwordHash": "$6$x"}],
        "kernel_arguments": ("b", "a"),
    }
    expected = Changes({"/a", "/twin"}, {"a.service"}, {"core"}, {"kernel arguments"})
    assert changes(old, new) == changes(new, old) == expected
    assert choose(None, expected).reboot
    assert choose(None, expected).cause == "kernel arguments"


def test_the_targets_images_outrank_the_specs():
    assert between(goal().spec, goal().spec, images=("", "built@sha256:1")).os == {"OS image"}


def test_a_gzipped_registries_conf_is_judged_by_what_it_says():
    search = 'unqualified-search-registries = ["a.example"{}]'
    old = {"files": [zipped(REGISTRIES, search.format(""))]}
    new = {"files": [zipped(REGISTRIES, search.format(', "b.example"'))]}
    assert not choose(None, changes(old, new)).drain
    assert choose(None, changes(new, old)).drain


def test_kernel_arguments_are_split_outside_quotes():
    assert kernel_arguments([' a  b="c d"e a', '"f g"']) == ("a", 'b="c d"e', "a", '"f g"')
