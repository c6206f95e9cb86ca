"""Console sessions. The cookie is a JWT that the tenant's authority key signed, and it names nobody."""

import secrets
import time
from typing import NamedTuple

import jwt
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from cenotaph.errors import AuthenticationError
from cenotaph.governance import tokens
from cenotaph.log.log import Log
from cenotaph.proofs.control import Credential
from cenotaph.storage.records import END

COOKIE = "cenotaph_session"
SECONDS = 8 * 3600
"""The longest that one lasts."""
OVER = "the session is over: sign in again"

_AUDIENCE = "cenotaph-console"


class Session(NamedTuple):
    id: str
    """Random, and so also what forms carry against CSRF."""
    digest: bytes
    subject: int


def begin(log: Log, credential: Credential, seconds: int) -> str:
    claims = {
        "iss": log.view().state.trust.origin(END),
        "jti": secrets.token_hex(16),
        "exp": int(time.time()) + seconds,
        "digest": credential.digest.hex(),
        "subject": credential.subject,
    }
    return f"{log.tenant}.{tokens.sign(log, _AUDIENCE, claims, 'authority')}"


def tenant_of(cookie: str) -> str:
    return cookie.partition(".")[0]


def resume(log: Log, cookie: str) -> Session:
    """A restore starts a new origin and so ends all sessions: it may give a subject's number to someone else."""
    trust = log.view().state.trust
    key = Ed25519PublicKey.from_public_bytes(trust.signers(END).authority.public)
    try:
        claims = jwt.decode(cookie.partition(".")[2], key, ["EdDSA"], audience=_AUDIENCE, issuer=trust.origin(END))
    except jwt.PyJWTError:
        raise AuthenticationError(OVER) from None
    return Session(claims["jti"], bytes.fromhex(claims["digest"]), claims["subject"])
