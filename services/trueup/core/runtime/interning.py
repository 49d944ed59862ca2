"""Makes records share their equal parts, such as the Targets and policies of a pool's nodes.

Records are never changed, so nobody can tell a shared part from a copy.
"""

from typing import Any, TypeVar

import msgspec
from msgspec.structs import astuple, force_setattr

from trueup.core.domain.view import R

T = TypeVar("T")

REMEMBERED_BYTES = 2**20
"""A part is remembered until about this much else has been seen since its last use."""
_ENTRY_BYTES = 128
_COMPOUND = (tuple, msgspec.Struct)

_encode = msgspec.json.Encoder().encode


class Interner:
    def __init__(self) -> None:
        self._recent: dict[object, Any] = {}
        self._earlier: dict[object, Any] = {}
        self._room = REMEMBERED_BYTES

    def text(self, text: str) -> str:
        # Not `sys.intern`, as Python 3.12 never frees what it is given.
        return self._recent.get(text) or self._remember(text, text, len(text))

    def record(self, record: R) -> R:
        """Replace the parts in place. The record must be newly decoded, and not yet in use."""
        self._share_fields(record)
        return record

    def _share_fields(self, struct: msgspec.Struct) -> None:
        kind, recent = type(struct), self._recent
        for name, part in zip(struct.__struct_fields__, astuple(struct), strict=True):
            if type(part) is str:
                # msgspec tells a default from the same text that a user wrote by its identity.
                if part and part not in kind.__struct_defaults__:
                    force_setattr(struct, name, recent.get(part) or self.text(part))
            elif type(part) is dict or (part and isinstance(part, _COMPOUND)):
                # A field has one type, so values that are encoded alike are the same.
                key = kind, name, _encode(part)
                if (shared := recent.get(key)) is None:
                    shared = self._remember(key, self._new(key, part), len(key[2]))
                force_setattr(struct, name, shared)

    def _new(self, key: object, part: Any) -> Any:
        """Intern the contents of a part that is not in the recent table."""
        if key in self._earlier:
            return part
        if isinstance(part, dict):
            text = self.text
            return {text(k): text(v) if type(v) is str else v for k, v in part.items()}
        for item in part if isinstance(part, tuple) else (part,):
            if isinstance(item, msgspec.Struct):
                self._share_fields(item)
        return part

    def _remember(self, key: object, part: T, size: int) -> T:
        part = self._recent[key] = self._earlier.get(key, part)
        self._room -= size + _ENTRY_BYTES
        if self._room < 0:
            self._earlier, self._recent, self._room = self._recent, {}, REMEMBERED_BYTES
        return part
