"""Key ids: 16 bytes, of which the first says whether the key can ever be destroyed."""

from enum import IntEnum

KEY_ID_SIZE = 16


class Scope(IntEnum):
    TENANT = 0
    SUBJECT = 1


def is_erasable(key: bytes) -> bool:
    return key[0] == Scope.SUBJECT
