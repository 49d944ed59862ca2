"""A change that is too large for one request comes in parts. They wait in the store as blobs.

Any copy of the API can therefore take the final request, which names the parts. The store's sweep
removes the parts that no request uses.
"""

import contextlib
import secrets
from collections.abc import Sequence
from datetime import timedelta

import msgspec

from trueup.api.http.errors import HttpError
from trueup.api.http.exchange import Request, Response, as_json, count_values
from trueup.core.domain.failure import Failure
from trueup_schemas.plans import Edit, Part, StoredPart

_MARK = b"part of a change "
_NAME = "a part of this change"
_SALT_BYTES = 16
"""With a salt, a part's digest tells nothing of its Secrets, and no two changes share a part."""


async def upload(request: Request) -> Response:
    request.decode(Part, "a part of a change")
    data, keyring = secrets.token_bytes(_SALT_BYTES) + request.body, request.runtime.cache.keyring
    data = _MARK + (keyring.encrypt(data, _NAME) if keyring else data)
    return as_json(StoredPart(digest=await request.runtime.store.blobs.put(data)), 201)


async def take(request: Request, digests: Sequence[str]) -> list[Edit]:
    """Read the parts in order, and remove them."""
    blobs, limits = request.runtime.store.blobs, request.shared.limits
    edits: list[Edit] = []
    size = values = 0
    for digest in digests:
        data = await blobs.get(digest)
        if not (data and data.startswith(_MARK)):
            why = "a part of this change was already used, or is over an hour old"
            raise HttpError(410, f"{why}; send the change again")
        data, keyring = data.removeprefix(_MARK), request.runtime.cache.keyring
        data = (keyring.decrypt(data, _NAME) if keyring else data)[_SALT_BYTES:]
        size, values = size + len(data), values + count_values(data)
        if size > limits.change_bytes or values > limits.change_values:
            most = f"{limits.change_bytes} bytes or {limits.change_values} values"
            raise HttpError(413, f"the change is over {most}; split it up")
        edits += msgspec.json.decode(data, type=Part).edits
        with contextlib.suppress(Failure):
            await blobs.drop(digest, put_before=request.runtime.now() + timedelta(days=1))
    return edits
