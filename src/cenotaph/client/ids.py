"""UUIDs between their bytes and their usual spelling."""

import re
from collections.abc import Sequence

from cenotaph.proofs.record import NO_ID

_SPELT = re.compile("(?:{} )*".format("-".join(f"[0-9a-fA-F]{{{size}}}" for size in (8, 4, 4, 4, 12))))


def spell_one(raw: bytes) -> str:
    return spell((raw,))[0]


def parse_one(spelt: str) -> bytes:
    return bytes.fromhex(spelt.replace("-", ""))


def spell(ids: Sequence[bytes]) -> list[str]:
    return [f"{it[:8]}-{it[8:12]}-{it[12:16]}-{it[16:20]}-{it[20:]}" for it in map(bytes.hex, ids)]


def parse(ids: Sequence[str]) -> list[bytes]:
    raw = parse_one("".join(ids))
    return [raw[at : at + 16] for at in range(0, len(raw), 16)]


def parse_if_usual(ids: Sequence[str]) -> list[bytes] | None:
    """None if any is other text, or the nil UUID."""
    joined = " ".join([*ids, ""])
    if len(joined) != 37 * len(ids) or joined.count(" ") != len(ids) or not _SPELT.fullmatch(joined):
        return None
    return None if NO_ID in (parsed := parse(ids)) else parsed
