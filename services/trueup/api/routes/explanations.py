"""The route behind `trueup explain`, which says why an object is in its present state."""

import contextlib
from collections.abc import Callable
from datetime import datetime

import anyio
from msgspec.structs import replace

from trueup.api.http.errors import HttpError
from trueup.api.http.exchange import Access, Request, Response, Route, as_json
from trueup.api.resources.redaction import without_output
from trueup.api.routes import node_logs
from trueup.api.rules.explain import advice, machinesets
from trueup.api.rules.explain.builds import explain_build, explain_os_config
from trueup.api.rules.explain.rollouts import explain_node, explain_pool
from trueup.core.domain.view import View
from trueup.core.runtime.runtime import Runtime
from trueup.rollout.rules import status
from trueup.rollout.rules.pool_node import ROLLBACKS
from trueup_schemas.assignments import Report
from trueup_schemas.builds import Build, Resolution
from trueup_schemas.explanations import Cause, Explanation
from trueup_schemas.machines import Machine, MachineSet
from trueup_schemas.nodes import Node
from trueup_schemas.os_images import MachineOSBuild, MachineOSConfig
from trueup_schemas.pools import MachineConfigPool
from trueup_schemas.resource import Resource

LOG_SECONDS = 3

_Explainer = Callable[[View, str, datetime], Explanation]

_EXPLAINERS: dict[str, tuple[type[Resource], _Explainer]] = {
    "MachineConfigPool": (MachineConfigPool, explain_pool),
    "Node": (Node, explain_node),
    "MachineConfigNode": (Node, explain_node),
    "MachineOSConfig": (MachineOSConfig, explain_os_config),
    "MachineOSBuild": (MachineOSBuild, explain_build),
    "MachineSet": (MachineSet, machinesets.explain_machine_set),
    "Machine": (Machine, machinesets.explain_machine),
}


async def _explain(request: Request) -> Response:
    kind, key = request.query.get("kind", ""), request.query.get("key", "")
    if kind not in _EXPLAINERS:
        raise HttpError(400, f"cannot explain a {kind}; ask about a {', '.join(_EXPLAINERS)}")
    stored, explain = _EXPLAINERS[kind]
    await request.runtime.sync()
    view = request.runtime.cache
    if (resource := view.get(stored, key)) is None:
        raise HttpError(404, f"there is no {kind} {key}")
    answer = explain(view, key, request.runtime.now())
    if since := resource.metadata.deletion_timestamp:
        words, command = advice.for_terminating(resource)
        message = f"{resource.key} is being deleted"
        held = Cause(
            reason="Terminating", message=message, since=since, advice=words, command=command
        )
        answer = replace(answer, causes=(*answer.causes, held))
    if request.caller.access < Access.EDITOR:
        causes = tuple(replace(c, message=without_output(c.message)) for c in answer.causes)
        answer = replace(answer, summary=without_output(answer.summary), causes=causes)
    elif request.caller.access is Access.ADMIN:
        async with anyio.create_task_group() as tasks:
            asked = [tasks.start_soon(_with_log, request.runtime, it) for it in answer.causes]
        answer = replace(answer, causes=tuple(task.return_value for task in asked))
    return as_json(answer)


async def _with_log(runtime: Runtime, cause: Cause) -> Cause:
    """Add the node's journal lines to a rollback's cause, if the node sends them in time."""
    report = runtime.cache.get(Report, cause.node)
    failure = report.failure if report else None
    if failure and failure.reason in ROLLBACKS and failure.message in cause.message:
        with contextlib.suppress(HttpError):
            page = await node_logs.ask(runtime, cause.node, LOG_SECONDS, of_rollback=True)
            return replace(cause, log=page.lines)
    return cause


ROUTE = Route(
    "GET",
    "/trueup/v1/explain",
    _explain,
    Access.READER,
    reads=(
        *status.READS,
        *node_logs.READS,
        *machinesets.READS,
        Machine,
        MachineOSBuild,
        Build,
        Resolution,
    ),
)
