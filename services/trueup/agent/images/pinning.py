"""Pulls and keeps a node's pinned images. The unit of work is an image, never a set.

So an image that several sets name is pulled once, and an edit cancels only the pulls that are no
longer wanted. A cancelled pull is not reported as a failure. Nor is one that failed after new
registry settings arrived, as it is retried with those at once.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Protocol

import anyio
from anyio.abc import TaskGroup

from trueup.core.containers.facts import Auth, ImageError
from trueup.core.domain.failure import Failure
from trueup.core.domain.wording import first_of
from trueup.core.ignition.registries.settings import Settings
from trueup.core.runtime import backoff
from trueup.core.runtime.wakeup import Dirty
from trueup_schemas.assignments import PinnedSet, PinReport

PULLS_AT_ONCE = 4
RECHECK_SECONDS = 600
"""How soon an image that was removed by hand is pulled again."""
UNPACKED = 2
"""An image's size on disk, as a multiple of its size in the registry."""


class Storage(Protocol):
    """A node's container storage, and the runtime that collects garbage in it."""

    async def holds(self, image: str) -> bool: ...

    async def size(self, image: str, auth: Auth, settings: Settings | None) -> int:
        """The image's compressed size in the registry."""

    async def room(self) -> int:
        """How many bytes may be added now."""

    async def pull(self, image: str, auth: Auth, settings: Settings | None) -> None: ...

    async def protected(self) -> Collection[str]:
        """What the runtime has been told to keep."""

    async def protect(self, images: Collection[str]) -> None:
        """Tell the runtime to keep exactly these. It does nothing if that is so already."""


@dataclass
class _Image:
    held: bool | None = None
    """None until the storage has been asked."""
    error: str = ""
    task: anyio.TaskHandle[None] = field(init=False)


class Pinner:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._sets: tuple[PinnedSet, ...] | None = None
        self._auth: Auth = ()
        self._settings: Settings | None = None
        self._images: dict[str, _Image] = {}
        self._reported: tuple[PinReport, ...] | None = None
        self._reserved = 0
        """Bytes that pulls in flight may yet take."""
        self._pulls = anyio.Semaphore(PULLS_AT_ONCE)
        self._lookups = anyio.Semaphore(PULLS_AT_ONCE)
        self._changed = Dirty()

    def want(
        self, sets: tuple[PinnedSet, ...], auth: Auth, settings: Settings | None = None
    ) -> None:
        self._sets, self._auth, self._settings = sets, auth, settings
        self._changed.mark()

    async def run(self, on_change: Callable[[tuple[PinReport, ...]], None]) -> None:
        self._images, error = {}, ""
        self._changed.mark()
        async with anyio.create_task_group() as tasks:
            while True:
                with anyio.move_on_after(backoff.LONGEST_SECONDS if error else None):
                    await self._changed.take()
                if (sets := self._sets) is None:
                    continue
                self._start_and_cancel_pulls(
                    tasks, {image for pinned in sets for image in pinned.images}
                )
                # A report before every image is looked up would show some as lost after a restart.
                if all(image.held is not None for image in self._images.values()):
                    held = {name for name, image in self._images.items() if image.held}
                    error = await self._protect(sets, held)
                    reports = tuple(self._report(pinned, held, error) for pinned in sets)
                    if reports != self._reported:
                        self._reported = reports
                        on_change(reports)

    def _start_and_cancel_pulls(self, tasks: TaskGroup, wanted: set[str]) -> None:
        for name in sorted(self._images.keys() - wanted):
            self._images.pop(name).task.cancel()
        for name in sorted(wanted - self._images.keys()):
            image = self._images[name] = _Image()
            image.task = tasks.start_soon(self._keep_pulled, name, image)

    async def _keep_pulled(self, name: str, image: _Image) -> None:
        failures = 0
        while True:
            settings = self._settings
            try:
                async with self._lookups:
                    image.held = await self._storage.holds(name)
                if not image.held:
                    self._changed.mark()
                    async with self._pulls:
                        await self._pull(name)
                image.held, image.error, failures = True, "", 0
            except (Failure, OSError) as error:
                if settings != self._settings:
                    continue
                image.held, image.error = False, f"cannot pull {name}: {error}"
                failures += 1
            self._changed.mark()
            await anyio.sleep(backoff.delay(failures) if failures else RECHECK_SECONDS)

    async def _pull(self, name: str) -> None:
        need = UNPACKED * await self._storage.size(name, self._auth, self._settings)
        if need > await self._storage.room() - self._reserved:
            raise ImageError(
                f"it needs about {-(-need // 2**20)} MiB, which the disk cannot spare; "
                "free some space, or pin less"
            )
        self._reserved += need
        try:
            await self._storage.pull(name, self._auth, self._settings)
        finally:
            self._reserved -= need

    async def _protect(self, sets: tuple[PinnedSet, ...], held: set[str]) -> str:
        """Add a set once all its pulls have ended, so the runtime is not reloaded per image."""
        done = {name for name, image in self._images.items() if name in held or image.error}
        settled = {
            image for pinned in sets if done.issuperset(pinned.images) for image in pinned.images
        }
        try:
            before = await self._storage.protected() if held - settled else ()
            await self._storage.protect(held & {*settled, *before})
        except (Failure, OSError) as error:
            return f"cannot tell CRI-O to keep the images: {error}"
        return ""

    def _report(self, pinned: PinnedSet, held: set[str], error: str) -> PinReport:
        errors = list(filter(None, (self._images[n].error for n in pinned.images if n not in held)))
        error = first_of(errors) or error
        before = [old.current_generation for old in self._reported or () if old.uid == pinned.uid]
        earlier = next((number for number in before if number != pinned.generation), 0)
        complete = held.issuperset(pinned.images) and not error
        return PinReport(
            name=pinned.name,
            uid=pinned.uid,
            desired_generation=pinned.generation,
            current_generation=pinned.generation if complete else earlier,
            failed_generation=pinned.generation if error else 0,
            error=error,
        )
