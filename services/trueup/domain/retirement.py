"""Draining a node before its machine is removed.

Put a Retirement named after the node, and wait for `may_remove`. Delete the Node and then the
Retirement, and it stays drained. Delete only the Retirement, and it goes back into service.
"""

from trueup.domain.view import View
from trueup_schemas.drains import DrainResult, DrainSetup, Retirement

READS = (DrainSetup, DrainResult)


def may_remove(view: View, node: str) -> bool:
    if view.get(DrainSetup, DrainSetup.NAME) is None:
        return True
    result = view.get(DrainResult, node)
    return result is not None and (result.request, result.state) == (Retirement.REQUEST, "Drained")
