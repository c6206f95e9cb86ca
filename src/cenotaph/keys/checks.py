"""Arguments that every key store refuses alike."""

from collections.abc import Collection

from cenotaph.errors import InputError
from cenotaph.proofs.keyid import KEY_ID_SIZE, Scope, is_erasable

_SCOPES = frozenset(Scope)


def require_key_ids(ids: Collection[bytes]) -> None:
    if any(len(key) != KEY_ID_SIZE or key[0] not in _SCOPES for key in ids):
        raise InputError(f"a key id is {KEY_ID_SIZE} bytes, of which the first is its scope")


def require_erasable(ids: Collection[bytes]) -> None:
    require_key_ids(ids)
    if not all(map(is_erasable, ids)):
        raise InputError("a tenant's own keys are never destroyed; name only subjects' keys")
