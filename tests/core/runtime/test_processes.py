import subprocess

import anyio
import pytest
from anyio.lowlevel import checkpoint

from trueup.core.domain.failure import Failure
from trueup.core.runtime import processes


@pytest.mark.parametrize("turns", range(1, 10))
def test_a_program_is_waited_for_however_early_its_caller_is_cancelled(turns, monkeypatch):
    started = []

    class Noted(subprocess.Popen):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            started.append(self)

    async def cancel_soon():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lambda: processes.run(["sleep", "60"], seconds=60))
            for _ in range(turns):
                await checkpoint()
            tasks.cancel_scope.cancel()

    monkeypatch.setattr(subprocess, "Popen", Noted)
    anyio.run(cancel_soon)
    assert [it.returncode for it in started] == [-9] * len(started)
    assert started or turns < 3
    assert all(it.stdout.closed for it in started)


async def test_a_program_is_fed_and_heard():
    script = 'cat; echo "$LC_ALL $WORD" >&2; exit 3'
    feed = b"x" * 1_000_000 + b"\xff"
    done = await processes.run(["sh", "-c", script], seconds=60, feed=feed, env={"WORD": "hi"})
    assert (done.returncode, done.stderr) == (3, "C hi\n")
    assert done.stdout == "x" * 1_000_000 + "\N{REPLACEMENT CHARACTER}"


async def test_a_program_may_end_without_reading_its_input():
    done = await processes.run(["false"], seconds=60, feed=b"x" * 1_000_000)
    assert done.returncode == 1


async def test_a_program_that_hangs_is_named():
    with pytest.raises(Failure, match=r"`sleep 60` did not finish in 0\.01 s"):
        await processes.run(["sleep", "60"], seconds=0.01)


async def test_a_missing_program_is_named():
    with pytest.raises(Failure, match="cannot run no-such-program: No such file"):
        await processes.run(["no-such-program"], seconds=60)
