"""Chooses the least disruptive actions that make a change take effect on a node."""

from collections.abc import Iterator
from dataclasses import dataclass

from trueup.core.domain.paths import KUBELET_LOGINS, REGISTRIES
from trueup.core.ignition.changes import Changes
from trueup.core.ignition.registries.edits import is_safe_edit
from trueup_schemas.disruption import (
    Action,
    DisruptionPolicy,
    FilePolicy,
    KeyPolicy,
    ServiceReference,
    UnitPolicy,
)

_Actions = tuple[Action, ...]

_NOTHING = Action(type="None")
_DAEMON_RELOAD = Action(type="DaemonReload")
_DRAIN = Action(type="Drain")
_REBOOT = Action(type="Reboot")
_SPECIAL = Action(type="Special")
_RELOAD_CRIO = Action(type="Reload", reload=ServiceReference(service_name="crio.service"))
_SEVERITY = ("DaemonReload", "Reload", "Restart", "Drain", "Reboot")


def _restart(service: str) -> Action:
    return Action(type="Restart", restart=ServiceReference(service_name=f"{service}.service"))


_ANCHORS = "/etc/pki/ca-trust/source/anchors"
_DEFAULT_FILES = {
    KUBELET_LOGINS: (_NOTHING,),
    "/etc/nmstate/openshift": (_NOTHING,),
    "/etc/containers/policy.json": (_RELOAD_CRIO,),
    "/etc/containers/registries.d": (_RELOAD_CRIO,),
    "/etc/crio/policies": (_RELOAD_CRIO,),
    "/etc/machine-config-daemon/no-reboot/containers-gpg.pub": (_RELOAD_CRIO,),
    REGISTRIES: (_SPECIAL,),
    f"{_ANCHORS}/openshift-config-user-ca-bundle.crt": (
        _restart("coreos-update-ca-trust"),
        _restart("crio"),
    ),
    "/etc/kubernetes/credential-providers": (_restart("kubelet"),),
    "/etc/systemd/system/kubelet.service.d/40-kubelet-crio-image-credential-provider.conf": (
        _DAEMON_RELOAD,
        _restart("kubelet"),
    ),
    "/etc/iri-registry": (_restart("iri-registry"),),
    "/usr/local/bin/load-registry-image.sh": (_restart("iri-registry"),),
    f"{_ANCHORS}/iri-root-ca.crt": (_restart("coreos-update-ca-trust"),),
}
_DEFAULT_UNITS = {"iri-registry.service": (_DAEMON_RELOAD, _restart("iri-registry"))}


@dataclass(frozen=True)
class Disruption:
    actions: tuple[Action, ...] = ()
    """The actions in order, with no repeat, None or Special. Drain is first; Reboot is alone."""
    cause: str = ""
    """The change that needs the most disruptive action, such as `file /etc/motd`."""

    @property
    def reboot(self) -> bool:
        return _REBOOT in self.actions

    @property
    def drain(self) -> bool:
        return self.reboot or _DRAIN in self.actions


def effective(policy: DisruptionPolicy | None) -> DisruptionPolicy:
    """The default policy, in which the user's entries replace those for the same path or unit."""
    policy = policy or DisruptionPolicy()
    files = _DEFAULT_FILES | {file.path.rstrip("/") or "/": file.actions for file in policy.files}
    units = _DEFAULT_UNITS | {unit.name: unit.actions for unit in policy.units}
    return DisruptionPolicy(
        files=tuple(FilePolicy(path=path, actions=actions) for path, actions in files.items()),
        units=tuple(UnitPolicy(name=name, actions=actions) for name, actions in units.items()),
        sshkey=policy.sshkey or KeyPolicy(actions=(_NOTHING,)),
    )


def choose(policy: DisruptionPolicy | None, changes: Changes) -> Disruption:
    """Choose the actions for these changes. `policy` may be the user's own or an `effective` one.

    Without the old and new bytes of `REGISTRIES`, an edit to that file counts as unsafe.
    """
    if changes.os:
        return Disruption((_REBOOT,), ", ".join(sorted(changes.os)))
    causes: dict[Action, str] = {}
    for cause, actions in _lookups(effective(policy), changes):
        for action in actions:
            for step in _steps(action, *changes.registries):
                causes.setdefault(step, cause)
    if not causes:
        return Disruption()
    worst = max(causes, key=lambda action: _SEVERITY.index(action.type))
    if worst == _REBOOT:
        return Disruption((_REBOOT,), causes[worst])
    # systemd must have read every changed unit before any of them is restarted.
    first = [action for action in (_DRAIN, _DAEMON_RELOAD) if action in causes]
    return Disruption(tuple(dict.fromkeys([*first, *causes])), causes[worst])


def in_words(action: Action) -> str:
    verb = "daemon-reload" if action.type == "DaemonReload" else action.type.lower()
    service = action.reload or action.restart
    return f"{verb} {service.service_name}" if service else verb


def _lookups(policy: DisruptionPolicy, changes: Changes) -> Iterator[tuple[str, _Actions]]:
    by_prefix = {f"{file.path.rstrip('/')}/": file.actions for file in policy.files}
    longest_first = sorted(by_prefix.items(), key=lambda pair: -len(pair[0]))
    for path in sorted(changes.files):
        covering = (actions for prefix, actions in longest_first if f"{path}/".startswith(prefix))
        yield f"file {path}", next(covering, (_REBOOT,))
    by_name = {unit.name: unit.actions for unit in policy.units}
    for name in sorted(changes.units):
        yield f"unit {name}", by_name.get(name, (_REBOOT,))
    if changes.users and policy.sshkey:
        yield "users or groups", policy.sshkey.actions


def _steps(action: Action, old: bytes | None, new: bytes | None) -> tuple[Action, ...]:
    if action == _SPECIAL:
        safe = old is not None and new is not None and is_safe_edit(old, new)
        return (_RELOAD_CRIO,) if safe else (_DRAIN, _RELOAD_CRIO)
    return () if action == _NOTHING else (action,)
