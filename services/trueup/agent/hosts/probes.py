"""Health checks by HTTP or by command. Their output may hold secrets, so it is never quoted."""

import ssl
import subprocess
from functools import partial
from urllib.parse import urlsplit

from anyio.to_thread import run_sync

from trueup.core.domain.failure import Failure
from trueup.core.runtime import processes

REQUEST_SECONDS = 5


async def get(url: str) -> None:
    await run_sync(_get, url, abandon_on_cancel=True)


async def command(argv: tuple[str, ...]) -> None:
    try:
        process = await processes.start(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    except OSError as error:
        raise Failure(f"cannot run {argv[0]}: {error.strerror}") from None
    async with process:
        if status := await process.wait():
            raise Failure(f"{argv[0]} exited with {status}")


def _get(url: str) -> None:
    # Imported only now, as most nodes never need it.
    from http.client import HTTPConnection, HTTPException, HTTPSConnection

    import truststore

    parts = urlsplit(url)
    address = parts.netloc.rpartition("@")[2]
    shown = f"{parts.scheme}://{address}{parts.path}"
    # A self-contained build's OpenSSL looks for CAs where the machine that built it keeps them.
    secure = partial(HTTPSConnection, context=truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    connect = secure if parts.scheme == "https" else HTTPConnection
    try:
        connection = connect(address, timeout=REQUEST_SECONDS)
        try:
            connection.request("GET", f"{parts.path or '/'}?{parts.query}".removesuffix("?"))
            with connection.getresponse() as response:
                status = response.status
        finally:
            connection.close()
    except (OSError, HTTPException, ValueError) as error:
        cause = getattr(error, "strerror", None) or type(error).__name__
        raise Failure(f"{shown} did not answer: {cause}") from None
    if not 200 <= status < 300:
        raise Failure(f"{shown} answered {status}")
