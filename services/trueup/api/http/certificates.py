"""Chooses the certificate for each connection: the fleet's own, or one that the operator supplies.

Ignition, join commands and the kubeconfigs that trueup writes trust only the fleet's CA. So every
name in the fleet's certificate gets that one, and so does a client that sends no name.
"""

import ssl
from pathlib import Path

import anyio
from cryptography import x509

from trueup.core.domain.failure import Failure
from trueup.core.runtime.runtime import Runtime

CHECK_SECONDS = 2

Files = tuple[Path, Path]
"""A certificate chain and its key."""


class Certificates:
    def __init__(self, own: Files, supplied: Files | None) -> None:
        self.context = _context(own)
        self._own_names = _names(own[0])
        self._files = supplied
        if supplied:
            self._contents = _contents(supplied)
            self._supplied = self._load(supplied)
            self.context.sni_callback = self._choose

    async def keep_current(self, runtime: Runtime) -> None:
        """Open connections keep the certificate that they began with."""
        while self._files:
            await anyio.sleep(CHECK_SECONDS)
            contents = await anyio.to_thread.run_sync(_contents, self._files)
            if contents != self._contents:
                self._contents = contents
                try:
                    self._supplied = await anyio.to_thread.run_sync(self._load, self._files)
                    runtime.log.info("serving a new certificate", file=str(self._files[0]))
                except Failure as error:
                    runtime.log.failure("keeping the certificate that is in use", error)

    def _choose(self, client: ssl.SSLSocket | ssl.SSLObject, name: str | None, _: object) -> None:
        if name and name.lower() not in self._own_names:
            client.context = self._supplied

    def _load(self, files: Files) -> ssl.SSLContext:
        context = _context(files)
        if not _names(files[0]) - self._own_names:
            raise Failure(
                f"{files[0]} would never be served, as it has no DNS name that the fleet's own "
                "certificate lacks; give the API a second name for people, and certify that"
            )
        return context


def _context(files: Files) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(*files, password="")  # OpenSSL would ask for one at the terminal.
    except OSError as error:
        raise Failure(
            f"{files[0]} and {files[1]} are not a certificate and its unencrypted key in PEM "
            f"({error.strerror})"
        ) from None
    return context


def _names(chain: Path) -> set[str]:
    try:
        extensions = x509.load_pem_x509_certificate(chain.read_bytes()).extensions
        names = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (OSError, ValueError, x509.ExtensionNotFound):
        return set()
    return {name.lower() for name in names.get_values_for_type(x509.DNSName)}


def _contents(files: Files) -> list[bytes]:
    try:
        return [file.read_bytes() for file in files]
    except OSError:
        return []
