"""Every error that Cenotaph raises. They carry positions and causes, never payloads or names."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from uuid import UUID


class CenotaphError(Exception):
    """The root of all Cenotaph errors."""


class InputError(CenotaphError, ValueError):
    """An argument, file or setting is wrong. Nothing was written."""


class TooLargeError(InputError):
    """The request is larger than the service takes. Send it in parts."""


class FormatError(CenotaphError):
    """The data was written by a newer release. Upgrade Cenotaph."""


class SchemaError(CenotaphError):
    """A model or a step is wrong, or a stored event cannot be brought to today's version."""


class NotFoundError(CenotaphError):
    """There is no such store, tenant, subject, stream or record."""


class ConflictError(CenotaphError):
    """The write contradicts what is already recorded. Nothing was written."""


class StaleStreamError(ConflictError):
    """Another writer appended first. Read the stream again, then retry."""

    def __init__(self, expected: int, actual: int) -> None:
        super().__init__(expected, actual)
        self.expected, self.actual = expected, actual

    def __str__(self) -> str:
        return f"the stream is at version {self.actual}, not {self.expected}"


class StaleSourceError(ConflictError):
    """Something was erased, restricted or revised since the events' sources were read. Read those again."""


class SubjectErasedError(CenotaphError):
    """The write names a forgotten person. Drop it, or readmit them first."""


class AccessDeniedError(CenotaphError):
    """The database account, Vault token or passphrase does not allow this."""


class AuthenticationError(AccessDeniedError):
    """The service got no token, or one that is unknown, expired or revoked."""


class ForbiddenError(AccessDeniedError):
    """The token is good, and its tenant or its roles do not reach this."""


class DeniedError(CenotaphError):
    """Governance did not allow it. `intent` is the id to `explain`, where one was recorded."""

    def __init__(self, why: str, intent: "UUID | None" = None) -> None:
        super().__init__(why, intent)
        self.why, self.intent = why, intent

    def __str__(self) -> str:
        return f"{self.why} (intent {self.intent})" if self.intent else self.why


class ContractError(DeniedError):
    """The contract is altered, expired, revoked, used already or for another call."""


class ApprovalPendingError(DeniedError):
    """Nothing was done yet, because a person has to approve it first."""

    before: int | None = None
    """The `id` of the gated function that did not begin."""


class UnavailableError(CenotaphError):
    """A service did not answer. The same call may work later."""


class RateLimitedError(UnavailableError):
    """The tenant is over its rate of requests. Nothing was done: wait, then retry."""


class DatabaseUnavailableError(UnavailableError):
    """The database is down, full or locked."""


class KeyServiceUnavailableError(UnavailableError):
    """The key store is down or sealed. This says nothing about whether a key exists."""


class KeyMissingError(CenotaphError):
    """The key store has neither a key nor a record of destroying it: wrong mount, or lost in a restore."""


class VerificationError(CenotaphError):
    """The evidence does not hold. `position` is the first bad record, where there is one."""

    def __init__(self, cause: str, position: int | None = None) -> None:
        super().__init__(cause, position)
        self.cause, self.position = cause, position

    def __str__(self) -> str:
        return self.cause if self.position is None else f"position {self.position}: {self.cause}"


class CorruptError(VerificationError):
    """A read or write met a record that is not what was stored. Run `verify`."""


class RestoredError(VerificationError):
    """The database or the key store has gone back in time. If that was a restore, run `reconcile`."""
