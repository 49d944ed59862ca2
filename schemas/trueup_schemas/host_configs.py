"""HostConfigs: packages, and files from Secrets or URLs, which a MachineConfig cannot give."""

import re
from collections.abc import Iterable
from typing import Annotated, ClassVar

from trueup_schemas.base import Problem, Struct, doc
from trueup_schemas.columns import AGE, Column, at
from trueup_schemas.names import TRUEUP_GROUP
from trueup_schemas.resource import Api, Resource, resource_key
from trueup_schemas.urls import has_login, url_problems

_NAME = r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?"
# Neither part may look like an option or a pattern. To apt, a name that ends in - is a removal.
_PACKAGE = re.compile(
    r"[A-Za-z0-9][\w+.-]*(?<!-)(:[a-z0-9]+)?(=[0-9A-Za-z][\w+.~:^-]*(?<!-))?", re.A
)


class KeyReference(Struct):
    """One key of a Secret or a ConfigMap."""

    namespace: Annotated[str, doc("The object's namespace.", pattern=f"^{_NAME}$")]
    name: Annotated[str, doc("The object's name.", pattern=f"^{_NAME}$")]
    key: Annotated[str, doc("The key in its data.", pattern=r"^[A-Za-z0-9._-]{1,253}$")]

    @property
    def object_key(self) -> str:
        return resource_key(self.namespace, self.name)


class HostFile(Struct):
    """A file. Give one of text, secretKeyRef, configMapKeyRef and url."""

    path: Annotated[str, doc("An absolute path.")]
    text: Annotated[str | None, doc("The contents.")] = None
    secret_key_ref: Annotated[
        KeyReference | None,
        doc("A Secret's key that holds the contents. Only nodes are sent its value."),
    ] = None
    config_map_key_ref: KeyReference | None = None
    url: Annotated[
        str,
        doc("A URL that each node downloads the contents from. It needs sha256.", max_length=4000),
    ] = ""
    sha256: Annotated[str, doc("The hash of the download, in hex.")] = ""
    mode: Annotated[int | None, doc("The default is 0600 for a reference, or else 0644.")] = None
    user: Annotated[str | int | None, doc("The owner's name or ID. The default is root.")] = None
    group: Annotated[str | int | None, doc("The group's name or ID. The default is root.")] = None

    def problems(self, path: str) -> Iterable[Problem]:
        sources = self.text is not None, self.secret_key_ref, self.config_map_key_ref, self.url
        if (given := sum(map(bool, sources))) != 1:
            message = f"has {given} of text, secretKeyRef, configMapKeyRef and url"
            yield Problem(path, message, "give exactly one")
        if self.url:
            yield from self._download_problems(path)
        elif self.sha256:
            yield Problem(f"{path}.sha256", "has no url to check", "remove it")

    def _download_problems(self, path: str) -> Iterable[Problem]:
        if malformed := list(url_problems(f"{path}.url", self.url)):
            yield from malformed
        elif not re.fullmatch(r"[!-~]+", self.url):
            message = "has a character that is not printable ASCII"
            yield Problem(f"{path}.url", message, "percent-encode it")
        elif has_login(self.url):
            yield Problem(f"{path}.url", "has a login, which nodes do not send", "remove it")
        if not re.fullmatch(r"[0-9a-fA-F]{64}", self.sha256):
            message = "is not 64 hex digits" if self.sha256 else "is missing"
            yield Problem(f"{path}.sha256", message, "give what sha256sum prints for the file")


class HostConfigSpec(Struct):
    """The files and packages to put on a node."""

    files: tuple[HostFile, ...] = ()
    packages: Annotated[
        tuple[str, ...], doc("Packages for apt or dnf, as NAME or NAME=VERSION.", max_length=1000)
    ] = ()


class HostConfig(Resource):
    """Files and packages for nodes. Pools select and merge it like a MachineConfig of its name."""

    api: ClassVar[Api] = Api(
        TRUEUP_GROUP,
        "hostconfigs",
        short_names=("hc",),
        columns=(
            Column("Files", lambda config: len(at("spec", "files")(config) or ()), "integer"),
            Column("Packages", lambda config: len(at("spec", "packages")(config) or ()), "integer"),
            AGE,
        ),
    )

    spec: HostConfigSpec = HostConfigSpec()

    def problems(self) -> Iterable[Problem]:
        for index, file in enumerate(self.spec.files):
            yield from file.problems(f"spec.files[{index}]")
        names = [package.partition("=")[0] for package in self.spec.packages]
        for index, package in enumerate(self.spec.packages):
            path = f"spec.packages[{index}]"
            if len(package) > 255 or not _PACKAGE.fullmatch(package):
                yield Problem(path, "is not a package", "write NAME or NAME=VERSION")
            elif names[index] in names[:index]:
                yield Problem(path, f"repeats {names[index]}", "keep one of the two")
