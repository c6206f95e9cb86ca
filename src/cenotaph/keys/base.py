"""What Cenotaph needs from a key store."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from enum import Enum
from pathlib import Path
from typing import Literal, NamedTuple

from cenotaph.proofs.keyid import Scope

SECRET_SIZE = 32

Role = Literal["authority", "checkpoint"]
"""The authority key signs removals, and plain writers cannot use it. The other signs checkpoints."""


class Absent(Enum):
    DESTROYED = "destroyed"
    """The key store itself records that it destroyed the key."""
    MISSING = "missing"
    """The key store has no usable key and no such record."""


class Anchor(NamedTuple):
    """A tenant's latest checkpoint, kept where the database's operator cannot change it."""

    note: str
    revision: int


class KeyStore(ABC):
    """The keys of one store. Thread-safe, and it caches no secret.

    Any method may raise `KeyServiceUnavailableError` or `AccessDeniedError`.
    """

    @abstractmethod
    def create(self, tenant: str, scope: Scope, count: int) -> dict[bytes, bytes]:
        """Return `count` new secrets by id, once they are durable."""

    @abstractmethod
    def fetch(self, tenant: str, ids: Collection[bytes]) -> dict[bytes, bytes | Absent]:
        """Return the secret for each id, or why there is none."""

    @abstractmethod
    def destroy(self, tenant: str, ids: Collection[bytes]) -> set[bytes]:
        """Destroy subjects' keys and confirm it; safe to repeat. Return the ids that were never here."""

    @abstractmethod
    def create_signer(self, tenant: str, role: Role) -> tuple[bytes, bytes]:
        """Return the id and the raw public key of a new Ed25519 key."""

    @abstractmethod
    def sign(self, tenant: str, role: Role, signer: bytes, message: bytes) -> bytes:
        """Return a raw Ed25519 signature, or raise `KeyMissingError`."""

    @abstractmethod
    def anchor(self, tenant: str) -> Anchor | None:
        """Return the latest checkpoint. This needs no right to any secret."""

    @abstractmethod
    def swap_anchor(self, tenant: str, note: str, revision: int) -> bool:
        """Store `note` only if the anchor is still at `revision` (0 for none), and say whether it was."""

    @abstractmethod
    def backup(self, file: Path) -> None:
        """Write a copy of the whole key store to `file`, whole or not at all."""

    @abstractmethod
    def restore(self, file: Path) -> None:
        """Replace the whole key store with a backup."""

    @abstractmethod
    def close(self) -> None: ...
