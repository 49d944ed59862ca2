"""Checks a KubeletConfig's fields, because a kubelet with unreadable settings does not start."""

from collections import Counter
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Annotated, Any, Literal

from msgspec import Meta

from trueup.core.documents import fields
from trueup.core.documents.json_merge import merge_patch
from trueup.core.domain.refusal import AdmissionWarning
from trueup.render.rules.generated import tls
from trueup.render.rules.generated.kubelet_rules import GRACE, PATH, SOFT, value_problems
from trueup.render.rules.generated.quantities import duration_problems
from trueup_schemas.base import Json, Problem
from trueup_schemas.generators import KubeletSpec, TlsVersion

_DURATIONS = """
    containerLogMonitorInterval cpuCFSQuotaPeriod cpuManagerReconcilePeriod
    evictionPressureTransitionPeriod fileCheckFrequency httpCheckFrequency imageMaximumGCAge
    imageMinimumGCAge nodeStatusReportFrequency nodeStatusUpdateFrequency runtimeRequestTimeout
    shutdownGracePeriod shutdownGracePeriodCriticalPods streamingConnectionIdleTimeout
    syncFrequency volumeStatsAggPeriod"""
_BY_TYPE: Mapping[Any, str] = {
    str: f"""{_DURATIONS}
        address cgroupRoot configMapAndSecretChangeDetectionStrategy containerLogMaxSize
        containerRuntimeEndpoint contentType healthzBindAddress
        imagePullCredentialsVerificationPolicy imageServiceEndpoint kubeReservedCgroup
        kubeletCgroups podCIDR podLogsDir providerID reservedSystemCPUs resolvConf
        showHiddenMetricsForVersion staticPodPath staticPodURL systemCgroups systemReservedCgroup
        tlsCertFile tlsPrivateKeyFile volumePluginDir""",
    bool: """
        cgroupsPerQOS cpuCFSQuota enableContentionProfiling enableControllerAttachDetach
        enableDebugFlagsHandler enableDebuggingHandlers enableProfilingHandler enableServer
        enableSystemLogHandler enableSystemLogQuery failCgroupV1 kernelMemcgNotification
        localStorageCapacityIsolation makeIPTablesUtilChains mergeDefaultEvictionSettings
        protectKernelDefaults registerNode rotateCertificates runOnce seccompDefault
        serializeImagePulls serverTLSBootstrap singleProcessOOMKill""",
    int: "evictionMaxPodGracePeriod podPidsLimit",
    Annotated[int, Meta(ge=0, le=2**31 - 1)]: """
        eventBurst eventRecordQPS kubeAPIBurst kubeAPIQPS maxOpenFiles maxPods
        nodeLeaseDurationSeconds podsPerCore registryBurst registryPullQPS""",
    Annotated[int, Meta(ge=-1, le=2**31 - 1)]: "nodeStatusMaxImages",
    Annotated[int, Meta(ge=1, le=2**31 - 1)]: "containerLogMaxWorkers maxParallelImagePulls",
    Annotated[int, Meta(ge=2, le=2**31 - 1)]: "containerLogMaxFiles",
    Annotated[int, Meta(ge=-1000, le=1000)]: "oomScoreAdj",
    Annotated[int, Meta(ge=0, le=31)]: "iptablesDropBit iptablesMasqueradeBit",
    Annotated[int, Meta(ge=0, le=100)]: "imageGCHighThresholdPercent imageGCLowThresholdPercent",
    Annotated[int, Meta(ge=0, le=65535)]: "healthzPort port readOnlyPort",
    float: "memoryThrottlingFactor",
    list[str]: """
        allowedUnsafeSysctls enforceNodeAllocatable preloadedImagesVerificationAllowlist
        tlsCipherSuites""",
    list[int]: "tlsCurvePreferences",
    list[Json]: "registerWithTaints reservedMemory shutdownGracePeriodByPodPriority",
    dict[str, str]: """
        cpuManagerPolicyOptions evictionHard evictionMinimumReclaim evictionSoft
        evictionSoftGracePeriod kubeReserved qosReserved systemReserved
        topologyManagerPolicyOptions""",
    Json: """
        authentication authorization crashLoopBackOff logging memorySwap staticPodURLHeader tracing
        userNamespaces""",
    Literal["kubelet.config.k8s.io/v1beta1"]: "apiVersion",
    Literal["KubeletConfiguration"]: "kind",
    Literal["none", "static"]: "cpuManagerPolicy",
    Literal["none", "hairpin-veth", "promiscuous-bridge"]: "hairpinMode",
    Literal["None", "Static"]: "memoryManagerPolicy",
    Literal["none", "best-effort", "restricted", "single-numa-node"]: "topologyManagerPolicy",
    Literal["container", "pod"]: "topologyManagerScope",
    TlsVersion: "tlsMinVersion",
}
_TYPES = {name: schema for schema, names in _BY_TYPE.items() for name in names.split()}
_SPELLINGS = {name.lower(): name for name in _TYPES}
"""OpenShift matches field names whatever their case, though the kubelet itself does not."""
_CLUSTER_WIDE = ("cgroupDriver", "clusterDNS", "clusterDomain", "failSwapOn", "featureGates")
_ELSEWHERE = "set it in a MachineConfig's /etc/kubernetes/kubelet.conf instead"


def given(spec: KubeletSpec) -> Json:
    """The settings, without the empty values that Go programs write for those they do not set."""
    raw = {_canonical(key): value for key, value in (spec.kubelet_config or {}).items()}
    meant: Json = {key: "" for key in ("resolvConf", "staticPodPath") if raw.get(key) == ""}
    soft, periods = raw.get(SOFT), raw.get(GRACE)
    if isinstance(soft, dict) and isinstance(periods, dict):
        at_once = {signal: "0s" for signal in soft if periods.get(signal) == "0s"}
        meant |= {GRACE: at_once} if at_once else {}
    settings: Json = merge_patch(_without_empty(raw), meant)
    return settings


def problems(spec: KubeletSpec) -> Iterator[Problem]:
    settings = given(spec)
    found = list(_spelling_problems(spec.kubelet_config or {}))
    found += (problem for key, value in settings.items() for problem in _field_problems(key, value))
    yield from found
    if all(isinstance(problem, AdmissionWarning) for problem in found):
        yield from _restriction_problems(spec, settings)
        yield from value_problems(settings)
    if spec.tls_security_profile:
        yield from tls.problems(spec.tls_security_profile, "spec.tlsSecurityProfile")


def _canonical(key: str) -> str:
    return _SPELLINGS.get(key.lower(), key)


def _spelling_problems(raw: Json) -> Iterator[Problem]:
    counts = Counter(map(_canonical, raw))
    for key in raw:
        path, name = fields.child(PATH, key), _canonical(key)
        if name != key and counts[name] > 1:
            yield Problem(path, f"sets {name} a second time", "keep one of the two")
        elif name != key:
            yield AdmissionWarning(path, f"is read as {name}", f"write {name}")


def _without_empty(settings: Json) -> Json:
    pruned = {
        key: _without_empty(value) if isinstance(value, dict) else value
        for key, value in settings.items()
    }
    return {key: value for key, value in pruned.items() if value not in ("", "0s", {}, [])}


def _field_problems(key: str, value: object) -> Iterator[Problem]:
    path = fields.child(PATH, key)
    if key.lower() in map(str.lower, _CLUSTER_WIDE):
        yield Problem(path, "cannot be set by a KubeletConfig", _ELSEWHERE)
    elif key in _TYPES:
        yield from fields.check(value, _TYPES[key], path)
        if key in _DURATIONS.split() and isinstance(value, str):
            yield from duration_problems(path, value)
    elif get_close_matches(key[:100].lower(), _SPELLINGS, n=1, cutoff=0.85):
        yield Problem(path, "is not a known field", fields.suggest(key, _TYPES))
    else:
        yield AdmissionWarning(
            path, "is passed on unchecked", "make sure that your kubelet has this field"
        )


def _restriction_problems(spec: KubeletSpec, settings: Json) -> Iterator[Problem]:
    if "swapBehavior" in settings.get("memorySwap", {}):
        path = f"{PATH}.memorySwap.swapBehavior"
        yield Problem(path, "cannot be set by a KubeletConfig", _ELSEWHERE)
    if settings.get("staticPodPath"):
        yield Problem(f"{PATH}.staticPodPath", "can only be made empty", _ELSEWHERE)
    if spec.auto_sizing_reserved and "systemReserved" in settings:
        message = "has no effect when autoSizingReserved is true"
        yield Problem(f"{PATH}.systemReserved", message, "keep one of the two")
    reserved, system = settings.get("systemReservedCgroup"), settings.get("systemCgroups")
    if reserved and system and reserved != system:
        yield Problem(f"{PATH}.systemReservedCgroup", "is not systemCgroups", "make them equal")
    for key in ("tlsCipherSuites", "tlsMinVersion"):
        if spec.tls_security_profile and key in settings:
            message = "is also set by tlsSecurityProfile"
            yield Problem(f"{PATH}.{key}", message, "keep one of the two")
