"""What many rules look up in a view."""

from typing import TypeVar

from trueup.core.domain.selectors import matches
from trueup.core.domain.view import View
from trueup_schemas.configs import Rendering, RenderResult
from trueup_schemas.policies import RolloutPolicy
from trueup_schemas.pools import MachineConfigPool
from trueup_schemas.resource import Resource, Status
from trueup_schemas.settings import MachineConfiguration, SettingsSpec

S = TypeVar("S", bound=Status)


def status_of(view: View, kind: type[S], resource: Resource) -> S | None:
    """The object's status record, unless it belongs to an earlier object of the same name."""
    status = view.get(kind, resource.key)
    return status if status and status.uid == resource.metadata.uid else None


def last_rendering(view: View, pool: MachineConfigPool) -> Rendering | None:
    """The pool's last successful rendering, even if its configs have changed since."""
    result = status_of(view, RenderResult, pool)
    return result.rendering if result else None


def settings_of(view: View) -> SettingsSpec:
    settings = view.get(MachineConfiguration, MachineConfiguration.NAME)
    return settings.spec if settings else SettingsSpec()


def policies_for(view: View, pool: MachineConfigPool) -> list[RolloutPolicy]:
    return [
        policy
        for _, policy in sorted(view.all(RolloutPolicy).items())
        if matches(policy.spec.machine_config_pool_selector, pool.metadata.labels)
    ]
