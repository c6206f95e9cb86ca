"""The bytes of the local key store, format 1, as docs/keys.md describes them. No I/O."""

import hashlib
import os
import struct
import unicodedata
from collections.abc import Callable
from enum import IntEnum
from functools import lru_cache
from typing import Annotated

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from cenotaph.errors import AccessDeniedError, CorruptError, FormatError
from cenotaph.keys.base import SECRET_SIZE, Anchor
from cenotaph.proofs.keyid import KEY_ID_SIZE, Scope

FORMAT = 1
MASTER_FILE = "master.json"
SLOTS_FILE = "slots"
ANCHOR_FILES = "anchor-*.json"

# A power of two, so that no slot straddles a disk sector and overwriting one is atomic.
SLOT_SIZE = 128
_HEADER = struct.Struct(">BBB17x16s32s")
_ADDRESS = struct.Struct(">BI")
_GENERATIONS = 256
_NONCE_SIZE = 12
_TAG_SIZE = 16
_WRAPPED_SIZE = _NONCE_SIZE + SECRET_SIZE + _TAG_SIZE
_MASTER_CONTEXT = b"cenotaph master key 1"
_PREVIOUS_CONTEXT = b"cenotaph previous master key 1"
_MASTER_DAMAGED = f"{MASTER_FILE} is damaged; restore the key folder from a backup"


class State(IntEnum):
    LIVE = 1
    DESTROYED = 2


class Kind(IntEnum):
    SECRET = 0
    AUTHORITY = 1
    CHECKPOINT = 2


class Label(msgspec.Struct, frozen=True):
    """Whose key a slot holds, and what for."""

    kind: int
    key: bytes
    tenant_digest: bytes

    @classmethod
    def of(cls, kind: Kind, key: bytes, tenant: str) -> "Label":
        return cls(kind, key, _digest(tenant))


def new_key_id(scope: Scope, slot: int) -> bytes:
    return _ADDRESS.pack(scope, slot) + os.urandom(KEY_ID_SIZE - _ADDRESS.size)


def slot_number(key: bytes) -> int:
    return int(_ADDRESS.unpack_from(key)[1])


def claimed_label(slot: bytes) -> Label:
    """Return what a slot says about itself. Only `Keyring.open` tells whether that is true."""
    _, kind, _, key, tenant_digest = _HEADER.unpack_from(slot.ljust(SLOT_SIZE, b"\0"))
    return Label(kind, key, tenant_digest)


class _Versioned(msgspec.Struct):
    format: int


class _Stretch(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    # The bounds keep a damaged file from asking for all of the machine's memory.
    salt: bytes
    log_n: Annotated[int, msgspec.Meta(ge=14, le=20)]
    r: Annotated[int, msgspec.Meta(ge=8, le=16)]
    p: Annotated[int, msgspec.Meta(ge=1, le=16)]

    def cipher(self, passphrase: str) -> AESGCM:
        text = unicodedata.normalize("NFC", passphrase).encode(errors="surrogateescape")
        return AESGCM(Scrypt(self.salt, SECRET_SIZE, 1 << self.log_n, self.r, self.p).derive(text))


class Master(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The key that wraps every slot, itself wrapped if there is a passphrase."""

    format: int
    id: bytes
    """Names the key store, and outlives every rotation."""
    generation: Annotated[int, msgspec.Meta(ge=0)]
    scrypt: _Stretch | None
    key: bytes
    previous: bytes | None
    """The master key before this one, wrapped under it, until a rotation has reached every slot."""

    def __post_init__(self) -> None:
        if len(self.key) != (_WRAPPED_SIZE if self.scrypt else SECRET_SIZE):
            raise ValueError("the key has the wrong length")
        if self.previous is not None and len(self.previous) != _WRAPPED_SIZE:
            raise ValueError("the previous key has the wrong length")

    def __repr__(self) -> str:
        return f"Master(format={self.format}, generation={self.generation})"

    @classmethod
    def generate(cls, passphrase: str | None) -> "Master":
        return cls(FORMAT, os.urandom(16), 0, *_protect(os.urandom(SECRET_SIZE), passphrase), None)

    def settled(self) -> "Master":
        return msgspec.structs.replace(self, previous=None)

    @classmethod
    def decode(cls, content: bytes) -> "Master":
        try:
            found = msgspec.json.decode(content, type=_Versioned).format
            if found > FORMAT:
                raise FormatError(
                    f"the keys are in format {found} and this release reads format {FORMAT}; upgrade Cenotaph"
                )
            return msgspec.json.decode(content, type=cls)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise CorruptError(_MASTER_DAMAGED) from None

    def encode(self) -> bytes:
        return msgspec.json.encode(self)

    def unlock(self, passphrase: Callable[[], str | None]) -> bytes:
        if self.scrypt is None:
            return self.key
        given = passphrase()
        if not given:
            raise AccessDeniedError("the keys are under a passphrase; set CENOTAPH_PASSPHRASE")
        key = _unwrap(self.scrypt.cipher(given), self.key, _MASTER_CONTEXT)
        if key is None:
            raise AccessDeniedError("the passphrase does not unlock the keys; check CENOTAPH_PASSPHRASE")
        return key


class Keyring:
    """An unlocked master. It seals slots under its key, and opens those of the previous key too."""

    def __init__(self, master: Master, key: bytes) -> None:
        self.master, self._key = master, key
        self._generation = master.generation % _GENERATIONS
        self._ciphers = {self._generation: AESGCM(key)}
        if master.previous is not None:
            previous = _unwrap(self._ciphers[self._generation], master.previous, _PREVIOUS_CONTEXT)
            if previous is None:
                raise CorruptError(_MASTER_DAMAGED)
            self._ciphers[(master.generation - 1) % _GENERATIONS] = AESGCM(previous)

    def successor(self, passphrase: str | None) -> tuple[Master, bytes]:
        """The next master, and its unlocked key."""
        fresh = os.urandom(SECRET_SIZE)
        # The old key goes under the new and never the reverse, so a leaked old key reveals nothing more.
        previous = _wrap(AESGCM(fresh), self._key, _PREVIOUS_CONTEXT)
        return Master(FORMAT, self.master.id, self.master.generation + 1, *_protect(fresh, passphrase), previous), fresh

    def seal(self, label: Label, secret: bytes | None) -> bytes:
        """Return a live slot, or without a secret a destroyed one, which is authenticated just the same."""
        header = _HEADER.pack(
            State.LIVE if secret else State.DESTROYED, label.kind, self._generation, label.key, label.tenant_digest
        )
        return header + _wrap(self._ciphers[self._generation], secret or bytes(SECRET_SIZE), header)

    def open(self, slot: bytes, number: int) -> bytes | None:
        """Return the slot's secret, or None if it was destroyed."""
        cipher = self._ciphers.get(slot[2]) if len(slot) == SLOT_SIZE else None
        secret = _unwrap(cipher, slot[_HEADER.size :], slot[: _HEADER.size]) if cipher else None
        if secret is None:
            raise CorruptError(f"key slot {number} is damaged; restore the key folder from a backup")
        return secret if slot[0] == State.LIVE else None


class _StoredAnchor(msgspec.Struct, forbid_unknown_fields=True):
    note: str
    revision: Annotated[int, msgspec.Meta(ge=1)]


def anchor_file(tenant: str) -> str:
    return ANCHOR_FILES.replace("*", _digest(tenant).hex())


def encode_anchor(anchor: Anchor) -> bytes:
    return msgspec.json.encode(_StoredAnchor(*anchor))


def decode_anchor(content: bytes) -> Anchor:
    try:
        stored = msgspec.json.decode(content, type=_StoredAnchor)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise CorruptError("the anchor file is damaged; restore the key folder from a backup") from None
    return Anchor(stored.note, stored.revision)


@lru_cache(maxsize=256)
def _digest(tenant: str) -> bytes:
    return hashlib.sha256(tenant.encode()).digest()


def _protect(key: bytes, passphrase: str | None) -> tuple[_Stretch | None, bytes]:
    if passphrase is None:
        return None, key
    stretch = _Stretch(os.urandom(16), log_n=17, r=8, p=1)
    return stretch, _wrap(stretch.cipher(passphrase), key, _MASTER_CONTEXT)


def _wrap(cipher: AESGCM, secret: bytes, context: bytes) -> bytes:
    nonce = os.urandom(_NONCE_SIZE)
    return nonce + cipher.encrypt(nonce, secret, context)


def _unwrap(cipher: AESGCM, wrapped: bytes, context: bytes) -> bytes | None:
    try:
        return cipher.decrypt(wrapped[:_NONCE_SIZE], wrapped[_NONCE_SIZE:], context)
    except InvalidTag:
        return None
