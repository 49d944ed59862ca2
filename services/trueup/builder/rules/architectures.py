"""Finds the architectures that a pool's image must have, from what its nodes report.

They are in the recipe but not in the build request, which would have every service read every
report. So a node of a new architecture is first offered the present image, and refuses it.
"""

from msgspec.structs import replace

from trueup.builder.rules import hosts
from trueup.core.domain.view import View
from trueup_schemas.builds import Recipe

KNOWN = ("amd64", "arm64", "ppc64le", "riscv64", "s390x")
"""Any other word in a report is ignored, as it would reach a command line and a tag."""


def completed(view: View, recipe: Recipe, base: str) -> Recipe:
    """The recipe with its base by digest, and its architectures if there are several."""
    found = {host.architecture for host in hosts.in_pool(view, recipe.pool)}
    wanted = tuple(name for name in KNOWN if name in found)
    return replace(recipe, base=base, architectures=wanted if len(wanted) > 1 else ())
