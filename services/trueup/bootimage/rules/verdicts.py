"""Decides whether one MachineSet's boot image is replaced, and with which image.

An image is replaced only if there is evidence that it is stock. Otherwise the verdict says why not.
"""

import dataclasses
import re
from dataclasses import dataclass
from datetime import date, datetime, timedelta

from msgspec.structs import replace

from trueup.bootimage.rules import platforms, stubs
from trueup.bootimage.rules.managed_images import is_managed
from trueup.bootimage.rules.platforms import UPDATERS, Fail, ImageUpdate, Skip, listed_name
from trueup.bootimage.rules.streams import ARCHITECTURES, BootImageStream, parse_stream
from trueup.core.domain.lookups import settings_of, status_of
from trueup.core.domain.view import View
from trueup.core.objects.mirrored import is_control_plane_set, origin_of
from trueup.machines.rules.provider_specs import Instance, Platform, describe, text
from trueup_schemas.bootimages import (
    ADOPT,
    STREAM_KEY,
    BootImage,
    BootImageResult,
    BootImageState,
    Listing,
    SeenStream,
)
from trueup_schemas.core import ConfigMap, Secret
from trueup_schemas.machines import MACHINE_GROUP, MachineSet
from trueup_schemas.names import MACHINE_NAMESPACE, MCO_GROUP
from trueup_schemas.resource import resource_key

MAX_PATCHES = 3
"""After this many patches to one image are undone, assume another controller owns the field."""
MAX_LAG = timedelta(days=365)
"""An image this much older than the stream may not understand the config that it is served."""
CONTESTED = "Contested"

_CAPACITY = "capacity.cluster-autoscaler.kubernetes.io/labels"
_BUILD_DATE = re.compile(r"(?<!\d)20\d{6}")


@dataclass(frozen=True)
class Verdict:
    entry: BootImage
    update: ImageUpdate | None = None
    """Set if the MachineSet is to be patched."""
    stub: Secret | None = None
    """Set if its user data is to be upgraded first."""


def decide(view: View, machine_set: MachineSet, now: datetime) -> Verdict:
    instance = describe(machine_set.spec.template.spec.provider_spec.value)
    entry = BootImage(
        machine_set=machine_set.key, state=BootImageState.CURRENT, image=instance.image
    )
    if not is_managed(settings_of(view), machine_set):
        state, reason, message = BootImageState.UNMANAGED, "", ""
    else:
        try:
            return _plan_update(view, machine_set, instance, entry, now)
        except Skip as skip:
            state = BootImageState.FAILED if isinstance(skip, Fail) else BootImageState.SKIPPED
            reason, message = skip.reason, str(skip)
    behind = _behind(view, instance)
    return Verdict(replace(entry, state=state, reason=reason, message=message, behind=behind))


def stub_key(machine_set: MachineSet) -> str:
    """The key of the Secret that holds the set's user data, or "" if it names none."""
    name = text(machine_set.spec.template.spec.provider_spec.value, "userDataSecret", "name")
    return name and resource_key(machine_set.metadata.namespace, name)


def replaces_custom_image(view: View, old: MachineSet, image: str, now: datetime) -> bool:
    """Whether changing the set to this image puts a stock image in the place of a custom one."""
    instance = describe(old.spec.template.spec.provider_spec.value)
    entry = BootImage(machine_set=old.key, state=BootImageState.CURRENT)
    try:
        _plan_update(view, old, instance, entry, now)
    except Skip as skip:
        new = dataclasses.replace(instance, image=image)
        return skip.reason == "CustomImage" and bool(_listing(view, current_stream(view), new))
    return False


def stream_error(error: str) -> Fail:
    return Fail("BrokenStream", f"data.stream of ConfigMap {STREAM_KEY} {error}; publish it again")


def current_stream(view: View) -> BootImageStream:
    """Return the stream that is published now, or raise `Skip` if there is no usable one."""
    if not (config_map := view.get(ConfigMap, STREAM_KEY)):
        raise Skip("NoStream", f"there is no ConfigMap {STREAM_KEY}; publish a stream in it")
    stream = parse_stream(config_map)
    if error := stream.errors.get(None):
        raise stream_error(error)
    return stream


def _plan_update(
    view: View, machine_set: MachineSet, instance: Instance, entry: BootImage, now: datetime
) -> Verdict:
    metadata, value = machine_set.metadata, machine_set.spec.template.spec.provider_spec.value
    _check_supported(machine_set)
    if not instance.platform:
        raise Skip("UnknownProvider", f"the providerSpec's kind is none of {', '.join(Platform)}")
    if instance.platform is Platform.VSPHERE and is_control_plane_set(machine_set):
        raise Skip("ControlPlane", "on vSphere, the set's failure domains choose its template")
    if not instance.image:
        raise Skip("NoImage", "the providerSpec names no boot image by its id")
    stream = current_stream(view)
    listing = _listing(view, stream, instance)
    architecture = _architecture(machine_set, instance, listing)
    if error := stream.errors.get(architecture):
        raise stream_error(error)
    if not (stock := stream.stock.get(architecture)):
        raise Skip("UnknownArchitecture", f"the stream has no images for {architecture}")
    update = UPDATERS[instance.platform](value, instance, stock, architecture == "aarch64")
    if update.image == instance.image:
        return Verdict(entry)
    if not (listing or update.same_line or metadata.annotations.get(ADOPT) == instance.image):
        raise Skip(
            "CustomImage",
            f"no stream has listed {instance.image}, so it is taken to be custom; "
            f"to have it replaced, name it in the annotation {ADOPT}",
        )
    result = status_of(view, BootImageResult, machine_set)
    if result and result.target == update.image and result.patches >= MAX_PATCHES:
        raise Fail(
            CONTESTED,
            f"something has undone the update to {update.image} {result.patches} times; "
            "set that image where this MachineSet comes from, or leave it out of managedBootImages",
        )
    if (origin := origin_of(machine_set)) and origin.observed:
        raise Skip("Observed", f"the stream has {update.image}, but the cluster is only observed")
    stub = _upgraded_stub(view, machine_set, now)
    return Verdict(replace(entry, state=BootImageState.UPDATING), update, stub)


def _upgraded_stub(view: View, machine_set: MachineSet, now: datetime) -> Secret | None:
    secret = view.get(Secret, key) if (key := stub_key(machine_set)) else None
    stub = stubs.upgraded(secret, now) if secret else None
    if stub and (origin_of(machine_set) or origin_of(stub)):
        raise stubs.not_upgraded(stub, "is Ignition 2, and trueup writes no Secret in a cluster")
    return stub


def _check_supported(machine_set: MachineSet) -> None:
    metadata = machine_set.metadata
    if owners := metadata.owner_references:
        raise Skip("Owned", f"{owners[0].kind} {owners[0].name} owns it, and sets its image")
    if metadata.namespace != MACHINE_NAMESPACE:
        raise Skip("OtherNamespace", f"only sets in {MACHINE_NAMESPACE} are updated")
    if machine_set.spec.template.metadata.labels.get(f"{MACHINE_GROUP}/os-id") == "Windows":
        raise Skip("OtherSystem", "its Machines run Windows")
    if (system := metadata.labels.get(f"{MCO_GROUP}/osstream", "rhel-9")) != "rhel-9":
        raise Skip("OtherSystem", f"it follows the OS stream {system}")


def _listing(view: View, stream: BootImageStream, instance: Instance) -> Listing | None:
    """Find the image in the current stream or an earlier one. A listed image is stock."""
    name = listed_name(instance)
    catalogues = (stream.listings, *(seen.images for seen in view.all(SeenStream).values()))
    return next((images[name] for images in catalogues if name in images), None)


def _architecture(machine_set: MachineSet, instance: Instance, listing: Listing | None) -> str:
    labels = machine_set.metadata.annotations.get(_CAPACITY)
    if labels is None:
        guess = "aarch64" if platforms.looks_like_arm(instance) else "x86_64"
        return listing.architecture if listing else guess
    items = dict(label.strip().partition("=")[::2] for label in labels.split(","))
    if not (architecture := ARCHITECTURES.get(items.get("kubernetes.io/arch", ""))):
        raise Fail(
            "UnknownArchitecture",
            f"the annotation {_CAPACITY} names no known architecture; "
            f"set kubernetes.io/arch in it to one of {', '.join(ARCHITECTURES)}",
        )
    return architecture


def _behind(view: View, instance: Instance) -> str:
    """Say how old the image is, if the date in its release or name is too far behind the stream."""
    if settings_of(view).boot_image_skew_enforcement:
        return ""
    try:
        stream = current_stream(view)
        listing = _listing(view, stream, instance)
        named = "" if instance.platform is Platform.AWS else instance.image  # AMI ids are random
        stamp = _BUILD_DATE.search(listing.release if listing else named)
        built = date.fromisoformat(stamp[0] if stamp else "")
    except (Skip, ValueError):
        return ""
    lag = stream.published.date() - built if stream.published else timedelta()
    return f"built on {built}, {lag.days} days before the stream" if lag > MAX_LAG else ""
