"""A store's home folder: its settings, and the database, key store and ledger that they point to."""

import os
import shutil
import tomllib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import unquote, urlsplit

import msgspec

from cenotaph import files
from cenotaph.audit.notary import Witness
from cenotaph.errors import InputError, NotFoundError
from cenotaph.governance import SHIPPED
from cenotaph.keys.base import KeyStore
from cenotaph.keys.local import LocalKeys
from cenotaph.keys.settings import VaultSettings
from cenotaph.storage import schema
from cenotaph.storage.database import Database

SETTINGS = "cenotaph.toml"

Passphrase = str | Callable[[], str | None] | None
"""The local key store's passphrase, or a function that asks for it. By default, CENOTAPH_PASSPHRASE."""


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Paths are relative to the home folder."""

    store: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{32}$")]
    db: str = "log.db"
    keys: Literal["local", "vault"] = "local"
    ledger: str = "ledger"
    policies: str = "embedded"
    """The set that a new tenant starts with."""
    checkpoint_seconds: Annotated[float, msgspec.Meta(gt=0, le=86_400)] = 60.0
    backup_retention_days: Annotated[int, msgspec.Meta(ge=0, le=36_500)] | None = None
    timestamp_url: str | None = None
    approval_webhook: str | None = None
    witnesses: tuple[Witness, ...] = ()
    registry: str | None = None
    upcasters: str | None = None
    projections: str | None = None
    python_path: tuple[str, ...] = ()
    vault: VaultSettings | None = None
    placement: dict[str, str] = {}
    """For each tenant that lives in another store, as on another cluster, that store's home folder."""
    service: dict[str, Any] = {}
    """Read by the service alone."""


def without_secrets(url: str) -> str:
    if not schema.is_server(url):
        return url
    parts = urlsplit(url)
    login, at, host = parts.netloc.rpartition("@")
    options = "&".join(
        option for option in parts.query.split("&") if "password" not in unquote(option.partition("=")[0])
    )
    query = f"?{options}" if options else ""
    return f"{parts.scheme}://{login.partition(':')[0]}{at}{host}{parts.path}{query}"


class Home:
    def __init__(self, path: Path, settings: Settings, passphrase: Passphrase) -> None:
        self.path, self.settings = path, settings
        self.store = bytes.fromhex(settings.store)
        self.ledger = path / settings.ledger / settings.store
        self.url = _locate(path, settings.db)
        self._passphrase = passphrase

    @classmethod
    def open(cls, folder: str | Path, passphrase: Passphrase = None) -> Self:
        path = Path(folder).absolute()
        try:
            settings = msgspec.convert(tomllib.loads((path / SETTINGS).read_text("utf-8-sig")), Settings)
        except (FileNotFoundError, NotADirectoryError):
            raise NotFoundError(f"there is no store at {path}: make one with `cenotaph init`") from None
        except (OSError, ValueError, msgspec.ValidationError) as error:
            raise InputError(f"{path / SETTINGS} cannot be used: {error}") from None
        return cls(path, settings, passphrase)

    @classmethod
    def create(
        cls,
        folder: str | Path,
        db: str | None,
        keys: str,
        ledger: str | Path | None,
        vault: VaultSettings | None,
        policies: str | Path,
        passphrase: Passphrase,
        start: Callable[["Home"], None],
    ) -> Self:
        """Make a home, or one more for a store that exists. `start` runs before the settings are written."""
        if keys not in ("local", "vault"):
            raise InputError("keys must be local or vault")
        path = Path(folder).absolute()
        with ExitStack() as undo:
            for new in [each for each in (*reversed(path.parents), path) if not each.exists()]:
                new.mkdir(mode=0o700 if new == path else 0o777, exist_ok=True)
                undo.callback(_remove_if_empty, new)
            with files.locked(path), ExitStack() as made:
                if (path / SETTINGS).exists():
                    raise InputError(f"there is a store at {path} already")
                if keys == "vault":
                    vault = _prepare_vault(vault or VaultSettings())
                url = db if db and "://" in db else str(Path(db).absolute()) if db else "log.db"
                store, used = _prepare_database(path, url, made)
                place = str(Path(ledger).absolute()) if ledger else "ledger"
                first = str(policies if policies in SHIPPED else Path(policies).absolute())
                settings = Settings(
                    store.hex(), url, "vault" if keys == "vault" else "local", place, first, vault=vault
                )
                home = cls(path, settings, passphrase)
                if keys == "local" and not (path / "keys").exists():
                    if used:
                        raise InputError("the database holds a store already, whose keys are not in this folder")
                    LocalKeys.initialise(path / "keys", home.passphrase())
                    made.callback(shutil.rmtree, path / "keys")
                if not home.ledger.exists():
                    made.callback(shutil.rmtree, home.ledger if ledger else home.ledger.parent, ignore_errors=True)
                start(home)
                written = msgspec.structs.replace(settings, db=without_secrets(url))
                files.write(path / SETTINGS, msgspec.toml.encode(written))
                made.pop_all()
            undo.pop_all()
        return home

    def of(self, tenant: str) -> "Home":
        """The home of the store that a tenant is placed in."""
        if (folder := self.settings.placement.get(tenant)) is None:
            return self
        try:
            return self.open(self.path / folder, self._passphrase)
        except NotFoundError as error:
            raise InputError(f"{self.path / SETTINGS} places the tenant {tenant}, but {error}") from None

    def policies(self) -> str | Path:
        first = self.settings.policies
        return first if first in SHIPPED else self.path / first

    def passphrase(self) -> str | None:
        given = self._passphrase() if callable(self._passphrase) else self._passphrase
        return (os.environ.get("CENOTAPH_PASSPHRASE") or None) if given is None else given

    def database(self, *, read_only: bool = False) -> Database:
        return schema.connect(self.url, read_only=read_only)

    def key_store(self) -> KeyStore:
        if self.settings.keys == "local":
            return LocalKeys(self.path / "keys", self.passphrase)
        from cenotaph.keys.vault import VaultKeys

        return VaultKeys(self.settings.store, self.settings.vault or VaultSettings())

    @contextmanager
    def connected(self, *, read_only: bool = False) -> Iterator[tuple[Database, KeyStore]]:
        with closing(self.database(read_only=read_only)) as database, closing(self.key_store()) as keys:
            yield database, keys

    def provide_database(self) -> None:
        """Make the SQLite file, if that is what the store uses and it is gone."""
        if not schema.is_server(self.settings.db):
            (self.path / self.settings.db).touch(mode=0o600)


def _remove_if_empty(folder: Path) -> None:
    if not any(folder.iterdir()):
        folder.rmdir()


def _locate(home: Path, url: str) -> str:
    return url if "://" in url else str(home / url)


def _prepare_vault(settings: VaultSettings) -> VaultSettings:
    from cenotaph.keys.vault_setup import bootstrap

    address = settings.address or os.environ.get("VAULT_ADDR")
    namespace = settings.namespace or os.environ.get("VAULT_NAMESPACE") or None
    settings = msgspec.structs.replace(settings, address=address, namespace=namespace)
    bootstrap(settings)
    return settings


def _prepare_database(home: Path, url: str, made: ExitStack) -> tuple[bytes, bool]:
    """Return the store's id, and whether it has any tenant yet."""
    if "://" not in url and not (file := home / url).exists():
        file.touch(mode=0o600)
        made.callback(file.unlink)
    with closing(schema.connect(_locate(home, url))) as database:
        if not schema.exists(database):
            return schema.create(database), False
        return schema.identify(database), bool(schema.tenants(database))
