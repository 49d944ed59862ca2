"""Runs the render and builder rules in memory. The test sets the outcome of each build."""

from datetime import timedelta

import msgspec
from msgspec.structs import replace

from rigs.images import os_config, running
from rigs.in_memory_fleet import InMemoryFleet
from trueup.builder.rules import planning, reuse
from trueup.core.domain import digests
from trueup.render.rules import inputs
from trueup.render.rules.reconcile import render_pool
from trueup_schemas import names
from trueup_schemas.builds import Build, BuildState, ImageResult, Resolution
from trueup_schemas.ignition import RenderedSpec
from trueup_schemas.os_images import (
    MachineOSBuildStatus,
    MachineOSConfig,
)
from trueup_schemas.pools import MachineConfigPool

BASE = f"registry.test/base@sha256:{'b' * 64}"


class BuildFleet(InMemoryFleet):
    def settle(self):
        self.now += timedelta(seconds=1)
        for _ in range(10):
            keys = {*self.all(MachineConfigPool), *self.all(ImageResult), *self.all(Resolution)}
            rules = [(rule, key) for key in keys for rule in (render_pool, self.plan)]
            rules.append((planning.plan_orphans, ""))
            if not sum(self.play(rule(self, key, self.now)) for rule, key in rules):
                return
        raise AssertionError("the rules never stop writing")

    def plan(self, view, key, now):
        specs = {
            key: msgspec.json.decode(blob, type=RenderedSpec) for key, blob in self.blobs.items()
        }
        return planning.plan(view, key, now, reuse.compare(view, key, specs))

    @property
    def goal(self):
        return inputs.goal(self, self.get(MachineConfigPool, "worker"))

    @property
    def build(self):
        return self.get(Build, self.goal.image.build)

    def succeeds(self):
        image = f"registry.test/fleet/os@sha256:{digests.of_bytes(self.build.name.encode())}"
        self.apply(replace(self.build, state=BuildState.SUCCEEDED, image=image))
        return self.goal.target

    def builds(self, command):
        self.apply(os_config(running(command)))
        return self.succeeds()

    def resolves(self, image):
        self.apply(replace(self.get(Resolution, "worker"), image=image))

    def phase(self, name):
        (only,) = [c for c in self.get(MachineOSBuildStatus, name).conditions if c.status == "True"]
        return only.type


def rebuild(fleet):
    config = fleet.get(MachineOSConfig, "worker")
    metadata = replace(config.metadata, annotations={names.REBUILD: ""})
    fleet.apply(replace(config, metadata=metadata), settle=False)
