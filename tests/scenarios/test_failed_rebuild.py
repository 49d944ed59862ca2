"""A build that fails after a good one degrades the pool, and leaves its nodes alone."""

import pytest

from builders import machine_config
from rigs.images import ImageFleet, login, os_config, running

pytestmark = pytest.mark.slow


def test_the_pool_is_degraded_until_the_good_text_is_back(tmp_path, registry, base_image):
    good = os_config(running("echo good >/etc/made"), registry.host)
    with ImageFleet(tmp_path, registry) as fleet:
        fleet.apply(login(), good, machine_config("00-base", os_image_url=base_image))
        fleet.wait()
        before, image = fleet.disruptions(), fleet.current_image()

        for text, step, output in (
            (running("echo answer-$((6*7)); false"), "STEP 2/", "answer-42"),
            ("FROM configs\nRUNN true", "line 2 (RUNN)", "does not parse"),
        ):
            known = fleet.builds()
            fleet.apply(os_config(text, registry.host))
            assert "Updated" not in fleet.holding()

            holding = fleet.says("ImageBuildDegraded", step)

            (failed,) = fleet.builds().keys() - known
            assert set(holding) == {"ImageBuildDegraded", "Degraded"}
            for message in holding.values():
                assert all(words in message for words in (failed, step, output))
            assert step in fleet.holding(f"machineosbuild/{failed}")["Failed"]
            assert output in fleet.trueup("logs", f"machineosbuild/{failed}").stdout
            assert fleet.images() == {image}

        builds = fleet.builds()
        fleet.apply(good)
        fleet.wait()

        assert list(fleet.holding()) == ["Updated"]
        assert fleet.builds() == builds
        assert fleet.disruptions() == before
        assert {fleet.read(node, "/etc/made") for node in fleet.nodes} == {"good\n"}
