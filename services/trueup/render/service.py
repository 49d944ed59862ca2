"""The render service. Its results go on to the builder and to rollout."""

from functools import partial

from trueup.core.runtime.controller import Controller
from trueup.core.runtime.service import Service
from trueup.render.rules import inputs, streams, usage
from trueup.render.rules.generated_copies import publish, report_status
from trueup.render.rules.reconcile import prune, render_pool
from trueup_schemas.configs import RenderedConfig, RenderResult
from trueup_schemas.core import Event
from trueup_schemas.generators import (
    ContainerRuntimeConfig,
    ContainerRuntimeConfigStatus,
    KubeletConfig,
    KubeletConfigStatus,
)
from trueup_schemas.nodes import Node
from trueup_schemas.os_streams import OSImageStream, OSImageStreamStatus
from trueup_schemas.pools import MachineConfigPool
from trueup_schemas.settings import MachineConfiguration

_KUBELET = KubeletConfig, KubeletConfigStatus
_RUNTIME = ContainerRuntimeConfig, ContainerRuntimeConfigStatus

SERVICE = Service(
    "render",
    reads=(*inputs.READS, *usage.READS, Node, MachineConfiguration),
    writes=(
        RenderResult,
        RenderedConfig,
        KubeletConfigStatus,
        ContainerRuntimeConfigStatus,
        OSImageStreamStatus,
        Event,
    ),
    tasks=(
        Controller("render", render_pool, keyed_by=(MachineConfigPool, RenderResult)),
        Controller("prune", prune, keys=("rendered configs",), background=True),
        Controller("publish", publish, keys=("generated configs",)),
        Controller("kubelet", partial(report_status, *_KUBELET), keyed_by=_KUBELET),
        Controller("runtime", partial(report_status, *_RUNTIME), keyed_by=_RUNTIME),
        Controller("streams", streams.report_status, keyed_by=(OSImageStream, OSImageStreamStatus)),
    ),
)
