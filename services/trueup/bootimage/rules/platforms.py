"""Chooses the new stock image on each platform, and writes it into the providerSpec."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import msgspec

from trueup.bootimage.rules.streams import StockImages
from trueup.machines.rules.provider_specs import Instance, Platform, boot_disk, text
from trueup_schemas.base import Json

_NO_PLAN = "no-purchase-plan"
_ARM_TYPES = re.compile(
    r"(a1|[a-z]+\d+g[a-z]*)\..*"  # AWS Graviton
    r"|(t2a|c4a|n4a)-.*"  # GCP
    r"|Standard_[A-Z]+\d+[a-z]*p[a-z]*_v\d+"  # Azure
)


class Skip(Exception):
    """The reason why a MachineSet's boot image is left as it is."""

    def __init__(self, reason: str, message: str) -> None:
        self.reason = reason
        super().__init__(message)


class Fail(Skip):
    """A skip that is reported as Degraded, because an operator has to fix its cause."""


@dataclass(frozen=True)
class ImageUpdate:
    image: str
    value: Json
    """The providerSpec with that image, and no other change."""
    same_line: bool = False
    """Whether the current image's name alone shows that it is of the stream's product line."""
    note: str = ""


def looks_like_arm(instance: Instance) -> bool:
    return bool(_ARM_TYPES.fullmatch(instance.type) or re.search("aarch64|arm64", instance.image))


def listed_name(instance: Instance) -> str:
    """The image as a stream would name it. A vSphere template may be in any folder."""
    if instance.platform is Platform.VSPHERE:
        return instance.image.rpartition("/")[2]
    return instance.image


def _not_in_stream(what: str) -> Skip:
    remedy = "publish a stream that has one, or set the image by hand"
    return Skip("NotInStream", f"the stream has no {what}; {remedy}")


def _aws(value: Json, instance: Instance, stock: StockImages, arm: bool) -> ImageUpdate:
    if not stock.images.aws.regions:
        raise _not_in_stream("AWS image for this architecture")
    if not (ami := stock.images.aws.regions.get(instance.region)):
        raise Skip(
            "UnknownRegion",
            f"the stream has no image in the region {instance.region!r}; "
            "correct placement.region, or set ami.id by hand",
        )
    return ImageUpdate(ami.image, value | {"ami": value["ami"] | {"id": ami.image}})


def _gcp(value: Json, instance: Instance, stock: StockImages, arm: bool) -> ImageUpdate:
    if not (gcp := stock.images.gcp):
        raise _not_in_stream("GCP image for this architecture")
    if "/images/family/" in instance.image:
        raise Skip("ImageFamily", f"{instance.image} is a family, which GCP keeps current")
    boot = boot_disk(value)
    disks = [disk | {"image": gcp.image} if disk is boot else disk for disk in value["disks"]]
    path = re.sub(r"^https://(www|compute)\.googleapis\.com/compute/\w+/", "", instance.image)
    same_line = path.startswith(f"projects/{gcp.project}/global/images/")
    return ImageUpdate(gcp.image, value | {"disks": disks}, same_line)


def _azure(value: Json, instance: Instance, stock: StockImages, arm: bool) -> ImageUpdate:
    if text(value, "securityProfile", "settings", "securityType"):
        raise Skip("SecurityType", "a security type needs an image made for it; set it by hand")
    variants = stock.extensions.marketplace.azure
    lines = (
        name
        for name, images in variants.items()
        for image in filter(None, images.values())
        if instance.image.lower().startswith(f"{image.publisher}:{image.offer}:".lower())
    )
    line = next(lines, "")
    variant, sku = line or _NO_PLAN, text(value, "image", "sku")
    # A VM size may boot only one Hyper-V generation, so the set keeps the one that it has.
    if variant == _NO_PLAN:
        is_gen2 = arm or "v2" in sku or "gen2" in instance.image
    else:
        is_gen2 = "gen1" not in sku
    generation = "hyperVGen2" if is_gen2 else "hyperVGen1"
    if not (azure := variants.get(variant, {}).get(generation)):
        raise _not_in_stream(f"Azure {variant} image for {generation} on this architecture")
    kind = "MarketplaceNoPlan" if variant == _NO_PLAN else "MarketplaceWithPlan"
    image = value["image"] | msgspec.to_builtins(azure) | {"resourceID": "", "type": kind}
    return ImageUpdate(azure.image, value | {"image": image}, bool(line))


def _vsphere(value: Json, instance: Instance, stock: StockImages, arm: bool) -> ImageUpdate:
    if not (ova := stock.ova):
        raise _not_in_stream("OVA for this architecture")
    template = instance.image.removesuffix(listed_name(instance)) + ova.image
    note = f"; vCenter must have {ova.location} as that template"
    return ImageUpdate(template, value | {"template": template}, note=note)


UPDATERS: Mapping[Platform, Callable[[Json, Instance, StockImages, bool], ImageUpdate]] = {
    Platform.AWS: _aws,
    Platform.GCP: _gcp,
    Platform.AZURE: _azure,
    Platform.VSPHERE: _vsphere,
}
