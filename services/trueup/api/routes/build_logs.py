"""A build's output. It is for its pool's editors only, as a step may print a file's contents."""

from collections.abc import AsyncGenerator

from trueup.api.http import permissions
from trueup.api.http.errors import HttpError
from trueup.api.http.exchange import Access, Request, Response, Route
from trueup.api.rules.access.reach import Reach
from trueup.core.runtime.runtime import Runtime
from trueup_schemas.builds import Build
from trueup_schemas.os_images import MachineOSBuild


async def _answer(request: Request) -> Response:
    await request.runtime.sync()
    name = request.params["name"]
    if not (build := request.runtime.cache.get(MachineOSBuild, name)):
        raise HttpError(
            404, "there is no such MachineOSBuild; `trueup get machineosbuilds` lists them"
        )
    permissions.check_own(request.caller, Reach(request.runtime.cache), build)
    output = _output(request.runtime, name, follow=request.query.get("follow") == "true")
    return Response(output, content_type="text/plain; charset=utf-8")


async def _output(runtime: Runtime, name: str, *, follow: bool) -> AsyncGenerator[bytes, None]:
    cache, sent = runtime.cache, b""
    chunks: dict[str, bytes] = {}
    while build := cache.get(Build, name):
        chunks = {
            digest: chunks.get(digest) or await runtime.store.blobs.get(digest) or b""
            for digest in build.log
        }
        text = b"".join(chunks[digest] for digest in build.log)
        # A build that starts again starts its log again, and then that is sent whole.
        if unsent := text.removeprefix(sent):
            yield unsent
        sent = text
        if not (follow and build.state.active):
            return
        await cache.changed.until(lambda: cache.get(Build, name) is not build)


ROUTE = Route(
    "GET",
    "/trueup/v1/builds/{name}/log",
    _answer,
    Access.POOL_EDITOR,
    reads=(Build, MachineOSBuild),
)
