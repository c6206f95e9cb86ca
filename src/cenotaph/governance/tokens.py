"""Contracts and notices as JWTs (EdDSA), which anyone can check with the log's verifier key. They name nobody."""

import hmac
import json
from collections.abc import Mapping, Sequence
from typing import Any
from uuid import UUID

import jwt
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from jwt.utils import base64url_encode

from cenotaph.errors import ContractError, VerificationError
from cenotaph.governance.intents import Call
from cenotaph.governance.protocol import call_digest
from cenotaph.keys.base import Role
from cenotaph.log.log import Log
from cenotaph.proofs.notes import VerifierKey
from cenotaph.proofs.trust import log_of

ERASURE = "cenotaph-erasure"
CONTRACT, NOTICE = "cenotaph-contract", "cenotaph-approval-request"


def sign(log: Log, audience: str, claims: dict[str, Any], role: Role = "checkpoint") -> str:
    """A JWT has no line break and no NUL, so it can never pass for a checkpoint or a record."""
    signer = getattr(log.view().state.trust.signers(log.records.size()), role)
    parts = ({"alg": "EdDSA", "typ": "JWT"}, {"iss": log.name, "aud": audience, **claims})
    message = b".".join(base64url_encode(json.dumps(part, separators=(",", ":")).encode()) for part in parts)
    return (message + b"." + base64url_encode(log.keys.sign(log.tenant, role, signer.id, message))).decode()


def _claims(
    token: str | bytes, key: VerifierKey | str, audience: str | list[str], *, timely: bool = True
) -> dict[str, Any]:
    key = VerifierKey.parse(key) if isinstance(key, str) else key
    public = Ed25519PublicKey.from_public_bytes(key.public)
    options: Any = {"require": ["exp", "jti"], "verify_exp": timely}
    return jwt.decode(token, public, ["EdDSA"], options, audience=audience, issuer=log_of(key.name))


def check_contract(
    token: str,
    key: VerifierKey | str,
    action: str,
    *,
    resources: Sequence[str] = (),
    arguments: Mapping[str, Any] | None = None,
) -> UUID:
    """Return the intent's id, if the log signed this unexpired contract for exactly this call.

    Only redeeming it shows that it is unused, not revoked and still allowed.

    Raises:
        ContractError: It is not such a contract.
    """
    try:
        claims = _claims(token, key, CONTRACT)
    except jwt.ExpiredSignatureError:
        raise ContractError("the contract is expired") from None
    except jwt.PyJWTError:
        raise ContractError("the contract is altered, or is not signed with this log's current key") from None
    intent, call = UUID(claims["jti"]), Call.of(action, resources, arguments or {})
    if not hmac.compare_digest(call_digest(bytes.fromhex(claims["key"]), call.encode()).hex(), claims["digest"]):
        raise ContractError("the contract is for another action, other resources or other arguments", intent)
    return intent


def intent_of(contract: str, key: VerifierKey) -> UUID | None:
    """The intent of a contract that this key signed, even if it has expired since."""
    try:
        return UUID(_claims(contract, key, CONTRACT, timely=False)["jti"])
    except jwt.PyJWTError:
        return None


def check_notice(body: str | bytes, key: VerifierKey | str) -> dict[str, Any]:
    """Return the claims of a webhook's body: `jti` is the intent that awaits approval.

    Raises:
        VerificationError: The log did not sign it, or the wait is over.
    """
    try:
        return _claims(body, key, [NOTICE, ERASURE])
    except jwt.PyJWTError as error:
        raise VerificationError(f"the notice does not hold: {error}") from None
