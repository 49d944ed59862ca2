"""Renders each pool's configs into one rendered config, and deletes those that are not in use."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from trueup.core.domain.events import announce
from trueup.core.domain.lookups import status_of
from trueup.core.domain.refusal import Refused
from trueup.core.domain.steps import Delete, Put, PutBlob, Step, Wake
from trueup.core.domain.view import View
from trueup.render.rules import inputs, usage
from trueup.render.rules.generated_copies import VERSION, is_generated
from trueup.render.rules.reconcilable import render_next
from trueup.render.rules.rendering import Rendered
from trueup_schemas.configs import RenderedConfig, RenderResult
from trueup_schemas.names import GENERATED_BY
from trueup_schemas.pools import MachineConfigPool
from trueup_schemas.resource import ObjectMeta

MAX_PROBLEMS_SHOWN = 10
RESULT_TIMEOUT = timedelta(minutes=1)
"""How long a new rendered config waits for its RenderResult. If none comes, its writer died."""


def render_pool(view: View, name: str, now: datetime) -> Iterator[Step]:
    pool = view.get(MachineConfigPool, name)
    if pool is None:
        yield Delete(RenderResult, name)
        return
    if inputs.from_newer_release(view, pool):
        return  # A rendering would leave that part out, and replace the one that has it.
    uid, configs = pool.metadata.uid, inputs.selected(view, pool)
    before = status_of(view, RenderResult, pool)
    last, digest = before.rendering if before else None, inputs.digest(configs)
    fresh = before and before.inputs == digest and not before.error
    if fresh and last and view.get(RenderedConfig, last.target.config):
        return
    try:
        rendered = render_next(view, name, configs, last)
    except Refused as refusal:
        error = "\n".join(map(str, refusal.problems[:MAX_PROBLEMS_SHOWN]))
        yield Put(RenderResult(name=name, uid=uid, inputs=digest, rendering=last, error=error))
        if not before or before.error != error:
            subject = pool.reference()
            yield announce(subject, "RenderFailed", error, source="render", now=now, warning=True)
        return
    target = rendered.rendering.target
    if not view.get(RenderedConfig, target.config):
        yield PutBlob(rendered.data)
        yield Put(_stored(rendered, pool))
    yield Put(RenderResult(name=name, uid=uid, inputs=digest, rendering=rendered.rendering))
    if last and last.target != target:
        message = f"{target.config} is now what the pool's configs call for"
        yield announce(
            pool.reference(), "RenderedConfigGenerated", message, source="render", now=now
        )


def prune(view: View, _key: str, now: datetime) -> Iterator[Step]:
    """Delete unused rendered configs. If a pool needs one again, `render_pool` puts it back."""
    configs = view.all(RenderedConfig)
    rendered = (name for name, config in configs.items() if not is_generated(config))
    for name in sorted(usage.unused(view, rendered)):
        due = _result_due(view, configs[name])
        yield Wake(due) if due and now < due else Delete(RenderedConfig, name)


def _result_due(view: View, config: RenderedConfig) -> datetime | None:
    """Until when to wait for a config's RenderResult, which is written after the config."""
    created, pools = config.metadata.creation_timestamp, config.metadata.owner_references
    if not (created and pools and view.get(MachineConfigPool, pools[0].name)):
        return None
    newer = view.revision(RenderedConfig, config.name) > view.revision(RenderResult, pools[0].name)
    return created + RESULT_TIMEOUT if newer else None


def _stored(rendered: Rendered, pool: MachineConfigPool) -> RenderedConfig:
    target = rendered.rendering.target
    metadata = ObjectMeta(
        name=target.config,
        annotations={GENERATED_BY: VERSION},
        owner_references=(pool.as_owner(),),
    )
    return RenderedConfig(name=target.config, metadata=metadata, blob=target.blob)
