"""trueup and `ignition-validate` agree on what is valid, and all that is served passes it."""

import os
import re
from random import Random

import pytest

from builders import machine_config
from rigs.ignition import SHAPES, known_versions, objection, random_config
from trueup.api.rules.admission.parsing import parse
from trueup.core.domain.refusal import Refused
from trueup.core.ignition.first_boot import first_boot
from trueup.render.rules.rendering import render

ROUNDS = int(os.environ.get("TRUEUP_IGNITION_ROUNDS", "150"))

# What the validator lets through though it cannot work, so that trueup alone refuses it.
ONLY_OURS = {
    r"does not match the contents|is not gzip data": "Ignition fails when it reads the contents",
    r"is beneath the file|is a hard link to|is the link itself": "Ignition fails when it writes",
    r"is not normalised": "newer validators refuse it",
    r"/etc/trueup": "the served config writes a file of its own there",
    r"is not a (user or group|device) name": "useradd or cryptsetup fails",
    r"is a malformed section header": "systemd does not load the unit",
    r"is over 2047 bytes": "Ignition notices it only at some places in a file",
    r"is a malformed data URL": "the media type has no subtype",
    r"custom: is incomplete|target: is missing": "3.3 and later refuse it",
    r"another partition of this disk is deleted": "validators before 2.27 refuse it",
}


def accepted(config, name="50-a"):
    return parse(machine_config(name).manifest() | {"spec": {"config": config}}).resource


def refusals(config):
    try:
        accepted(config)
    except Refused as refusal:
        return [str(problem) for problem in refusal.problems]
    return []


def is_unused_custom_pin(config, said):
    """3.2 alone objects to a custom pin that is there but unset. trueup never serves one."""
    lines = [line for line in said.splitlines() if line.startswith("error")]
    return (
        config["ignition"]["version"] == "3.2.0"
        and lines
        and all("custom clevis config with" in x for x in lines)
    )


def unit(text):
    units = [{"name": "nap.service", "contents": text}]
    return {"ignition": {"version": "3.2.0"}, "systemd": {"units": units}}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[Service]\nExecStart=/bin/sleep \\ \n  30\n", "line 2 has a space after its backslash"),
        ("[Service]\r\nExecStart=/bin/sleep \\\r\n  30\r\n", "line 2 ends in a backslash and CRLF"),
        ("[Service]\nExecStart=/bin/sleep \\\n# long\n  30\n", "line 3 is a comment within"),
        ("Description=a [b] c\n[Service]\n", "line 1 has a '[' that Ignition takes for a header"),
    ],
)
def test_a_unit_that_ignition_rejects_is_refused_with_its_cause(text, words):
    assert objection(unit(text))
    assert [words in refusal for refusal in refusals(unit(text))] == [True]


def test_a_unit_that_ignition_takes_passes_with_a_warning_of_the_line_that_systemd_skips():
    config = unit("[Service]\n#ExecStart=/bin/sleep \\\n  30\nExecStart=/bin/true\n")
    assert not objection(config)
    [warning] = parse(machine_config("a").manifest() | {"spec": {"config": config}}).warnings
    assert "line 3 is not KEY=VALUE, so systemd skips it" in str(warning)


def test_configs_that_merge_into_what_ignition_rejects_do_not_render():
    def disk(name, number, start):
        partitions = [{"number": number, "startMiB": start, "sizeMiB": 100}]
        return machine_config(
            name, storage={"disks": [{"device": "/dev/vdb", "partitions": partitions}]}
        )

    assert render("worker", [disk("a", 1, 100), disk("b", 2, 200)])
    with pytest.raises(Refused, match="inside another partition, once MachineConfigs a, b are"):
        render("worker", [disk("a", 1, 100), disk("b", 2, 199)])


@pytest.mark.slow
@pytest.mark.parametrize("part", SHAPES)
def test_both_refuse_the_same_random_configs(part):
    random, verdicts = Random(part), set()
    for _ in range(ROUNDS):
        config = random_config(part, random)
        ours, theirs = refusals(config), objection(config)
        if theirs:
            assert ours or is_unused_custom_pin(config, theirs), (config, theirs)
        else:
            assert [x for x in ours if not re.search("|".join(ONLY_OURS), x)] == [], config
        verdicts.add(bool(ours))
    assert verdicts == {True, False}


@pytest.mark.slow
@pytest.mark.parametrize("part", SHAPES)
def test_whatever_is_served_of_random_merged_configs_is_valid(part):
    random, served = Random(f"served {part}"), 0
    for _ in range(ROUNDS):
        configs = [random_config(part, random) for _ in range(4)]
        valid = [accepted(given, f"5{n}") for n, given in enumerate(configs) if not refusals(given)]
        version = random.choice(known_versions())
        try:
            spec = render("worker", valid).spec
        except Refused:
            continue
        try:
            config = first_boot(spec, version)
        except Refused as refusal:
            assert all("is not supported by" in problem.message for problem in refusal.problems), (
                refusal
            )
            continue
        assert not objection(config), configs
        served += bool(valid)
    assert served >= 5
