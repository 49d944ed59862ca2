"""The small languages of the API: patches, selectors, protobuf and ages."""

import contextlib
import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trueup.api.http.errors import HttpError
from trueup.api.resources import patches, protobuf, tables
from trueup.api.resources.scopes import resolve
from trueup.api.resources.selection import Selection
from trueup.api.resources.served import CachedObject

seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)
OWNED = {"data": {"a": "1", "b": "2"}, "ownerReferences": [{"uid": "1"}, {"uid": "2"}]}
WORDS = st.sampled_from(
    ["data", "ownerReferences", "uid", "$patch", "delete", "replace", "$retainKeys", "/data", "/-"]
)
VALUES = st.recursive(
    st.none() | st.integers(0, 1) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=5,
)
OPERATIONS = st.fixed_dictionaries(
    {"op": st.sampled_from(["add", "remove", "move", "copy", "test", "replace"]), "path": VALUES},
    optional={"from": VALUES, "value": VALUES},
)


@pytest.mark.parametrize(
    ("patch", "field", "expected"),
    [
        ({"data": {"a": None, "c": "3"}}, "data", {"b": "2", "c": "3"}),
        ({"data": {"$patch": "replace", "c": "3"}}, "data", {"c": "3"}),
        ({"data": {"$patch": "delete"}}, "data", None),
        ({"data": {"$retainKeys": ["a"]}}, "data", {"a": "1"}),
        (
            {"ownerReferences": [{"uid": "1", "$patch": "delete"}, {"uid": "3"}]},
            "ownerReferences",
            [{"uid": "3"}, {"uid": "2"}],  # as `kubectl patch --local` orders them
        ),
        (
            {"ownerReferences": [{"$patch": "replace"}, {"uid": "3"}]},
            "ownerReferences",
            [{"uid": "3"}],
        ),
    ],
)
def test_a_strategic_patch_follows_its_directives(patch, field, expected):
    assert patches.apply(patches.STRATEGIC_PATCH, OWNED, patch).get(field) == expected


@seeded
@given(VALUES, st.lists(OPERATIONS, max_size=2))
def test_any_patch_is_applied_or_refused_and_leaves_its_target_alone(value, operations):
    target = copy.deepcopy(OWNED)
    for media_type, patch in (
        (patches.MERGE_PATCH, value),
        (patches.STRATEGIC_PATCH, value),
        (patches.JSON_PATCH, value),
        (patches.JSON_PATCH, operations),
    ):
        with contextlib.suppress(HttpError):
            assert isinstance(patches.apply(media_type, target, patch), dict)
    assert target == OWNED


@pytest.mark.parametrize(
    ("selector", "holds"),
    [
        *(
            (selector, True)
            for selector in ("", "a", "a=1", "a == 1", "x.io/b=", "a!=2,c!=2", "!c")
        ),
        *((selector, True) for selector in ("a in (1, 2),x.io/b", "a notin(2)", "c notin (1)")),
        *(
            (selector, False)
            for selector in ("c", "!a", "a=2", "a=", "a!=1", "a=1,c", "a in (2,3)")
        ),
    ],
)
def test_label_selectors(selector, holds):
    served = CachedObject.of("n", {"metadata": {"labels": {"a": "1", "x.io/b": ""}}}, 1)
    selection = Selection.of(resolve("/api/v1/nodes"), {"labelSelector": selector})

    assert selection.selects(served) == holds


@pytest.mark.parametrize("selector", ["a,", ",a", "a b", "a in 1", "a in (1", "=1", "!a=1", "a<2"])
def test_a_malformed_selector_never_selects_everything(selector):
    with pytest.raises(HttpError, match="label selector"):
        Selection.of(resolve("/api/v1/nodes"), {"labelSelector": selector})


def field(number, data):
    return bytes([number << 3 | 2, len(data)]) + data


def enveloped(kind, body):
    return b"k8s\0" + field(1, field(1, b"v1") + field(2, kind)) + field(2, body)


@seeded
@given(st.binary(max_size=12), st.integers(1, 6))
def test_any_protobuf_is_read_or_refused(data, number):
    with contextlib.suppress(HttpError):
        assert protobuf.decode(enveloped(b"Secret", field(number, data)))["kind"] == "Secret"


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (enveloped(b"Pod", b""), "only for Secret"),
        (enveloped(b"Secret", field(9, b"new")), "field 9"),
        (enveloped(b"Secret", field(3, b"Opaque"))[:-1], "not valid protobuf"),
    ],
)
def test_protobuf_that_is_not_understood_is_refused(body, words):
    with pytest.raises(HttpError, match=words):
        protobuf.decode(body)


def test_ages_read_as_in_kubernetes():
    seconds = (-1, 119, 120, 125, 600, 3 * 3600 + 60, 47 * 3600, 49 * 3600, 9 * 86400, 731 * 86400)

    assert " ".join(map(tables.age, seconds)) == "0s 119s 2m 2m5s 10m 3h1m 47h 2d1h 9d 2y1d"
