"""The one decoder of file contents, so that admission, nodes and diffs all see the same bytes."""

import base64
import binascii
import gzip
import hashlib
import io
import re
import zlib
from collections.abc import Iterable, Iterator

from trueup_schemas.base import Problem
from trueup_schemas.ignition import Contents, File

MAX_BYTES = 32 * 2**20
"""The most that one source may expand to."""

_CHUNK_BYTES = 2**18
_MAX_GZIP_RATIO = 1032
_MEDIA_TYPE = re.compile(r"""([\w.+-]+/[\w.+-]+)?(;[\w.+-]+=([^;"\s]+|"[^"]*"))*""", re.ASCII)
# RFC 2396's reserved and unreserved characters, which are all that Ignition lets through.
_ALLOWED = r"A-Za-z0-9;/?:@&=+$,\-_.!~*'()%"
_URL_TEXT = re.compile(f"[{_ALLOWED}]*")
_BAD_ESCAPE = re.compile(r"%(?![0-9A-Fa-f]{2})")
_BAD_CHARACTER = re.compile(f"[^{_ALLOWED}]|{_BAD_ESCAPE.pattern}")
"""Finds where a URL is wrong. It is much slower than the two above, so it runs only after them."""
_HASH = re.compile(r"(sha256)-([0-9a-fA-F]{64})|(sha512)-([0-9a-fA-F]{128})")
_EMBED = "embed the bytes as 'data:;base64,' and the output of `base64 -w0`"


class Undecodable(Exception):
    """Contents that cannot be decoded. The problem's path is relative to the contents."""

    def __init__(self, field: str, message: str, remedy: str) -> None:
        self.problem = Problem(field, message, remedy)
        self.expanded = 0
        """An upper bound on the bytes decoded before the error, for callers that limit a total."""
        super().__init__(field, message, remedy)

    def __str__(self) -> str:
        return str(self.problem)


def decode(contents: Contents) -> bytes:
    """Decode, decompress and verify `contents`. With no source, the result is empty."""
    return b"".join(chunks(contents))


def chunks(contents: Contents) -> Iterator[bytes]:
    """Decode `contents` a chunk at a time. An error may be raised after the last chunk."""
    if contents.compression not in (None, "", "gzip"):
        raise Undecodable("compression", "is not a known compression", "write gzip, or remove it")
    if contents.source is None:
        if contents.verification.hash is not None:
            raise Undecodable("verification.hash", "has no source to verify", "add the source")
        return
    data = _read_url(contents.source)
    try:
        plain = _gunzip(data) if contents.compression else [data]
        expected = contents.verification.hash
        yield from plain if expected is None else _verified(plain, expected)
    except Undecodable as error:
        error.expanded = min(len(data) * _MAX_GZIP_RATIO, MAX_BYTES) if contents.compression else 0
        raise


def file_bytes(file: File, original: bytes = b"") -> bytes:
    """A file's whole contents. Appends without a source go after `original`, the host's bytes."""
    start = original if file.contents.source is None else decode(file.contents)
    return b"".join([start, *map(decode, file.append)])


def file_chunks(file: File) -> Iterator[bytes]:
    """A file's contents and appends, a chunk at a time, without what the host had there."""
    for contents in (file.contents, *file.append):
        yield from chunks(contents)


def encode(data: bytes) -> Contents:
    return Contents(source=f"data:;base64,{base64.b64encode(data).decode()}")


def _read_url(url: str) -> bytes:
    if not url:
        raise Undecodable(
            "source", "is empty", "check the indentation, or write 'data:,' for an empty file"
        )
    if not url.startswith("data:"):
        if re.match(r"(https?|tftp|s3|gs|arn):", url):
            message = "is remote, and nodes fetch no URL for a MachineConfig"
            raise Undecodable("source", message, f"{_EMBED}, or give a file's url in a HostConfig")
        raise Undecodable("source", "is not a data URL", _EMBED)
    start, comma, payload = url.partition(",")
    header = start.removeprefix("data:")
    if not comma or not _MEDIA_TYPE.fullmatch(header.removesuffix(";base64")):
        raise Undecodable(
            "source", "is a malformed data URL", "start it with 'data:,' or 'data:;base64,'"
        )
    if header.endswith(";base64"):
        return _read_base64(payload)
    return _read_escaped(payload)


def _read_escaped(payload: str) -> bytes:
    if not _URL_TEXT.fullmatch(payload) or _BAD_ESCAPE.search(payload):
        bad = _BAD_CHARACTER.search(payload)
        assert bad
        raise Undecodable(
            "source",
            f"character {bad.start() + 1} after the comma is not allowed in a URL",
            "percent-encode it (a space is %20, a line break %0A, % itself %25), or use base64",
        )
    # Quoted-printable differs only in its escape character, and is decoded in C. urllib is not.
    return binascii.a2b_qp(payload.replace("=", "=3D").replace("%", "="))


def _read_base64(payload: str) -> bytes:
    try:
        if len(payload) % 4 == 0 and not payload.endswith("==="):
            return binascii.a2b_base64(payload, strict_mode=True)
    except ValueError:
        pass
    if re.search(r"\s", payload):
        message = "has a space or a line break in its base64"
    elif re.fullmatch(r"[A-Za-z0-9+/]*=*", payload):
        message = "has base64 that is cut short or wrongly padded"
    else:
        message = "is not valid base64"
    raise Undecodable("source", message, "encode the file again with `base64 -w0`, on one line")


def _gunzip(data: bytes) -> Iterator[bytes]:
    if not data.startswith(b"\x1f\x8b"):
        raise Undecodable(
            "source", "is not gzip data, though compression is gzip", "remove the compression"
        )
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as stream:
            while (chunk := stream.read(_CHUNK_BYTES)) and stream.tell() <= MAX_BYTES:
                yield chunk
    except (OSError, EOFError, zlib.error):
        raise Undecodable(
            "source", "is gzip data that is damaged or cut short", "compress the file again"
        ) from None
    if chunk:
        raise Undecodable(
            "source", f"expands to over {MAX_BYTES >> 20} MiB", "ship the file in the OS image"
        )


def _verified(plain: Iterable[bytes], expected: str) -> Iterator[bytes]:
    if not _HASH.fullmatch(expected):
        raise Undecodable(
            "verification.hash", "is malformed", "write sha256- or sha512- and the digest in hex"
        )
    function, _, digest = expected.partition("-")
    hashed = hashlib.new(function)
    for chunk in plain:
        hashed.update(chunk)
        yield chunk
    if hashed.hexdigest() != digest.lower():
        raise Undecodable(
            "verification.hash",
            "does not match the contents",
            f"run {function}sum on the file as it is before compression",
        )
