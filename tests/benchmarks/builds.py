"""A pool's first image build, beside a rebuild after an edit of the last step."""

import random
import time

from benchmarks.figures import compared, faster
from builders import machine_config
from rigs.images import ImageFleet, login, os_config
from rigs.registry import Registry, os_files
from rigs.waiting import eventually

BASE_BYTES = 500 * 10**6
FILES = 20_000


async def rebuild(bench):
    """Build an image on a base of 500 MB, then edit its last step."""
    first, again = [], []
    with Registry(bench.folder()) as source:
        base = source.push("os/base", os_files() | _filler())
        for _ in range(bench.rounds):
            with (
                Registry(bench.folder()) as target,
                ImageFleet(bench.folder(), source, target, nodes="worker=0") as fleet,
            ):
                fleet.apply(login(), machine_config("00-base", os_image_url=base))
                fleet.wait()
                pulls = source.pulls(base)
                first.append(_seconds(fleet, target, "first"))
                again.append(_seconds(fleet, target, "second"))
                assert source.pulls(base) == pulls + 1
    work = "Rebuild an image of 500 MB after an edit of its last step"
    return [compared(work, " s", again, "its first build", first, faster(5))]


def _filler():
    """Files that gzip halves, roughly as it does those of an OS."""
    rng, half = random.Random(0), BASE_BYTES // FILES // 2
    return {f"usr/share/{n % 500}/{n}": rng.randbytes(half) + bytes(half) for n in range(FILES)}


def _seconds(fleet, registry, word):
    """From the start of `kubectl apply` until the pool has the checked image as its target."""
    text = f"FROM configs AS final\nRUN echo same >/usr/same\nRUN echo {word} >/usr/last"
    before, began = fleet.builds(), time.perf_counter()
    fleet.apply(os_config(text, registry.host))
    fleet.wait()
    seconds = time.perf_counter() - began
    [new] = (build for name, build in fleet.builds().items() if name not in before)
    eventually(lambda: not [*fleet.state.glob("builder/*/work/*/tmp")])
    assert registry.has(new["status"]["digestedImagePushSpec"])
    return seconds
