"""What the commands share: opening the store, common options, and errors as exit codes."""

import os
import sys
from datetime import date
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click

from cenotaph import errors
from cenotaph.cli.output import note

if TYPE_CHECKING:
    from cenotaph.client import Client
    from cenotaph.store import Store

FAILED, BAD_INPUT, NOT_DONE, UNAVAILABLE, NOT_FOUND = 1, 2, 3, 4, 5

NEW_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
reason_option = click.option("--reason", required=True, metavar="TEXT", help="Why, for the record. It is sealed.")


def day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise ValueError("write the date as 2027-01-31") from None


def _login() -> str | None:
    """Over the service, it is the token that says who is acting."""
    import getpass

    if (place := click.get_current_context().find_object(Place)) and place.service:
        return None
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return None


by_option = click.option(
    "--by",
    "--actor",
    "by",
    envvar="CENOTAPH_ACTOR",
    default=_login,
    metavar="NAME",
    help="Who is acting, for the record.  [env: CENOTAPH_ACTOR; default: your login name, or the token's]",
)


class Service(NamedTuple):
    url: str
    token_file: Path | None
    tenant: str | None
    """By default, the token's."""

    def connect(self) -> "Client":
        from cenotaph.client import Client

        file = self.token_file
        token = file.read_text("utf-8-sig", "replace") if file else os.environ.get("CENOTAPH_TOKEN", "")
        if not token.strip():
            raise errors.InputError("the service needs a token: set CENOTAPH_TOKEN, or name a file with --token-file")
        return Client(self.url, token, tenant=self.tenant)


class Place(NamedTuple):
    """Where the log is: in a folder, or behind a service."""

    folder: Path
    tenant: str
    service: Service | None = None

    @property
    def home(self) -> Path:
        if self.service:
            raise errors.InputError(
                "this command needs the store itself, and does not work over the service. "
                "Run it where the store is, with --home and without --url"
            )
        return self.folder

    def open(self, *, read_only: bool = False) -> "Store | Client":
        return self.service.connect() if self.service else self.open_store(read_only=read_only)

    def open_store(self, *, read_only: bool = False) -> "Store":
        from cenotaph.store import Store

        return Store.open(self.home, tenant=self.tenant, read_only=read_only, passphrase=cache(ask_passphrase))

    def open_to_write(self) -> "Store | Client":
        if self.service:
            return self.open()
        store = self.open_store()
        if self.tenant not in store.tenants():
            note(f"The tenant {self.tenant} is new. The others are: {', '.join(store.tenants())}.")
        return store

    def database(self) -> str:
        from cenotaph.home import Home

        return Home.open(self.home).url


def ask_passphrase() -> str | None:
    if os.environ.get("CENOTAPH_PASSPHRASE") or not sys.stdin.isatty():
        return None
    return str(click.prompt("Passphrase of the key store", hide_input=True, err=True))


def confirm(question: str) -> None:
    try:
        if click.confirm(question, err=True):
            return
        hint = ""
    except click.Abort:
        hint = " To go ahead without being asked, pass --yes."
        note("")
    note(f"Nothing was changed.{hint}")
    sys.exit(NOT_DONE)


def require_folder(file: Path) -> None:
    if not file.parent.is_dir() or not os.access(file.parent, os.W_OK):
        raise errors.InputError(f"{file.parent} is not a folder that you can write to")


def is_page(file: Path) -> bool:
    return file.suffix.lower() in (".html", ".htm")


def save(file: Path, text: str, what: str) -> None:
    from cenotaph import files

    files.write(file, text.encode("utf-8", "backslashreplace"))
    note(f"Wrote the {what} to {file}.")
