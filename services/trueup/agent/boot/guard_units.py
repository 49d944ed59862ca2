"""The systemd units that run `guard.sh` during a trial."""

from trueup.core.domain.paths import UNITS

FOLDER = "/etc/trueup-trial"
"""The guard's files are under /etc, as no other file system is sure to be mounted in time."""
START, EMERGENCY = "trueup-trial.service", "trueup-trial-emergency.service"
DEADLINE, TIMER = "trueup-trial-deadline.service", "trueup-trial-deadline.timer"

LINKS = {
    f"{UNITS}/sysinit.target.wants/{START}": f"../{START}",
    f"{UNITS}/emergency.target.wants/{EMERGENCY}": f"../{EMERGENCY}",
}
WATCHDOG_FILE = "/etc/systemd/system.conf.d/00-trueup-trial.conf"
WATCHDOG_SETTINGS = "[Manager]\nRuntimeWatchdogSec=120\n"
PATHS = (
    *LINKS,
    WATCHDOG_FILE,
    *(f"{UNITS}/{name}" for name in (START, EMERGENCY, DEADLINE, TIMER)),
)
"""Everything that the guard has outside its own folder."""


def units(deadline_seconds: int) -> dict[str, str]:
    """The text of each unit, by its path."""
    texts = {
        START: f"""\
{_head("Count this boot, and undo a change that the last boot did not verify")}
Wants={TIMER}
After=systemd-fsck-root.service
Before=systemd-remount-fs.service systemd-modules-load.service systemd-sysctl.service
Before=local-fs-pre.target sysinit.target

{_service("start")}
RemainAfterExit=yes
TimeoutStartSec=600
""",
        EMERGENCY: f"""\
{_head("Undo a change that led to emergency mode")}
Wants={START}
After={START}

{_service("emergency")}
""",
        DEADLINE: f"""\
{_head("Undo a change if the agent has not started in time")}

{_service("deadline")}
""",
        TIMER: f"""\
{_head("The deadline of a trial boot")}
After={START}

[Timer]
OnActiveSec={deadline_seconds}
OnUnitInactiveSec={deadline_seconds}
AccuracySec=1
""",
    }
    return {f"{UNITS}/{name}": text for name, text in texts.items()}


def _head(description: str) -> str:
    return f"""\
[Unit]
Description={description}
DefaultDependencies=no
IgnoreOnIsolate=yes
Conflicts=shutdown.target
Before=shutdown.target
ConditionPathExists={FOLDER}/guard.sh
ConditionPathExists=!{FOLDER}/undone"""


def _service(verb: str) -> str:
    return f"""\
[Service]
Type=oneshot
ExecStart=/bin/sh {FOLDER}/guard.sh {verb}
StandardOutput=journal+console"""
