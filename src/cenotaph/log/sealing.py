"""Sealed parts: AES-256-GCM under a key derived from all of the part's keys."""

import struct
from collections.abc import Iterable, Iterator
from operator import itemgetter
from os import urandom
from typing import Self

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

SUITE = 1
HEADER_SIZE = 5
_NONCE_SIZE = 12
NONCE_END = HEADER_SIZE + _NONCE_SIZE

_sizes = struct.Struct(">HIBH").pack


def header_for(position: int) -> bytes:
    """The suite and the epoch. A new cipher key every 2**20 records keeps random nonces within GCM's limit."""
    return bytes([SUITE]) + (position >> 20).to_bytes(4)


def nonces(count: int) -> Iterator[bytes]:
    """Random nonces, for one system call."""
    return map(itemgetter(0), struct.iter_unpack(f"{_NONCE_SIZE}s", urandom(_NONCE_SIZE * count)))


def derive(log: bytes, secrets: Iterable[bytes], purpose: bytes) -> bytes:
    return HKDF(SHA256(), 32, salt=log, info=b"cenotaph/1 " + purpose).derive(b"".join(secrets))


def cipher_for(log: bytes, secrets: Iterable[bytes], header: bytes) -> AESGCM:
    return AESGCM(derive(log, secrets, b"part\0" + header))


class Seal(msgspec.Struct, frozen=True, gc=False):
    """Seals and opens one part of any record of one type and layout."""

    cipher: AESGCM
    header: bytes
    context: bytes
    """The associated data, up to the record's id."""

    @classmethod
    def of(
        cls, cipher: AESGCM, header: bytes, log: bytes, kind: str, version: int, index: int, keys: tuple[bytes, ...]
    ) -> Self:
        sizes = _sizes(index, version, len(kind), len(keys))
        return cls(cipher, header, b"".join((log, header, sizes, kind.encode("ascii"), *keys)))

    def close(self, record_id: bytes, plaintext: bytes, nonce: bytes | None = None) -> bytes:
        """`nonce` must be a new one from `nonces`."""
        nonce = nonce or urandom(_NONCE_SIZE)
        return self.header + nonce + self.cipher.encrypt(nonce, plaintext, self.context + record_id)

    def open(self, record_id: bytes, part: bytes) -> bytes:
        """Raises: InvalidTag: The part is not this record's, or was changed."""
        if not part.startswith(self.header):
            raise InvalidTag
        return self.cipher.decrypt(part[HEADER_SIZE:NONCE_END], part[NONCE_END:], self.context + record_id)
