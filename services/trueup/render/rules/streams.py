"""Finds a pool's OS stream, which gives the pool its images unless a config names an OS image."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from msgspec.structs import asdict

from trueup.core.documents.fields import suggest
from trueup.core.domain.builtin import MASTER, WORKER
from trueup.core.domain.refusal import Refused
from trueup.core.domain.steps import Delete, Put, Step
from trueup.core.domain.view import View
from trueup_schemas.base import Problem
from trueup_schemas.configs import MachineConfig, MachineConfigSpec
from trueup_schemas.names import GENERATED_BY
from trueup_schemas.os_streams import (
    SINGLETON,
    AvailableStream,
    OSImageStream,
    OSImageStreamStatus,
    OSStream,
)
from trueup_schemas.pools import MachineConfigPool
from trueup_schemas.resource import ObjectMeta, Resource

READS = (OSImageStream, OSStream)

_STANDARD_POOLS = (MASTER, WORKER, "arbiter")
_CHOICE = "trueup.dev/stream"


class StreamConfig(MachineConfig):
    """A pool's stream in the form of a MachineConfig, so that rendering merges it with the rest.

    It is never stored or shown. Its spec is empty if the stream does not exist.
    """

    stream: str
    is_named_by_pool: bool


def config_for(view: View, pool: MachineConfigPool) -> Iterator[StreamConfig]:
    name, chooser = _choice(view, pool)
    if not name:
        return
    spec, is_named = MachineConfigSpec(), chooser is pool
    if stream := view.get(OSStream, name):
        spec = MachineConfigSpec(
            os_image_url=stream.spec.os_image,
            base_os_extensions_container_image=stream.spec.os_extensions_image,
        )
    # The digest of a pool's inputs covers annotations. No stored config has a space in its name.
    annotations = {GENERATED_BY: "trueup", _CHOICE: "named" if is_named else "inherited"}
    metadata = ObjectMeta(name=f"stream {name}", annotations=annotations)
    yield StreamConfig(metadata=metadata, spec=spec, stream=name, is_named_by_pool=is_named)


def sources(view: View, pool: MachineConfigPool) -> list[Resource]:
    """The stream, and the other object that chose it for the pool, if the pool did not."""
    name, chooser = _choice(view, pool)
    return [each for each in (view.get(OSStream, name), chooser) if each and each is not pool]


def in_force(configs: Sequence[MachineConfig]) -> StreamConfig | None:
    """The stream whose images the pool gets. `configs` are in order. Raises `Refused`."""
    chosen = next((config for config in configs if isinstance(config, StreamConfig)), None)
    if chosen is None:
        return None
    written = (config for config in configs if GENERATED_BY not in config.metadata.annotations)
    overrides = [config for config in written if config.spec.os_image_url]
    if overrides and not chosen.is_named_by_pool:
        return None
    if not chosen.spec.os_image_url:
        message = f"the pool's stream is {chosen.stream}, and there is no OSStream of that name"
        remedy = "create it, or choose one that `kubectl get osstreams` lists"
        raise Refused([Problem("spec.osImageStream", message, remedy)])
    if overrides and overrides[-1].spec.os_image_url != chosen.spec.os_image_url:
        message = (
            f"MachineConfig {overrides[-1].key} sets osImageURL, "
            f"and the pool names the stream {chosen.stream}"
        )
        raise Refused([Problem("spec.osImageStream", message, "remove one of the two")])
    return chosen


def default_problems(view: View, old: OSImageStream, new: OSImageStream) -> Iterator[Problem]:
    """As upstream, only a change of the default must name a stream that is available."""
    name, streams = new.spec.default_stream, view.all(OSStream)
    if new.spec != old.spec and streams and name not in streams:
        yield Problem("spec.defaultStream", f"there is no OSStream {name}", suggest(name, streams))


def report_status(view: View, name: str, _now: datetime) -> Iterator[Step]:
    if not (singleton := view.get(OSImageStream, name)):
        yield Delete(OSImageStreamStatus, name)
        return
    streams, default = view.all(OSStream), singleton.spec.default_stream
    available = (AvailableStream(name=key, **asdict(streams[key].spec)) for key in sorted(streams))
    yield Put(
        OSImageStreamStatus(
            name=name,
            uid=singleton.metadata.uid,
            available_streams=tuple(available),
            default_stream=default if default in streams else "",
        )
    )


def _choice(view: View, pool: MachineConfigPool) -> tuple[str, Resource | None]:
    """The stream's name, and who chose it. A custom pool that names none follows `worker`."""
    parent = None if pool.key in _STANDARD_POOLS else view.get(MachineConfigPool, WORKER)
    for each in (pool, parent):
        if each and each.spec.os_image_stream:
            return each.spec.os_image_stream.name, each
    singleton = view.get(OSImageStream, SINGLETON)
    return singleton.spec.default_stream if singleton else "", singleton
