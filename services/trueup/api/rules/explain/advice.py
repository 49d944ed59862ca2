"""What an operator can do about each kind of blocker."""

from trueup.builder.rules import layering
from trueup.core.domain.view import View
from trueup.render.rules.inputs import NoTargetReason
from trueup.rollout.rules.blockers import Blocker, Reason
from trueup.rollout.rules.boot_fallback import protection
from trueup.rollout.rules.fleet import Fleet, Pool
from trueup.rollout.rules.pool_node import PoolNode
from trueup.rollout.rules.scheduling import Schedule
from trueup_schemas.assignments import FailureReason as Failed
from trueup_schemas.builds import BUILDER_BROKEN, Build, BuildState, ImageResult
from trueup_schemas.names import REPAIR, UNKNOWN_FIELDS
from trueup_schemas.os_images_v1alpha1 import BASE_IMAGE
from trueup_schemas.resource import Resource

Advice = tuple[str, str]
"""What to do, in a sentence or two, and a command that helps to do it."""

NOTHING_TO_DO: Advice = ("", "")
FIX_THE_BUILDER = "trueup keeps trying. The cause is on the builder's machine, so fix it there."
_HELD_BY_A_NODE = (Reason.BUDGET_IN_USE, Reason.OTHER_ZONE)
_HELD_BY_A_POLICY: dict[str, tuple[str, str]] = {
    Reason.OUTSIDE_WINDOW: ("windows", "Wait, or change the policy's windows."),
    Reason.SOAKING: ("steps", "Wait, or change the policy's steps."),
    Reason.QUIET_PERIOD: ("quiet_time", "Wait, or change the policy's quietPeriod."),
    Reason.NO_CANARY: ("steps", "Label a node as a canary, or change the step's nodeSelector."),
    Reason.GATE_CLOSED: (
        "gates",
        "trueup keeps asking. Fix what the gate reports, or change the policy's gates.",
    ),
}
"""For each reason, the field of a RolloutPolicy that causes it, and the advice."""
_NEEDS_NO_COMMAND: dict[str, str] = {
    Reason.NOT_READY: "Fix the node in its cluster, or undo the change; that costs no budget.",
    Failed.STAGING_FAILED: "The host is untouched. It goes on by itself once the cause is gone.",
    Failed.UNSUPPORTED: "The host is untouched. Undo the change, or move the node to another pool.",
    Failed.UPDATE_STALLED: "Make room on the node's disk, or repair it. The update then goes on.",
    Reason.ROLLING_BACK: (
        "Wait for it to return to its last good target, then fix or undo the change."
    ),
    Reason.HEALTH_CHECK_FAILED: (
        "Fix or undo the change. If the check recovers, the soak starts again."
    ),
    Reason.DUPLICATE_AGENT: (
        "One machine is probably a clone of the other. Stop the agent on the clone, and enrol it "
        "under a name of its own with `trueup join`."
    ),
}


def for_blocker(
    view: View, fleet: Fleet, schedule: Schedule, pool: Pool, blocker: Blocker
) -> Advice:
    """The usual advice, unless that is to ask for a repair that has been asked for already."""
    usual, node = _usual(view, fleet, pool, blocker), fleet.nodes.get(blocker.node)
    if node is None or usual[1] != _repair_command(node):
        return usual
    if node.name in schedule.granted and (node.repair_started or node.asks_for_repair):
        return "A repair is under way.", ""
    # A shared budget can be held by a node of another pool.
    own = fleet.pools.get(node.membership.pool, pool)
    wait = schedule.wait_of(node)
    automatic = own.repairs_drift and not node.failure
    # A repair whose grant was withdrawn stays staged, with the node's own target as pending.
    staged = node.report and node.current and node.report.pending == node.current
    if wait and (node.asks_for_repair or automatic or staged):
        words, command = _usual(view, fleet, own, wait)
        asked = f"A repair has been asked for, and waits because {wait.message}."
        return (asked, "") if command == usual[1] else (f"{asked} {words}".strip(), command)
    return usual


def for_terminating(resource: Resource) -> Advice:
    kind, metadata = type(resource).__name__, resource.metadata
    words = (
        f"{kind} {resource.key} was deleted, and stays until its finalizers are removed: "
        f"{', '.join(metadata.finalizers)}. If their controllers are gone, remove them yourself."
    )
    where = f"{kind.lower()}/{metadata.name}"
    namespace = f" -n {metadata.namespace}" if metadata.namespace else ""
    return words, f"kubectl edit {where}{namespace}"


def _usual(view: View, fleet: Fleet, pool: Pool, blocker: Blocker) -> Advice:
    if node := fleet.nodes.get(blocker.node):
        if node.resource.metadata.deletion_timestamp:
            return for_terminating(node.resource)
        root = node.outage() if blocker.reason in _HELD_BY_A_NODE else blocker
        if node.unsupported and (root or blocker).reason == Failed.UNSUPPORTED:
            return "The host is untouched. Do what the message says, or undo the change.", ""
        return _for_node(node, root or blocker)
    return _for_pool(view, pool, blocker)


def _repair_command(node: PoolNode) -> str:
    return f'kubectl annotate node {node.name} {REPAIR}="$(date +%s)" --overwrite'


def _for_pool(view: View, pool: Pool, blocker: Blocker) -> Advice:
    name, image = pool.name, pool.goal.image
    match blocker.reason:
        case Reason.PAUSED:
            patch = '{"spec":{"paused":false}}'
            return "Resume it.", f"kubectl patch mcp/{name} --type merge -p '{patch}'"
        case NoTargetReason.RENDER_FAILED:
            return "Fix or delete the configs that are named.", "kubectl get mc"
        case NoTargetReason.NEWER_RELEASE:
            words = "Upgrade the control plane. To drop those settings instead, remove the object's"
            return f"{words} annotation {UNKNOWN_FIELDS}.", ""
        case NoTargetReason.AGENT_CONFLICT:
            return "Give agentVersion in only one of them.", "kubectl get rolloutpolicies"
        case NoTargetReason.BUILD_FAILED if image:
            return _for_failed_image(view, image)
        case NoTargetReason.BUILDING if image and image.build:
            return "Follow the build.", f"trueup logs machineosbuild/{image.build} -f"
        case reason if reason in _HELD_BY_A_POLICY:
            field, words = _HELD_BY_A_POLICY[reason]
            names = " ".join(policy.key for policy in pool.policies if getattr(policy.spec, field))
            return words, f"kubectl edit rolloutpolicy {names}"
        case Reason.EARLIER_POOL:
            return "Wait, or change the policy's `after`.", "trueup status"
        case Reason.REVERTED:
            words = "Fix or undo the change. To try it again as it is, set onFailure to Halt."
            names = " ".join(
                policy.key for policy in pool.policies if policy.spec.on_failure == "Revert"
            )
            return words, f"kubectl edit rolloutpolicy {names}"
    return NOTHING_TO_DO


def _for_failed_image(view: View, image: ImageResult) -> Advice:
    config = layering.os_config(view, image.name)
    edit = f"kubectl edit machineosconfig/{config.key}" if config else ""
    bases = "kubectl get mc -o custom-columns=NAME:.metadata.name,IMAGE:.spec.osImageURL"
    logs = f"trueup logs machineosbuild/{image.build}"
    if image.reason == BUILDER_BROKEN:
        return FIX_THE_BUILDER, logs if image.build else ""
    match image.reason:
        case "NoBaseImage":
            return "Give the pool a MachineConfig that has an osImageURL.", bases
        case "BaseImageUnavailable":
            own = config is not None and BASE_IMAGE in config.metadata.annotations
            field, command = ("baseOSImagePullspec", edit) if own else ("osImageURL", bases)
            return f"trueup keeps trying. Correct {field}, or fix the registry or login.", command
        case "SecretMissing":
            return "Make the Secret, or name another.", edit
    if (build := view.get(Build, image.build)) and build.state is BuildState.BLOCKED:
        return "trueup keeps trying, and goes on once the cause is gone.", logs
    return "Read the output, then fix the MachineOSConfig or restore its old text.", logs


def _fallback_words(node: PoolNode) -> str:
    if not (node.report and node.assignment) or node.report.facts.host == "sandbox":
        return ""
    level, limit = protection(node.report.facts, node.assignment.boot_fallback)
    if limit:
        return f"Its boot fallback is {level} ({limit}). "
    return "It has a boot fallback, so a reset should bring it back on what it ran before. "


def _for_node(node: PoolNode, blocker: Blocker) -> Advice:
    name, repair = node.name, _repair_command(node)
    if words := _NEEDS_NO_COMMAND.get(blocker.reason):
        return words, ""
    match blocker.reason:
        case Reason.NOT_RETURNED:
            words = _fallback_words(node) + (
                "Look at the machine's console. If the change stops its boot, undo the change and "
                "boot the machine's previous entry. If it is gone for good, delete its Node."
            )
            return words, f"kubectl delete node {name}"
        case Reason.GRANT_IGNORED:
            return "Read its agent's log. To grant it the target again, ask for a repair.", repair
        case Reason.NO_HEARTBEAT:
            words = "Start the machine or its agent. If it is gone for good, delete its Node."
            return words, f"kubectl delete node {name}"
        case Reason.CORDONED:
            where = "" if node.resource.spec.unschedulable else " in its Kubernetes cluster"
            return f"trueup did not cordon it. Uncordon it{where}.", f"kubectl uncordon {name}"
        case Reason.DRAIN_BLOCKED:
            pods = "kubectl get poddisruptionbudgets -A"
            words = "trueup keeps trying. Relax the budget or move the pod, in the cluster."
            return (words, pods) if node.cluster else ("Fix the drain command.", "")
        case Reason.DRIFT:
            return "Put it back by hand, or have the node repaired.", repair
        case Reason.HALTED if node.failed_its_soak:
            return _NEEDS_NO_COMMAND[Reason.HEALTH_CHECK_FAILED], ""
        case Failed.ROLLED_BACK | Failed.ROLLBACK_FAILED | Reason.HALTED:
            return "Fix or undo the change. To try it again as it is, ask for a repair.", repair
        case Failed.OLDER_STORE:
            return "Apply all the configs that it has, or make it follow this store.", repair
        case Reason.PIN_FAILED:
            return "Fix the set or the registry.", "kubectl get pinnedimagesets"
    return NOTHING_TO_DO
