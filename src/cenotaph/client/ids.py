"""UUIDs between their bytes and their usual spelling. A batch takes no step in Python for each."""

from collections.abc import Sequence
from itertools import chain
from struct import error, iter_unpack

from cenotaph.proofs.record import NO_ID


def spell_one(raw: bytes) -> str:
    it = raw.hex()
    return f"{it[:8]}-{it[8:12]}-{it[12:16]}-{it[16:20]}-{it[20:]}"


def parse_one(spelt: str) -> bytes:
    return bytes.fromhex(spelt.replace("-", ""))


def spell(ids: Sequence[bytes]) -> list[str]:
    groups = iter_unpack("8s4s4s4s12s", b"".join(ids).hex().encode())
    return b" ".join(map(b"-".join, groups)).decode().split()


def parse(ids: Sequence[str]) -> list[bytes]:
    return list(chain.from_iterable(iter_unpack("16s", parse_one("".join(ids)))))


def parse_if_usual(ids: list[str]) -> list[bytes] | None:
    """None if any is spelt otherwise, or is the nil UUID."""
    try:
        parsed = parse(ids)
    except (ValueError, error):
        return None
    return parsed if spell(parsed) == ids and NO_ID not in parsed else None
