"""Posting a signed notice to a webhook."""

import time
from typing import Any

from cenotaph.errors import CenotaphError, UnavailableError
from cenotaph.log.log import Log

_RETRY_SECONDS = (0, 0.5, 2)

LONGEST_DELIVERY = 90 * 10**6
"""In microseconds, with all its tries."""


def deliver(log: Log, url: str, whom: str, audience: str, claims: dict[str, Any]) -> CenotaphError | None:
    """Try a few times. Return the last failure, or None once the notice is accepted."""
    from cenotaph.audit.posting import post
    from cenotaph.governance import tokens

    for pause in _RETRY_SECONDS:
        time.sleep(pause)
        try:
            body = tokens.sign(log, audience, claims | {"tenant": log.tenant}).encode()
            status, _ = post(url, body, whom, {"Content-Type": "application/jwt"})
            if 200 <= status < 300:
                return None
            raise UnavailableError(f"{whom} answered {status}")
        except CenotaphError as error:
            failure = error
    return failure
