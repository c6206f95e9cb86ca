"""The table `[service]` in `cenotaph.toml`."""

from typing import Annotated
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta

from cenotaph.errors import InputError
from cenotaph.home import SETTINGS, Home
from cenotaph.log import names
from cenotaph.log.payload import MAX_DEPTH
from cenotaph.service import sessions

LOOPBACK = ("localhost", "127.0.0.1", "::1")

Text = Annotated[str, Meta(min_length=1)]


def require_private(url: str, what: str) -> None:
    """Tokens travel to it, so it must not be open to the network. Raises: ValueError: It is."""
    parts = urlsplit(url)
    if not parts.hostname or not (parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in LOOPBACK)):
        raise ValueError(f"{what} must be an https:// URL")


class Limits(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """For one tenant, on each replica."""

    body_bytes: Annotated[int, Meta(ge=1024, le=2**30)] = 20 * 2**20
    depth: Annotated[int, Meta(ge=8, le=MAX_DEPTH)] = 100
    rate: Annotated[float, Meta(gt=0, le=10**9)] = 2000.0
    """Requests a second."""
    burst: Annotated[int, Meta(ge=1)] = 4000


class Oidc(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    issuer: str
    audience: Text | None = None
    """What bearer tokens must be for. Without it, none is accepted."""
    client_id: Text | None = None
    """Without it, the console offers no login through the provider."""
    scopes: tuple[str, ...] = ("openid", "profile", "email")
    name_claim: Text = "sub"
    roles_claim: Text = "roles"
    roles: dict[str, tuple[str, ...]] | None = None
    """The roles that each of the claim's values gives. By default, the values are the shipped roles."""
    tenant_claim: Text = "tenant"
    tenant: str | None = None
    """The tenant of all the provider's users, in place of a claim."""
    session_seconds: Annotated[int, Meta(ge=60, le=sessions.SECONDS)] = 1800
    """How long a login lasts, and so how long someone whom the provider has disabled can go on."""

    def __post_init__(self) -> None:
        require_private(self.issuer, "the issuer")
        if not (self.audience or self.client_id):
            raise ValueError("give an `audience` for bearer tokens, a `client_id` for the console, or both")
        for roles in (self.roles or {}).values():
            for role in roles:
                names.code(role, "role")
        if self.tenant is not None:
            names.tenant(self.tenant)


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    url: str | None = None
    """Where browsers reach the service."""
    retention_seconds: Annotated[float, Meta(gt=0, le=31 * 86_400)] = 86_400.0
    limits: Limits = Limits()
    tenants: dict[str, Limits] = {}
    oidc: Oidc | None = None

    def __post_init__(self) -> None:
        if self.url is not None:
            require_private(self.url, "the url")
        for tenant in self.tenants:
            names.tenant(tenant)

    def limits_of(self, tenant: str) -> Limits:
        return self.tenants.get(tenant, self.limits)


def load(home: Home) -> Settings:
    """A tenant's own limits default to those of all."""
    given = home.settings.service
    try:
        settings = msgspec.convert(given, Settings)
    except msgspec.ValidationError as error:
        raise InputError(f"[service] in {home.path / SETTINGS} cannot be used: {error}") from None
    own = {name: given.get("limits", {}) | given["tenants"][name] for name in settings.tenants}
    return msgspec.structs.replace(settings, tenants=msgspec.convert(own, dict[str, Limits]))
