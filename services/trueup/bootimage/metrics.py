"""Prometheus metrics of each MachineSet's boot image."""

from collections.abc import Iterator

from trueup.core.domain.view import View
from trueup.core.runtime.gauges import Gauges, Sample
from trueup_schemas.bootimages import BootImageResult

GAUGES = Gauges()


@GAUGES.add(
    "trueup_boot_image_state",
    "The last verdict on the set's boot image.",
    "machineset",
    "state",
    "reason",
)
def _states(view: View) -> Iterator[Sample]:
    for key, result in view.all(BootImageResult).items():
        yield [key, result.verdict.state, result.verdict.reason], 1


@GAUGES.add(
    "trueup_boot_image_behind", "1 if the set's image is far behind the stream.", "machineset"
)
def _behind(view: View) -> Iterator[Sample]:
    for key, result in view.all(BootImageResult).items():
        yield [key], bool(result.verdict.behind)
