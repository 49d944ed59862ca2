"""Image builds, explained."""

from datetime import datetime

from trueup.domain.view import View
from trueup_schemas.builds import Build, BuildState
from trueup_schemas.explanations import Cause, Explanation


def explain_build(view: View, name: str, _now: datetime) -> Explanation:
    build = view.get(Build, name)
    if build is None:
        return Explanation(kind="MachineOSBuild", name=name, summary=f"Build {name} is going away.")
    about, logs = f"Build {name} for pool {build.recipe.pool}", f"trueup logs machineosbuild/{name}"
    if build.state == BuildState.SUCCEEDED:
        summary = f"{about} succeeded: {build.image}."
        return Explanation(kind="MachineOSBuild", name=name, summary=summary)
    state, message, words, command = {
        BuildState.WAITING: ("waits", "no builder has taken it yet", "See that one runs.", ""),
        BuildState.RUNNING: ("is running", "buildah is at work", "Follow it.", f"{logs} -f"),
        BuildState.BLOCKED: ("is blocked", "", "It goes on once the cause is gone.", logs),
        BuildState.INTERRUPTED: ("was stopped", "newer inputs took its place", "", ""),
        BuildState.FAILED: (
            "failed",
            "",
            f"Read its output with `{logs}`, and mend the inputs; that starts a new build.",
            f"kubectl edit machineosconfig/{build.recipe.os_config}",
        ),
    }[build.state]
    cause = Cause(
        reason=build.reason or build.state,
        message=build.message or message,
        since=build.ended or build.started or build.created,
        advice=words,
        command=command,
    )
    summary = f"{about} {state}."
    return Explanation(kind="MachineOSBuild", name=name, summary=summary, causes=(cause,))
