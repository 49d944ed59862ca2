import random

from trueup.agent.link import pause


def test_a_fleets_heartbeats_fall_on_few_ticks_and_none_is_late():
    starts = [1_800_000_000 + random.random() for _ in range(10_000)]
    pauses = [pause(1, 50, start) for start in starts]

    assert 39.75 <= min(pauses) < 41 and 49 < max(pauses) <= 50
    ends = {round(start + seconds, 3) for start, seconds in zip(starts, pauses, strict=True)}
    assert 40 <= len(ends) <= 45
