"""Encrypts a backup with a passphrase: AES-256-GCM, with a key from scrypt.

The file is `MAGIC`, a salt, the encrypted archive and GCM's tag. The salt gives each file a key of
its own, so the nonce can be fixed.
"""

import io
import secrets
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from trueup.core.domain.failure import Failure

MAGIC = b"trueup encrypted backup 1\n"

_SALT_BYTES = _TAG_BYTES = 16
_PIECE_BYTES = 2**20


def encrypt(pieces: Iterable[bytes], passphrase: bytes) -> Iterator[bytes]:
    salt = secrets.token_bytes(_SALT_BYTES)
    encryptor = _cipher(passphrase, salt).encryptor()
    yield MAGIC + salt
    yield from map(encryptor.update, pieces)
    yield encryptor.finalize() + encryptor.tag


def opened(path: Path, passphrase: bytes) -> BinaryIO:
    """Open a backup. An encrypted one is decrypted into memory, and never onto a disk."""
    with path.open("rb") as file:
        if file.read(len(MAGIC)) != MAGIC:
            if passphrase:
                # Otherwise whoever can replace the file could have their own keys restored.
                raise Failure(f"{path} is not encrypted; if it is yours, give no passphrase")
            return path.open("rb")
        if not passphrase:
            raise Failure(f"{path} is encrypted; give its passphrase with --passphrase-file")
        decryptor = _cipher(passphrase, file.read(_SALT_BYTES)).decryptor()
        plain, held = io.BytesIO(), b""
        while piece := file.read(_PIECE_BYTES):
            held += piece
            plain.write(decryptor.update(held[:-_TAG_BYTES]))
            held = held[-_TAG_BYTES:]
    try:
        decryptor.finalize_with_tag(held)
    except (InvalidTag, ValueError):
        raise Failure(f"the passphrase is wrong, or {path} is damaged or cut short") from None
    plain.seek(0)
    return plain


def _cipher(passphrase: bytes, salt: bytes) -> Cipher[modes.GCM]:
    key = Scrypt(salt=salt, length=32, n=2**17, r=8, p=1).derive(passphrase)
    return Cipher(algorithms.AES(key), modes.GCM(bytes(12)))
