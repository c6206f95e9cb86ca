"""Text that callers choose, and the keyed hashes that stand for it in the directory."""

import os
import random
import re
import time
import unicodedata
from hashlib import sha256
from typing import Literal, TypeGuard

from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.hmac import HMAC

from cenotaph.errors import InputError

MAX_NAME = 1024

Kind = Literal["subject", "stream", "id", "resource"]

# Ids must be unique and need not be secret, so they cost no system call.
_generator = random.Random()
_random_bits = _generator.getrandbits
os.register_at_fork(after_in_child=_generator.seed)
_V7, _V7_RANDOM = 7 << 76 | 2 << 62, ~(3 << 62)

_CODE = re.compile(r"[A-Za-z][A-Za-z0-9_.:/-]{0,127}")
_TENANT = re.compile(r"[a-z0-9][a-z0-9_-]{0,62}")
_EMAIL = re.compile(r"[^@\s]+@[^@\s]+")
_NUMBERED = re.compile(r"#([0-9]{1,18})")


def is_code(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and _CODE.fullmatch(value) is not None


def code(value: object, what: str) -> str:
    """Types, sources and purposes stay in clear, so they must not be able to hold a sentence or an address."""
    if not is_code(value):
        raise InputError(
            f"the {what} must be a short identifier: a letter, then up to 127 letters, digits or _ . : / -"
        )
    return value


def tenant(value: str) -> str:
    if not _TENANT.fullmatch(value):
        raise InputError("a tenant's name is up to 63 lower-case letters, digits, _ or -")
    return value


def text(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise InputError(f"the {what} must be a string, not {type(value).__name__}")
    if not value.strip() or len(value) > MAX_NAME:
        raise InputError(f"the {what} must not be blank, or longer than {MAX_NAME:,} characters")
    return value


def subject(value: object, what: str = "subject") -> str:
    """The form in which two spellings of one identifier are equal."""
    name = unicodedata.normalize("NFC", text(value, what).strip())
    return unicodedata.normalize("NFC", name.lower()) if "@" in name and _EMAIL.fullmatch(name) else name


def stream_number(name: str) -> int | None:
    """The number in `#12`, which is how a stream is called once its name is erased."""
    if not name.startswith("#"):
        return None
    if match := _NUMBERED.fullmatch(name):
        return int(match[1])
    raise InputError("a stream's name must not start with #, which is for stream numbers")


def contains(name: str, identifier: str) -> bool:
    """Whether a name spells out someone's identifier: `chat-u-17` does for `u-17`, and `chat-u-171` does not."""
    name, identifier = (unicodedata.normalize("NFC", each).casefold() for each in (name, identifier))
    if identifier not in name:
        return False

    def like(edge: str) -> str:
        return r"\d" if edge.isdigit() else r"[^\W\d_]" if edge.isalpha() else r"[^\s\S]"

    pattern = f"(?<!{like(identifier[0])}){re.escape(identifier)}(?!{like(identifier[-1])})"
    return re.search(pattern, name) is not None


def to_bytes(name: str) -> bytes:
    return name.encode("utf-8", "surrogatepass")


def from_bytes(raw: bytes) -> str:
    return raw.decode("utf-8", "surrogatepass")


class Keyed:
    """HMAC-SHA-256 under one key, which is set up once."""

    def __init__(self, key: bytes) -> None:
        self._start = HMAC(key, SHA256())

    def __call__(self, message: bytes) -> bytes:
        mac = self._start.copy()
        mac.update(message)
        return mac.finalize()


def tag(naming: Keyed, kind: Kind, name: str) -> bytes:
    return naming(to_bytes(f"cenotaph/1 name\0{kind}\0{name}"))


def marker(subject_tag: bytes) -> bytes:
    """What remains of a forgotten identifier, so that late writes can be refused."""
    return sha256(b"cenotaph/1 forgotten\0" + subject_tag).digest()


def new_id() -> bytes:
    """A UUIDv7 (RFC 9562, 5.7)."""
    return (time.time_ns() // 1_000_000 << 80 | _random_bits(76) & _V7_RANDOM | _V7).to_bytes(16)


def with_version(raw: bytes, version: int) -> bytes:
    stamped = bytearray(raw)
    stamped[6] = stamped[6] & 0x0F | version << 4
    stamped[8] = stamped[8] & 0x3F | 0x80
    return bytes(stamped)


def token(record_id: bytes) -> bytes:
    """The UUID that stands for a string-valued id: that of its `$name` record, as version 8."""
    return with_version(record_id, 8)


def record_behind(raw: bytes) -> bytes | None:
    """The id of the `$name` record that a UUID may be the token of."""
    return with_version(raw, 7) if raw[6] >> 4 == 8 else None
