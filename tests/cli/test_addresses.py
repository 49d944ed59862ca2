import pytest

from trueup.cli.client.addresses import one_object


@pytest.mark.parametrize(
    ("word", "given", "of_context", "key"),
    [
        ("machineset/web", None, "default", "openshift-machine-api/web"),
        ("machine/web-1", None, "default", "openshift-machine-api/web-1"),
        ("machineset/web", None, "lab", "lab/web"),
        ("machineset/web", "default", "lab", "default/web"),
        ("configmap/notes", None, "default", "default/notes"),
        ("mcp/worker", "lab", "default", "worker"),
    ],
)
def test_explain_and_timeline_look_in_the_likely_namespace(word, given, of_context, key):
    assert one_object((word,), given, of_context)["key"] == key
