"""An object as it is served, and a change from one served state to the next."""

from collections.abc import Callable, Mapping

import msgspec

from trueup_schemas.base import Json


class CachedObject(msgspec.Struct, frozen=True):
    key: str
    uid: str
    labels: Mapping[str, str]
    version: int
    encoded: bytes | Callable[[], bytes]
    """The object's JSON, or a function that makes it once someone needs more than the labels."""
    blob: str = ""
    """The digest of the blob that holds the spec, if `data` has only an outline of it."""
    written: int = 0
    """The revision of the object's own record."""

    @classmethod
    def of(
        cls, key: str, manifest: Json, version: int, blob: str = "", written: int = 0
    ) -> "CachedObject":
        metadata = manifest["metadata"] | {"resourceVersion": str(version)}
        data = msgspec.json.encode(manifest | {"metadata": metadata})
        uid, labels = metadata.get("uid", ""), metadata.get("labels", {})
        return cls(key, uid, labels, version, data, blob, written)

    @property
    def data(self) -> bytes:
        return self.encoded if isinstance(self.encoded, bytes) else self.encoded()

    def manifest(self) -> Json:
        manifest: Json = msgspec.json.decode(self.data)
        return manifest

    def at(self, version: int) -> "CachedObject":
        if version == self.version:
            return self
        return CachedObject.of(self.key, self.manifest(), version, self.blob, self.written)


class Transition(msgspec.Struct, frozen=True):
    """An object was `before` up to the revision `since`, and is `after` from `revision` on.

    This copy of the API does not know what it was in between. Another copy may have served that.
    """

    key: str
    since: int
    revision: int
    before: CachedObject | None
    after: CachedObject | None
    rewritten: bool
    """Whether its own record may have been written in between, too."""
    known_unchanged: bool | None = False
    """The answer of `unchanged`, or None if the two have not been compared."""

    def unchanged(self) -> bool:
        """Whether `before` and `after` differ only in their versions."""
        if self.known_unchanged is not None:
            return self.known_unchanged
        before, after = self.before, self.after
        if not (before and after and before.written == after.written):
            return False
        return before.data == after.at(before.version).data

    @property
    def skips(self) -> bool:
        """Whether there is any revision in between."""
        return self.revision > self.since + 1
