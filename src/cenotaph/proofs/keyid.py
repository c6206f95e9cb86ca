"""Key ids: 16 bytes, of which the first says whether the key can ever be destroyed."""

from collections.abc import Callable
from enum import IntEnum
from operator import methodcaller

KEY_ID_SIZE = 16


class Scope(IntEnum):
    TENANT = 0
    SUBJECT = 1


is_erasable: Callable[[bytes], bool] = methodcaller("startswith", bytes([Scope.SUBJECT]))
