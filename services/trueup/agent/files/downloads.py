"""Files that a node downloads while it stages, and keeps so that a rollback needs no network.

Each is named by its hash, and is never whole in memory. Every call blocks.
"""

import hashlib
import ssl
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from trueup.agent.files.descriptors import CHUNK_BYTES
from trueup.agent.files.entries import File
from trueup.agent.files.state import PRIVATE
from trueup.agent.files.tree import Tree
from trueup.core.domain.failure import Failure
from trueup.core.ignition.fetched import Download

FOLDER = "/downloads"
SILENCE_SECONDS = 30


@dataclass(frozen=True)
class Downloads:
    state: Tree

    def fetch(self, download: Download, check_cancelled: Callable[[], None]) -> None:
        found = self.state.look(path := f"{FOLDER}/{download.sha256}")
        if not (isinstance(found, File) and found.digest == download.sha256):
            # It has a tree of its own, as the agent goes on using its other files meanwhile.
            own = Tree(self.state.root)
            own.write(path, PRIVATE, _verified(download, check_cancelled))
            own.sync()

    def chunks(self, download: Download) -> Iterator[bytes]:
        return self.state.chunks(f"{FOLDER}/{download.sha256}")

    def drop_others(self, keep: Collection[Download]) -> None:
        for name in set(self.state.names(FOLDER)) - {download.sha256 for download in keep}:
            self.state.remove(f"{FOLDER}/{name}")


def _verified(download: Download, check_cancelled: Callable[[], None]) -> Iterator[bytes]:
    hashed = hashlib.sha256()
    for chunk in _received(download):
        check_cancelled()
        hashed.update(chunk)
        yield chunk
    if hashed.hexdigest() != download.sha256:
        raise Failure(f"{download} has the sha256 {hashed.hexdigest()}, not {download.sha256}")


def _received(download: Download) -> Iterator[bytes]:
    # Imported only now, as most nodes never need it.
    import urllib.error
    import urllib.request
    from http.client import HTTPException

    import truststore

    # A self-contained build's OpenSSL looks for CAs where the machine that built it keeps them.
    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        with urllib.request.urlopen(download.url, timeout=SILENCE_SECONDS, context=context) as body:
            while chunk := body.read1(CHUNK_BYTES):
                yield chunk
            if body.length:
                raise Failure(f"cannot download {download}: the connection ended too soon")
    except urllib.error.HTTPError as error:
        error.close()
        raise Failure(f"cannot download {download}: the server answered {error.code}") from None
    except (OSError, HTTPException, ValueError) as error:
        cause = error.reason if isinstance(error, urllib.error.URLError) else error
        said = str(cause) if isinstance(cause, OSError | str) else type(cause).__name__
        raise Failure(f"cannot download {download}: {said}") from None
