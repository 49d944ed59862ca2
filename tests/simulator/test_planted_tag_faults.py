"""Each way to follow a tag wrongly is planted, and the simulator must find it."""

from dataclasses import replace
from datetime import timedelta

import pytest
from msgspec import structs

from simulator.test_planted_faults import caught
from trueup.builder.rules import following
from trueup.core.domain.steps import Put
from trueup.simulator.world import Feature

pytestmark = pytest.mark.slow

schedule_of = following.schedule_of


def test_an_image_that_is_taken_before_its_delay(monkeypatch):
    def hasty(view, pool):
        return (found := schedule_of(view, pool)) and replace(found, delay=timedelta())

    monkeypatch.setattr(following, "schedule_of", hasty)
    assert "before its delay" in caught("quiet", Feature.IMAGES)


def test_a_tag_that_is_followed_unasked(monkeypatch):
    always = following.Schedule(timedelta(seconds=10), timedelta())

    def eager(view, pool):
        return schedule_of(view, pool) or always

    monkeypatch.setattr(following, "schedule_of", eager)
    assert "no policy asks" in caught("quiet", Feature.IMAGES)


def test_a_delay_that_never_ends(monkeypatch):
    monkeypatch.setattr(following.Schedule, "due", lambda _, image: image.since + timedelta(days=1))
    assert "the base that has the tag" in caught("way-back", Feature.IMAGES)


def test_a_failed_check_that_takes_the_target_away(monkeypatch):
    def forgetting(view, known, error):
        yield Put(structs.replace(known, image="", error=error))

    monkeypatch.setattr(following, "after_error", forgetting)
    assert "lost its base image" in caught("quiet", Feature.IMAGES)
