"""Checks that an image has the inputs that its config calls for, and that none is built in vain."""

from dataclasses import dataclass

from msgspec.structs import replace

from trueup.core.domain.view import View
from trueup.core.runtime.store import Entry
from trueup.simulator.checks import expected
from trueup.simulator.checks.expected import LIVE_FILE, PER_RACK, Files
from trueup.simulator.parts.registry import FakeRegistry
from trueup.simulator.world import World
from trueup_schemas.assignments import Report
from trueup_schemas.base import Record
from trueup_schemas.builds import Build, BuildState, ImageResult, Listing
from trueup_schemas.names import BUILD_READS
from trueup_schemas.os_images import MachineOSBuild, MachineOSConfig
from trueup_schemas.targets import Target


@dataclass
class Images:
    """Observes every write to the store."""

    world: World
    registry: FakeRegistry

    def __call__(self, entry: Entry, before: Record | None, after: Record | None) -> None:
        if not isinstance(after, Build):
            return
        is_valid = after.recipe.containerfiles[0].content in expected.GOOD_CONTAINERFILES
        if after.state is BuildState.FAILED and is_valid:
            self.world.broke("quiet", f"a valid build failed: {after.message}")
        if before is None:
            self._check_need(after, self.world.records.at(entry.provenance.as_of))
        elif isinstance(before, Build) and after.serves not in ("", before.serves):
            self.world.tally["images kept"] += 1

    def check_pairing(self, name: str, target: Target) -> None:
        if not target.image:
            return
        made = self.registry.made[target.image]
        if made.containerfile in expected.BROKEN_CONTAINERFILES:
            self.world.broke("early-refusal", f"{name} has an image that must not have been built")
        is_named = made.blob == (target.built_from or target.blob)
        if not is_named or self._rebooting(made.blob) != self._rebooting(target.blob):
            message = f"{name} has {target.config} with an image that was built from another"
            self.world.broke("one-target", message)

    def has_stale_input(self, view: View, pool: str, target: Target) -> bool:
        """Whether the pool's steps read the live file, and the image has another copy of it."""
        if not (target.image and _reads_live_file(view, pool)):
            return False
        built, wanted = self._files(self.registry.made[target.image].blob), self._files(target.blob)
        # An image has no copy of a file with per-node values.
        return (
            len({None if (t := f.get(LIVE_FILE)) == PER_RACK else t for f in (built, wanted)}) > 1
        )

    def _check_need(self, new: Build, seen: View) -> None:
        pool, result = new.recipe.pool, seen.get(ImageResult, new.recipe.pool)
        old = seen.get(Build, result.build) if result else None
        if not (old and old.state is BuildState.SUCCEEDED and old.listing is Listing.LISTED):
            return
        reports = (seen.get(Report, node.key) for node in expected.members(seen, pool))
        if any(report and not report.facts.capabilities for report in reports):
            return
        same_steps = replace(old.recipe, config=new.recipe.config, blob=new.recipe.blob)
        if same_steps != new.recipe or _reads_live_file(seen, pool):
            return
        needless = self._rebooting(old.recipe.blob) == self._rebooting(new.recipe.blob)
        if needless and seen.get(MachineOSBuild, old.name):
            self.world.broke("quiet", f"pool {pool} got a build for a change that needs no reboot")

    def _files(self, blob: str) -> Files:
        return expected.files_in(self.world.store.blobs.data[blob])

    def _rebooting(self, blob: str) -> Files:
        return {
            path: text
            for path, text in self._files(blob).items()
            if path not in (LIVE_FILE, expected.KEY_FILE)
        }


def _reads_live_file(view: View, pool: str) -> bool:
    config = view.get(MachineOSConfig, pool)
    return bool(config and BUILD_READS in config.metadata.annotations)
