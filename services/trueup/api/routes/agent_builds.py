"""Takes in and hands out the archives of AgentBuilds.

An archive is stored as blobs of a fixed size, so every copy of the API serves it, a backup holds
it, and neither an upload nor a download has all of it in memory.
"""

from collections.abc import AsyncGenerator

from trueup.api.http.errors import HttpError
from trueup.api.http.exchange import Access, Request, Response, Route, as_json
from trueup_schemas.agent_builds import DOWNLOAD_ROUTE, PART_BYTES, UPLOAD_ROUTE, AgentBuild


async def _upload(request: Request) -> Response:
    """Store one part. It is removed after an hour, unless an AgentBuild lists it by then."""
    if not 0 < len(request.body) <= PART_BYTES:
        raise HttpError(400, f"a part must have from 1 to {PART_BYTES} bytes")
    return as_json({"sha256": await request.runtime.store.blobs.put(request.body)}, 201)


async def _download(request: Request) -> Response:
    """This needs no token. A build holds no secret, and is found only by its hash."""
    await request.runtime.sync()
    for build in request.runtime.cache.all(AgentBuild).values():
        if build.spec.sha256 == request.params["sha256"]:
            length = (("content-length", str(build.spec.size)),)
            return Response(_parts(request, build), content_type="application/gzip", headers=length)
    raise HttpError(404, "no AgentBuild has that SHA-256; `trueup get agentbuilds` lists them")


async def _parts(request: Request, build: AgentBuild) -> AsyncGenerator[bytes, None]:
    with request.shared.answers.take(PART_BYTES):
        for digest in build.spec.parts:
            if (part := await request.runtime.store.blobs.get(digest)) is None:
                remedy = "run `trueup publish` on its archive"
                raise HttpError(503, f"a part of agentbuild/{build.key} is not stored; {remedy}")
            yield part


ROUTES = (
    Route("POST", UPLOAD_ROUTE, _upload, access=Access.EDITOR),
    Route("GET", DOWNLOAD_ROUTE, _download, access=Access.ANYONE, reads=(AgentBuild,)),
)
