"""Policies, the kubelet's settings and the command line share one grammar, each with its units."""

from datetime import timedelta

import click
import pytest

from trueup.cli import options
from trueup_schemas import durations
from trueup_schemas.policies import CanaryStep


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("0s", 0), ("1h30m", 5400), ("1.5h", 5400), ("9999h99999m9999999s", 51_996_339)],
)
def test_a_soak_is_as_long_as_it_says(text, seconds):
    step = CanaryStep(nodes=1, soak=text)
    assert (list(step.problems("")), step.soak_time) == ([], timedelta(seconds=seconds))


@pytest.mark.parametrize("text", ["", "90", "-1s", "1d", "5ms", "9" * 30 + "h"])
def test_a_soak_with_no_unit_another_unit_or_no_end_is_refused(text):
    [problem] = CanaryStep(nodes=1, soak=text).problems("step")
    assert problem.path == "step.soak"


def test_a_soak_that_is_too_long_is_refused_for_that_reason():
    [problem] = CanaryStep(nodes=1, soak="99999h").problems("step")
    assert problem.message == "'99999h' is over ten years"


def test_the_command_line_has_days_and_the_kubelet_does_not():
    assert options.duration("999999d", "--ttl") == timedelta(days=999_999)
    assert (durations.seconds("1d"), durations.seconds("1m500ms")) == (None, 60.5)


@pytest.mark.parametrize("text", ["0s", "0.1s", "7", "1000000d"])
def test_the_command_line_refuses_less_than_a_second_and_more_than_a_date_can_hold(text):
    with pytest.raises(click.BadParameter, match="is not a time such as"):
        options.duration(text, "--ttl")
