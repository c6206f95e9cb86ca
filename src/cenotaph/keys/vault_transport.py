"""The HTTP connection to Vault, configured by the variables that the vault CLI reads."""

import math
import re
import ssl
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter

from cenotaph.errors import InputError
from cenotaph.keys.settings import VaultSettings

_PINS = ("VAULT_CACERT", "VAULT_CACERT_BYTES", "VAULT_CAPATH")
_POOL_SIZE = 32
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_DURATION = r"(\d+(?:\.\d+)?)(ms|s|m|h)"


def address(settings: VaultSettings, environ: Mapping[str, str]) -> str:
    given = (environ.get("VAULT_ADDR") or settings.address or "").strip()
    if not given:
        raise InputError("Vault's address is not set; set VAULT_ADDR, such as https://vault.example.org:8200")
    try:
        url = urlsplit(given)
        # The address appears in error messages, so it must not carry a password.
        if url.scheme in ("http", "https") and url.hostname and url.port != 0 and url.username is None:
            return url.geturl().rstrip("/")
    except ValueError:
        pass
    raise InputError("Vault's address must look like https://vault.example.org:8200; check VAULT_ADDR")


def timeout(environ: Mapping[str, str]) -> int:
    given = environ.get("VAULT_CLIENT_TIMEOUT") or "60"
    if given.isdecimal():
        given += "s"
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_DURATION, given))
    if not seconds or not re.fullmatch(f"({_DURATION})+", given):
        raise InputError("VAULT_CLIENT_TIMEOUT must be a duration above zero, such as 30 or 1m30s")
    return math.ceil(seconds)


def max_retries(environ: Mapping[str, str]) -> int:
    # The CLI's two would not outlast the election of a new leader.
    given = environ.get("VAULT_MAX_RETRIES") or "5"
    if not given.isdecimal():
        raise InputError("VAULT_MAX_RETRIES must be a whole number, 0 for no retries")
    return int(given)


def session(url: str, environ: Mapping[str, str]) -> requests.Session:
    made = requests.Session()
    # Otherwise every request scans the environment, and .netrc and REQUESTS_CA_BUNDLE apply.
    made.trust_env = False
    if urlsplit(url).hostname not in ("localhost", "127.0.0.1", "::1"):
        made.proxies = requests.utils.get_environ_proxies(url)
    # With no adapter for plain HTTP, a redirect cannot take the token out of TLS.
    made.adapters.clear()
    name, pinned = environ.get("VAULT_TLS_SERVER_NAME"), any(map(environ.get, _PINS))
    made.mount("https://", _TlsAdapter(_tls_context(environ), name, system=not pinned))
    if url.startswith("http://"):
        made.mount("http://", HTTPAdapter(pool_maxsize=_POOL_SIZE))
    return made


class _TlsAdapter(HTTPAdapter):
    """Trusts what its context trusts. requests would add its own authorities to the one that was pinned."""

    def __init__(self, context: ssl.SSLContext, name: str | None, *, system: bool) -> None:
        """`name` is the one to ask for and to find in the certificate, in place of the address's."""
        super().__init__(pool_maxsize=_POOL_SIZE)
        self._options = {"ssl_context": context, "cert_reqs": context.verify_mode, "server_hostname": name or None}
        # Loading the system's authorities takes longer than a request does, and plain HTTP seldom needs them.
        self._prepare = cache(context.load_default_certs if system else lambda: None)

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        self._prepare()
        host, _ = super().build_connection_pool_key_attributes(request, True)
        return host, self._options

    def cert_verify(self, conn: Any, url: Any, verify: Any, cert: Any) -> None:
        """Leave verification to the context."""


def _tls_context(environ: Mapping[str, str]) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if _skips_verification(environ):
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        elif file := environ.get("VAULT_CACERT"):
            context.load_verify_locations(file)
        elif text := environ.get("VAULT_CACERT_BYTES"):
            context.load_verify_locations(cadata=text)
        elif folder := environ.get("VAULT_CAPATH"):
            # The CLI reads every file, whereas OpenSSL's capath finds only those with hashed names.
            for path in filter(Path.is_file, Path(folder).iterdir()):
                context.load_verify_locations(path)
    except (OSError, TypeError) as error:
        raise InputError(f"{' or '.join(_PINS)} must give PEM certificates: {error}") from error

    certificate, key = environ.get("VAULT_CLIENT_CERT"), environ.get("VAULT_CLIENT_KEY")
    if certificate and key:
        try:
            # The empty password keeps OpenSSL from prompting for one.
            context.load_cert_chain(certificate, key, password="")
        except OSError as error:
            raise InputError(
                f"VAULT_CLIENT_CERT and VAULT_CLIENT_KEY must name a PEM certificate and its key: {error}"
            ) from error
    elif certificate or key:
        raise InputError("set both VAULT_CLIENT_CERT and VAULT_CLIENT_KEY, or neither")
    return context


def _skips_verification(environ: Mapping[str, str]) -> bool:
    given = (environ.get("VAULT_SKIP_VERIFY") or "false").lower()
    if given not in ("1", "t", "true", "0", "f", "false"):
        raise InputError("VAULT_SKIP_VERIFY must be true or false")
    return given in ("1", "t", "true")
