"""Checks that running nodes can get from a pool's last rendering to its next one."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from trueup.core.domain.lookups import last_rendering, settings_of
from trueup.core.domain.membership import has_members
from trueup.core.domain.refusal import Refused
from trueup.core.domain.view import View
from trueup.core.versions.capabilities import ACCOUNTS
from trueup.render.rules.rendering import (
    GROUPS,
    USERS,
    Rendered,
    digests_of,
    irreconcilable,
    render,
)
from trueup_schemas.base import Problem
from trueup_schemas.configs import MachineConfig, Rendering
from trueup_schemas.pools import MachineConfigPool


def render_next(
    view: View, pool: str, configs: Sequence[MachineConfig], last: Rendering | None
) -> Rendered:
    """Render a pool. Raises `Refused` if it has nodes that cannot make the change."""
    rendered = render(pool, configs)
    problems = unreachable(view, last, rendered.rendering, configs)
    if problems and has_members(view, pool):
        raise Refused(problems)
    return _with_earlier_accounts(rendered, last.fixed) if last else rendered


def _with_earlier_accounts(rendered: Rendered, fixed: Mapping[str, str]) -> Rendered:
    """Keep a pool's accounts first-boot only while they equal those that an older release rendered.

    The target then does not need the ACCOUNTS capability, and no node acts on those fields. The
    older digests are kept even after the accounts change, so that undoing the change drops the need
    again.
    """
    if not (earlier := {field: fixed[field] for field in (USERS, GROUPS) if field in fixed}):
        return rendered
    passwd, rendering = rendered.spec.config.passwd, rendered.rendering
    users = [
        replace(user, password_hash=None, ssh_authorized_keys=())
        for user in sorted(passwd.users, key=lambda user: user.name)
        if user.has_account_fields
    ]
    target = rendering.target
    if earlier == digests_of({USERS: users, GROUPS: passwd.groups}):
        target = replace(target, needs=tuple(need for need in target.needs if need != ACCOUNTS))
    rendering = replace(rendering, target=target, fixed=rendering.fixed | earlier)
    return Rendered(rendering, rendered.spec, rendered.data)


def unreachable(
    view: View, last: Rendering | None, new: Rendering, configs: Sequence[MachineConfig]
) -> tuple[Problem, ...]:
    if not last or last.fixed == new.fixed:
        return ()
    overrides = settings_of(view).irreconcilable_validation_overrides
    return irreconcilable(last.fixed, new.fixed, overrides, configs)


def first_boot_gap(before: View, left: str, after: View, joined: str) -> str:
    """Say what a node that changes pool cannot apply, as a clause that follows "would".

    The move is not refused, as the node may have been set up by other means.
    """
    old, new = before.get(MachineConfigPool, left), after.get(MachineConfigPool, joined)
    if not (old and new and left != joined and (wanted := last_rendering(after, new))):
        return ""
    gaps = unreachable(after, last_rendering(before, old), wanted, ())
    fields = ", ".join(problem.path for problem in gaps)
    return fields and (
        f"join pool {joined}, which differs in what only first boot can set ({fields}), "
        "so it may refuse or go without"
    )
