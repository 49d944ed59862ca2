"""Finds the record of a user's API token, which may be in the store or in the state directory.

If it is in both, the newer one counts. A newer file is copied to the store, so that every copy of
the API comes to agree with it.
"""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import partial

import anyio

from trueup.core.domain.failure import Failure
from trueup.core.domain.steps import Put
from trueup.core.domain.view import View
from trueup.core.runtime.runtime import Runtime
from trueup.core.trust.users import User, Users
from trueup_schemas.access import ApiToken

COPY_SECONDS = 1
"""How often the state directory is checked for files to copy to the store."""

_NEVER = datetime.fromtimestamp(0, UTC)


class TokenRecords:
    def __init__(self, folder: Users) -> None:
        self.folder = folder

    def current(self, view: View, name: str) -> ApiToken | None:
        stored, file = view.get(ApiToken, name), self.folder.read(name)
        if file and (not stored or written_at(file) > written_at(stored)):
            return file.record
        return stored

    async def copy_files(self, runtime: Runtime) -> None:
        while True:
            try:
                files = await anyio.to_thread.run_sync(self.folder.read_all)
                await runtime.update(partial(_copies, files))
            except Failure as error:
                runtime.log.failure("cannot copy users to the store; will retry", error)
            await anyio.sleep(COPY_SECONDS)


def _copies(files: Sequence[User], view: View) -> Iterator[Put]:
    return (
        Put(file.record)
        for file in files
        if written_at(file) > written_at(view.get(ApiToken, file.name))
    )


def written_at(record: ApiToken | User | None) -> datetime:
    return (record.since if record else None) or _NEVER
