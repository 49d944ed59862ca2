"""A patch run's hold on the running kernel, with stand-ins for the boot loader and for apt."""

import os

import pytest

from trueup.agent.boot.kernels import Kernels
from trueup.agent.boot.loader import NoBootLoader
from trueup.agent.files.state import StateFiles
from trueup.agent.files.tree import Tree
from trueup.agent.packages.managed import ManagedPackages, Upgrades
from trueup.agent.packages.patching import Patching
from trueup.agent.packages.recorder import Recorder
from trueup.core.domain.failure import Failure

RUNNING, NEW = os.uname().release, "linux-image-99"


class Loader(NoBootLoader):
    held = None

    async def hold_kernel(self, version):
        self.held = version

    async def release_kernel(self):
        self.held = None


class FailingManager(Recorder):
    unpacks_kernel = False

    async def install(self, versions):
        if self.unpacks_kernel:
            self.tree.put("/boot/vmlinuz-99", b"")
        raise Failure("no space left on device")


@pytest.fixture
async def patching(tmp_path):
    """A host that has staged a new kernel, and will fail to install it."""
    tree = Tree(tmp_path)
    manager = FailingManager(tree, print)
    packages = ManagedPackages(manager, tree, tree)
    await packages.save(upgrades=Upgrades(versions={NEW: "1"}, replaced={NEW: ""}))
    return Patching(packages, manager, Kernels(Loader(), StateFiles(tree), tmp_path))


async def fail_and_roll_back(patching):
    with pytest.raises(Failure, match="no space left"):
        await patching.upgrade(on_trial=True)
    await patching.kernels.end_trial(keep=False)


async def test_an_upgrade_that_fails_before_it_brings_a_kernel_releases_the_hold(patching):
    await fail_and_roll_back(patching)

    assert patching.kernels.loader.held is None
    assert not await patching.kernels.has_untried()


async def test_the_hold_stays_if_the_failed_upgrade_unpacked_its_kernel(patching):
    patching.manager.unpacks_kernel = True

    await fail_and_roll_back(patching)

    assert patching.kernels.loader.held == RUNNING


async def test_the_hold_stays_if_an_earlier_kernel_failed_its_trial(patching):
    await patching.kernels.hold()
    await patching.kernels.end_trial(keep=False)

    await fail_and_roll_back(patching)

    assert patching.kernels.loader.held == RUNNING
