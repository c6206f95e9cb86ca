"""Signed notes and checkpoints: c2sp.org/signed-note, tlog-checkpoint and tlog-cosignature.

Parsing accepts one spelling of everything, so `str(parse(text)) == text`.
"""

import base64
import re
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from cenotaph.errors import InputError, VerificationError
from cenotaph.proofs.record import HASH_SIZE

ED25519 = 1
COSIGNATURE = 4
# signed-note asks for a limit, of no less than 16.
MAX_SIGNATURES = 100

_ID_SIZE = 4
_TIME_SIZE = 8
_PUBLIC_KEY_SIZE = 32
# A lone surrogate is how invalid UTF-8 shows up in a `str`.
_FORBIDDEN = re.compile(r"[\x00-\x09\x0b-\x1f\ud800-\udfff]")
_NAME = re.compile(r"[^\s+\x00-\x1f\ud800-\udfff]+")
_DECIMAL = re.compile(r"0|[1-9][0-9]{0,19}")


def encode_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def parse_base64(text: str, what: str) -> bytes:
    """Decode canonical base64. Decoders ignore the spare bits at the end, where a change could hide."""
    try:
        data = base64.b64decode(text, validate=True)
    except ValueError:
        raise VerificationError(f"{what} is not base64") from None
    if encode_base64(data) != text:
        raise VerificationError(f"{what} is not canonical base64")
    return data


def parse_hash(text: str, what: str) -> bytes:
    digest = parse_base64(text, what)
    if len(digest) != HASH_SIZE:
        raise VerificationError(f"{what} is not {HASH_SIZE} bytes long")
    return digest


def parse_decimal(text: str, what: str) -> int:
    if not _DECIMAL.fullmatch(text) or int(text) >= 2**64:
        raise VerificationError(f"{what} is not a plain decimal number below 2^64")
    return int(text)


@dataclass(frozen=True)
class VerifierKey:
    """A named Ed25519 public key: a log's (`ED25519`) or a witness's (`COSIGNATURE`)."""

    name: str
    public: bytes
    kind: int = ED25519

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.name):
            raise InputError("a key's name must not be empty or hold a space, a '+' or a control character")
        if self.kind not in (ED25519, COSIGNATURE) or len(self.public) != _PUBLIC_KEY_SIZE:
            raise InputError("a verifier key must be a 32-byte Ed25519 key of type 1 or 4")

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `name+hexid+base64`, ignoring space around it. Raises InputError."""
        try:
            name, key_id, encoded = text.strip().split("+", 2)
            kind, *public = parse_base64(encoded, "the key")
        except (ValueError, VerificationError):
            raise InputError("a verifier key has the form name+hexid+base64") from None
        key = cls(name, bytes(public), kind)
        if key.id.hex() != key_id:
            raise InputError("the verifier key does not match its own id; copy it again")
        return key

    @property
    def id(self) -> bytes:
        return sha256(self.name.encode() + b"\n" + bytes([self.kind]) + self.public).digest()[:_ID_SIZE]

    def __str__(self) -> str:
        return f"{self.name}+{self.id.hex()}+{encode_base64(bytes([self.kind]) + self.public)}"


@dataclass(frozen=True)
class Signature:
    """One signature line. In a cosignature, `value` starts with the time."""

    name: str
    key_id: bytes
    value: bytes

    @classmethod
    def parse(cls, line: str) -> Self:
        fields = line.split(" ")
        if len(fields) != 3 or fields[0] != "—" or not _NAME.fullmatch(fields[1]):
            raise VerificationError("a signature line is malformed")
        blob = parse_base64(fields[2], "a signature")
        if len(blob) <= _ID_SIZE:
            raise VerificationError("a signature is too short")
        return cls(fields[1], blob[:_ID_SIZE], blob[_ID_SIZE:])

    def is_by(self, key: VerifierKey) -> bool:
        """Say whether the line names `key`. This verifies nothing."""
        return (self.name, self.key_id) == (key.name, key.id)

    def __str__(self) -> str:
        return f"— {self.name} {encode_base64(self.key_id + self.value)}\n"


@dataclass(frozen=True)
class Note:
    """A text, with its final newline, and the signatures on it."""

    text: str
    signatures: tuple[Signature, ...] = ()

    @classmethod
    def parse(cls, note: str) -> Self:
        """Read a note without verifying it. Raises VerificationError."""
        if _FORBIDDEN.search(note):
            raise VerificationError("the note holds a control character or invalid UTF-8")
        text, blank, lines = note.rpartition("\n\n")
        if not blank:
            raise VerificationError("the note has no blank line before its signatures")
        return cls(text + "\n", _parse_signatures(lines))

    def signed(self, key: VerifierKey, signature: bytes) -> Self:
        """Return the note with `signature` in place of any earlier one by `key`."""
        return self._with([Signature(key.name, key.id, signature)])

    def with_lines(self, lines: str) -> Self:
        """Return the note with these unverified signature lines in place of any by the same keys."""
        return self._with(_parse_signatures(lines))

    def verify(self, key: VerifierKey) -> None:
        """Raise VerificationError unless `key` signed the note and every line that names it holds."""
        self._verified(key)

    def cosigned_at(self, key: VerifierKey) -> int:
        """Verify a witness's cosignature and return its time, in seconds since the Unix epoch."""
        if key.kind != COSIGNATURE:
            raise InputError(f"{key.name} is a log's key, not a witness's cosignature key")
        return int.from_bytes(self._verified(key)[:_TIME_SIZE], "big")

    def __str__(self) -> str:
        return self.text + "\n" + "".join(map(str, self.signatures))

    def _with(self, added: Sequence[Signature]) -> Self:
        signers = {(line.name, line.key_id) for line in added}
        kept = [line for line in self.signatures if (line.name, line.key_id) not in signers]
        return type(self)(self.text, (*kept, *added))

    def _verified(self, key: VerifierKey) -> bytes:
        label = f"{key.name}+{key.id.hex()}"
        values = [line.value for line in self.signatures if line.is_by(key)]
        if not values:
            raise VerificationError(f"the note has no signature by {label}")
        for value in values:
            message, signature = self.text, value
            if key.kind == COSIGNATURE:
                message = f"cosignature/v1\ntime {int.from_bytes(value[:_TIME_SIZE], 'big')}\n{self.text}"
                signature = value[_TIME_SIZE:]
            try:
                Ed25519PublicKey.from_public_bytes(key.public).verify(signature, message.encode())
            except InvalidSignature:
                raise VerificationError(f"the signature by {label} is wrong") from None
        return values[0]


def _parse_signatures(lines: str) -> tuple[Signature, ...]:
    if not lines.endswith("\n"):
        raise VerificationError("the signature lines are missing or cut short")
    if lines.count("\n") > MAX_SIGNATURES:
        raise VerificationError(f"there are more than {MAX_SIGNATURES} signatures")
    return tuple(Signature.parse(line) for line in lines[:-1].split("\n"))


def checkpoint_text(origin: str, size: int, root: bytes) -> str:
    """Return the text that a log signs."""
    if not origin or "\n" in origin or _FORBIDDEN.search(origin):
        raise InputError("a checkpoint's origin must be one line of text")
    if not 0 <= size < 2**64 or len(root) != HASH_SIZE:
        raise InputError(f"a checkpoint needs an unsigned 64-bit size and a root of {HASH_SIZE} bytes")
    return f"{origin}\n{size}\n{encode_base64(root)}\n"


@dataclass(frozen=True)
class Checkpoint:
    """A log's size and root. They mean nothing until `note.verify` has passed with the log's key."""

    origin: str
    size: int
    root: bytes
    note: Note

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a checkpoint without verifying it. Extension lines stay in `note.text`."""
        note = Note.parse(text)
        lines = note.text[:-1].split("\n")
        if len(lines) < 3 or not all(lines):
            raise VerificationError("a checkpoint needs an origin, a size and a root, and no empty line")
        size = parse_decimal(lines[1], "the checkpoint's size")
        return cls(lines[0], size, parse_hash(lines[2], "the checkpoint's root"), note)

    def __str__(self) -> str:
        return str(self.note)
