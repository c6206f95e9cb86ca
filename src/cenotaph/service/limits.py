"""What one tenant may ask of a replica."""

import time

from cenotaph.errors import InputError, RateLimitedError, TooLargeError
from cenotaph.log import payload
from cenotaph.service.problems import Problem
from cenotaph.service.settings import Limits

_BODIES_AT_ONCE, _LEAST_BACKLOG = 4, 2**20


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise TooLargeError(f"the request is over this tenant's limit of {limit:,} bytes")


def check_depth(raw: bytes, limit: int) -> None:
    """Refuse JSON that is nested too deep, before a parser recurses into it."""
    if payload.nested_beyond(raw, limit):
        raise InputError(f"the request is nested deeper than this tenant's limit of {limit}")


class Allowance:
    """A token bucket, and the bytes of the bodies in memory. Only the event loop uses it, so it needs no lock."""

    def __init__(self, limits: Limits) -> None:
        self._limits, self._left, self._at = limits, float(limits.burst), time.monotonic()
        self._held = 0

    def take(self) -> None:
        limits, now = self._limits, time.monotonic()
        self._left, self._at = min(limits.burst, self._left + (now - self._at) * limits.rate), now
        if self._left < 1:
            error = RateLimitedError(f"the tenant is over its limit of {limits.rate:g} requests a second")
            raise Problem(error, headers={"Retry-After": str(int((1 - self._left) / limits.rate) + 1)})
        self._left -= 1

    def hold(self, size: int) -> None:
        """Requests wait for their turn with their bodies read, so a tenant's backlog must have an end."""
        if self._held + size > (most := max(_LEAST_BACKLOG, _BODIES_AT_ONCE * self._limits.body_bytes)):
            raise RateLimitedError(f"the tenant's requests in progress hold its limit of {most:,} bytes")
        self._held += size

    def release(self, size: int) -> None:
        self._held -= size
