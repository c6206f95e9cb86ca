"""An OpenID Connect provider: its keys, its tokens, and the code flow's two calls."""

import os
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, urlencode

import jwt
import msgspec
import requests
from jwt.utils import base64url_encode

from cenotaph.errors import AuthenticationError, CenotaphError, ForbiddenError, InputError, UnavailableError
from cenotaph.governance.credentials import ROLES, Kind, usual_kind
from cenotaph.log import names
from cenotaph.service.settings import Oidc, require_private

T = TypeVar("T")

_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]
_TIMEOUT_SECONDS = 5
_SKEW_SECONDS = 30
_KEYS_SECONDS = 300
_RETRY_SECONDS = 5
"""A token can name any key, so one that is unknown asks the provider no more often than this."""


class Claims(NamedTuple):
    tenant: str
    name: str
    kind: Kind
    roles: tuple[str, ...]
    expires: float


class _Discovery(msgspec.Struct):
    issuer: str
    jwks_uri: str
    authorization_endpoint: str = ""
    token_endpoint: str = ""

    def __post_init__(self) -> None:
        for url in filter(None, (self.jwks_uri, self.authorization_endpoint, self.token_endpoint)):
            require_private(url, "each endpoint")


class _Keys(msgspec.Struct):
    keys: list[dict[str, Any]]


class _Grant(msgspec.Struct):
    id_token: str


class _Published(NamedTuple):
    discovery: _Discovery
    keys: list[dict[str, Any]]
    time: float


def _ask(url: str, kind: type[T], form: dict[str, str] | None = None, auth: tuple[str, str] | None = None) -> T:
    try:
        reply = requests.request(
            "POST" if form else "GET", url, data=form, auth=auth, timeout=_TIMEOUT_SECONDS, allow_redirects=False
        )
        if form and reply.status_code in (400, 401):
            raise AuthenticationError("the identity provider refused the code, or this service's client id or secret")
        reply.raise_for_status()
        return msgspec.json.decode(reply.content, type=kind)
    except requests.RequestException as error:
        raise UnavailableError(f"the identity provider did not answer ({type(error).__name__})") from None
    except msgspec.DecodeError as error:
        raise UnavailableError(f"the identity provider's answer cannot be used: {error}") from None


class Provider:
    def __init__(self, settings: Oidc) -> None:
        self.settings = settings
        self._known: _Published | None = None
        self._asked = -float("inf")
        self._lock = threading.Lock()

    def _published(self, age: float = _KEYS_SECONDS) -> _Published:
        """Keys that are past their time are not used, since the provider may have withdrawn them."""
        if (known := self._known) and time.monotonic() < known.time + age:
            return known
        with self._lock:
            if time.monotonic() >= self._asked + _RETRY_SECONDS:
                try:
                    self._known = self._fetch()
                finally:
                    self._asked = time.monotonic()
            if self._known and time.monotonic() < self._known.time + max(age, _RETRY_SECONDS + 1):
                return self._known
        raise UnavailableError("the identity provider's keys could not be fetched")

    def check(self) -> None:
        """Raises: InputError: The provider calls itself something else than the settings do."""
        self._known = self._fetch(InputError)

    def _fetch(self, mismatch: type[CenotaphError] = UnavailableError) -> _Published:
        issuer = self.settings.issuer
        discovery = _ask(f"{issuer.rstrip('/')}/.well-known/openid-configuration", _Discovery)
        if discovery.issuer != issuer:
            raise mismatch(f"the identity provider's issuer is {discovery.issuer}, and the settings have {issuer}")
        keys = [key for key in _ask(discovery.jwks_uri, _Keys).keys if key.get("use", "sig") == "sig"]
        return _Published(discovery, keys, time.monotonic())

    def _key(self, header: Mapping[str, Any]) -> jwt.PyJWK:
        if (algorithm := header.get("alg")) not in _ALGORITHMS:
            raise jwt.InvalidAlgorithmError
        for age in (_KEYS_SECONDS, _RETRY_SECONDS):
            for key in self._published(age).keys:
                if header.get("kid") in (None, key.get("kid")) and key.get("alg", algorithm) == algorithm:
                    with suppress(jwt.PyJWTError):
                        return jwt.PyJWK(key, algorithm)
        raise jwt.InvalidKeyError

    def _verified(self, token: str, audience: str) -> dict[str, Any]:
        try:
            return jwt.decode(
                token,
                self._key(jwt.get_unverified_header(token)),
                _ALGORITHMS,
                {"require": ["exp", "sub"]},
                audience=audience,
                issuer=self.settings.issuer,
                leeway=_SKEW_SECONDS,
            )
        except jwt.PyJWTError as error:
            raise AuthenticationError(f"the token is not accepted ({type(error).__name__})") from None

    def bearer(self, token: str) -> Claims:
        if self.settings.audience is None:
            raise AuthenticationError("this service takes no bearer token from the identity provider")
        claims = self._verified(token, self.settings.audience)
        # RFC 9068, 2.2, and what Entra ID and Auth0 say instead.
        machine = (
            claims["sub"] in (claims.get("client_id"), claims.get("azp"))
            or claims.get("idtyp") == "app"
            or claims.get("gty") == "client-credentials"
        )
        return self._read(claims, "agent" if machine else None)

    def login_url(self, back: str, state: str, nonce: str, verifier: str) -> str:
        endpoint = self._published().discovery.authorization_endpoint
        query = {
            "response_type": "code",
            "client_id": self.settings.client_id,
            "redirect_uri": back,
            "scope": " ".join(dict.fromkeys(("openid", *self.settings.scopes))),
            "state": state,
            "nonce": nonce,
            "code_challenge": base64url_encode(sha256(verifier.encode()).digest()),
            "code_challenge_method": "S256",
        }
        return f"{endpoint}{'&' if '?' in endpoint else '?'}{urlencode(query)}"

    def login(self, code: str, back: str, nonce: str, verifier: str) -> Claims:
        client, secret = self.settings.client_id or "", os.environ.get("CENOTAPH_OIDC_SECRET")
        form = {"grant_type": "authorization_code", "code": code, "redirect_uri": back, "code_verifier": verifier}
        # RFC 6749, 2.3.1 and 4.1.3.
        auth = (quote(client, safe=""), quote(secret, safe="")) if secret else None
        form |= {} if secret else {"client_id": client}
        claims = self._verified(_ask(self._published().discovery.token_endpoint, _Grant, form, auth).id_token, client)
        if claims.get("nonce") != nonce or claims.get("azp", client) != client:
            raise AuthenticationError("the identity provider's answer is for another login")
        return self._read(claims, "person")

    def _read(self, claims: dict[str, Any], kind: Kind | None) -> Claims:
        settings = self.settings
        if settings.name_claim == "email" and claims.get("email_verified") not in (True, "true"):
            raise AuthenticationError("the identity provider has not verified the e-mail address")
        try:
            name = names.subject(_claim(claims, settings.name_claim))
        except InputError:
            raise AuthenticationError(f"the token names nobody in the claim {settings.name_claim}") from None
        tenants = [settings.tenant] if settings.tenant else _values(claims, settings.tenant_claim)
        if len(tenants) != 1:
            raise AuthenticationError(f"the token must name one tenant in the claim {settings.tenant_claim}")
        # Roles are recorded in clear, so no other text of the provider's becomes one.
        given = {role: (role,) for role in (*ROLES, "agent")} if settings.roles is None else settings.roles
        found = {role for value in _values(claims, settings.roles_claim) for role in given.get(value, ())}
        if not (roles := tuple(sorted(found - {"agent"}))):
            raise ForbiddenError(f"the token gives no role in the claim {settings.roles_claim}")
        kind = "agent" if "agent" in found else kind or usual_kind(roles)
        return Claims(tenants[0], name, kind, roles, int(claims["exp"]) + _SKEW_SECONDS)


def _claim(claims: Any, path: str) -> Any:
    """A claim's name may have dots of its own, as a URL does."""
    for step in [path] if path in claims else path.split("."):
        claims = claims.get(step) if isinstance(claims, dict) else None
    return claims


def _values(claims: dict[str, Any], path: str) -> list[str]:
    found = _claim(claims, path)
    values = found.split() if isinstance(found, str) else found if isinstance(found, list) else []
    return [value for value in values if isinstance(value, str)]
