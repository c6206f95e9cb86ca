"""Holds a checked import until all of it is known to be good, under a key that is never stored."""

import pickle
import tempfile
from collections.abc import Iterator
from typing import Generic, TypeVar

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

T = TypeVar("T")

_IN_MEMORY = 32 * 2**20


class Spool(Generic[T]):
    def __init__(self) -> None:
        self._cipher = AESGCM(AESGCM.generate_key(256))
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115 - closed by `close`
        self._sizes: list[int] = []

    def add(self, item: T) -> None:
        nonce = len(self._sizes).to_bytes(12)
        self._sizes.append(self._file.write(self._cipher.encrypt(nonce, pickle.dumps(item), None)))

    def __iter__(self) -> Iterator[T]:
        self._file.seek(0)
        for number, size in enumerate(self._sizes):
            yield pickle.loads(self._cipher.decrypt(number.to_bytes(12), self._file.read(size), None))

    def close(self) -> None:
        self._file.close()
