"""Each field of upstream's CRDs is read, or is refused for a reason that is true."""

import re

import pytest
import yaml

from builders import kubelet_config
from trueup.api.rules.admission.parsing import parse
from trueup.core.domain.builtin import RESOURCES
from trueup.core.domain.refusal import Refused
from trueup.core.domain.view import Draft
from trueup.core.ignition import contents
from trueup.render.rules.inputs import selected
from trueup.render.rules.rendering import render
from trueup_schemas.catalog import kinds
from trueup_schemas.pools import MachineConfigPool

MISREAD = re.compile(r"is not a known (field|value)|is .*, not (a |true)")
# Upstream's schemas let these be left out, and its controllers then do nothing or report an error.
NEEDED = {
    "ContainerRuntimeConfig": {"spec.machineConfigPoolSelector"},
    "KubeletConfig": {"spec.machineConfigPoolSelector"},
    "MachineSet": {"spec.selector", "spec.template"},
}
# Upstream lists the values of these in prose alone.
EXAMPLES = {
    "operator": "Exists",
    "effect": "NoSchedule",
    "logLevel": "info",
    "timeAdded": "2026-01-01T00:00:00Z",
}


def values(schema, name=""):
    """Values that between them have every field and choice. The first has only what is required."""
    if "enum" in schema:
        yield from schema["enum"]
    elif "properties" in schema:
        properties = schema["properties"]
        least = {key: next(values(properties[key], key)) for key in schema.get("required", ())}
        yield least
        for key, inner in properties.items():
            yield from (least | {key: value} for value in values(inner, key))
    elif "items" in schema:
        yield from ([item] for item in values(schema["items"]))
    elif schema.get("x-kubernetes-int-or-string"):
        yield from (1, "1")
    else:
        plain = {"string": EXAMPLES.get(name, "/a"), "integer": 1, "boolean": True}
        yield plain.get(schema.get("type"), {})


def problems(manifest):
    try:
        parse(manifest)
    except Refused as refusal:
        return refusal.problems
    return ()


def test_no_field_or_choice_of_an_upstream_crd_is_unknown(shared_dir):
    tried, mismatches = 0, set()
    for path in (shared_dir / "crds").glob("*.yaml"):
        crd = yaml.load(path.read_bytes(), yaml.CSafeLoader)["spec"]
        kind, [version] = crd["names"]["kind"], crd["versions"]
        if kind not in kinds():
            continue
        head = {"apiVersion": f"{crd['group']}/{version['name']}", "kind": kind}
        for spec in values(version["schema"]["openAPIV3Schema"]["properties"]["spec"]):
            tried += 1
            for problem in problems(head | {"metadata": {"name": "a"}, "spec": spec}):
                demanded = problem.remedy == "add it" and problem.path not in NEEDED.get(kind, ())
                if demanded or MISREAD.match(problem.message):
                    mismatches.add(f"{kind} {problem}")
    assert sorted(mismatches) == []
    assert tried > 200


def settings(**spec):
    head = {"apiVersion": "operator.openshift.io/v1", "kind": "MachineConfiguration"}
    return head | {"metadata": {"name": "cluster"}, "spec": spec}


def test_the_fields_that_all_operators_share_are_kept():
    manifest = settings(
        failedRevisionLimit=5,
        succeededRevisionLimit=-1,
        forceRedeploymentReason="",
        observedConfig={},
        unsupportedConfigOverrides={"a": 1},
    )
    assert parse(manifest).resource.manifest()["spec"] == manifest["spec"]


def test_a_name_in_a_machine_sets_template_is_kept():
    template = {
        "metadata": {"name": "a", "namespace": "b", "labels": {"set": "a"}},
        "spec": {"metadata": {"generateName": "a-"}, "providerSpec": {"value": {"kind": "A"}}},
    }
    manifest = {
        "apiVersion": "machine.openshift.io/v1beta1",
        "kind": "MachineSet",
        "metadata": {"name": "a", "namespace": "b"},
        "spec": {"selector": {"matchLabels": {"set": "a"}}, "template": template},
    }
    assert parse(manifest).resource.manifest()["spec"]["template"] == template


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        (settings(managementState="Unmanaged"), "pause pools instead"),
        (
            settings(bootImageSkewEnforcement={"mode": "Manual", "manual": {"mode": "OCPVersion"}}),
            "trueup has none to block",
        ),
    ],
)
def test_what_trueup_cannot_do_is_refused_as_that(manifest, words):
    [problem] = problems(manifest)
    assert words in str(problem)


def kubelet_file(profile):
    parsed = parse(kubelet_config("a", {}, tlsSecurityProfile=profile))
    view = Draft(records=[*RESOURCES, parsed.resource])
    spec = render("worker", selected(view, view.get(MachineConfigPool, "worker"))).spec
    [conf] = (file for file in spec.config.storage.files if file.path.endswith("kubelet.conf"))
    return yaml.safe_load(contents.file_bytes(conf)), [warning.path for warning in parsed.warnings]


@pytest.mark.parametrize(
    ("profile", "ignored"),
    [
        ({}, []),
        ({"intermediate": {}}, []),
        ({"modern": {}}, ["spec.tlsSecurityProfile.modern"]),
        ({"custom": {"minTLSVersion": "VersionTLS10"}}, ["spec.tlsSecurityProfile.custom"]),
    ],
)
def test_a_tls_profile_with_no_type_is_intermediate(profile, ignored):
    intermediate, _ = kubelet_file({"type": "Intermediate"})
    assert kubelet_file(profile) == (intermediate, ignored)


def test_a_custom_tls_profile_with_no_version_starts_at_1_2():
    conf, _ = kubelet_file({"type": "Custom", "custom": {"ciphers": ["AES128-SHA"]}})
    assert conf["tlsMinVersion"] == "VersionTLS12"
