"""What the commands share: opening the store, common options, and errors as exit codes."""

import io
import os
import sys
from collections.abc import Iterator
from datetime import date
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from cenotaph import errors
from cenotaph.cli.output import choose_json, note, result

if TYPE_CHECKING:
    from cenotaph.client import Client
    from cenotaph.store import Store

FAILED, BAD_INPUT, NOT_DONE, UNAVAILABLE, NOT_FOUND = 1, 2, 3, 4, 5

_EXIT_CODES: dict[type[Exception], int] = {
    errors.InputError: BAD_INPUT,
    errors.FormatError: BAD_INPUT,
    errors.SchemaError: BAD_INPUT,
    errors.UnavailableError: UNAVAILABLE,
    errors.NotFoundError: NOT_FOUND,
}

NEW_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

json_option = click.option("--json", "as_json", is_flag=True, callback=choose_json, help="Print JSON, for scripts.")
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


def leaves(command: click.Command, *path: str) -> Iterator[tuple[str, click.Command]]:
    """The commands under this one that are not groups, each by the words that run it."""
    if isinstance(command, click.Group):
        for name, each in command.commands.items():
            yield from leaves(each, *path, name)
    else:
        yield " ".join(path), command


class Group(click.Group):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._sections: dict[str, list[click.Command]] = {}

    def add_section(self, heading: str, *modules: ModuleType) -> None:
        """Add each module's `COMMANDS`, which the help lists in that order under the heading."""
        self._sections[heading] = [command for module in modules for command in module.COMMANDS]
        for command in self._sections[heading]:
            self.add_command(command)

    def offer_json(self, *, but: set[str]) -> None:
        """Give --json to every command. They answer it through `output.result` and `output.listing`."""
        option = click.Option(
            ["--json"], is_flag=True, expose_value=False, callback=choose_json, help="Print JSON, for scripts."
        )
        for name, command in leaves(self):
            if name not in but and not any("--json" in each.opts for each in command.params):
                command.params.append(option)

    def format_commands(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for heading, commands in self._sections.items():
            with formatter.section(heading):
                formatter.write_dl([(f"{it.name:<{width}}", it.get_short_help_str(sys.maxsize)) for it in commands])

    def invoke(self, context: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            returned = super().invoke(context)
            sys.stdout.flush()
        except errors.ApprovalPendingError as error:
            result({"status": "awaiting_approval", "intent": error.intent})
            note(f"Not done yet: {error}")
            note(f"Someone else can approve it with: cenotaph approvals grant {error.intent} --reason TEXT")
            sys.exit(NOT_DONE)
        except errors.CenotaphError as error:
            note(f"Error: {error}")
            sys.exit(next((code for kind, code in _EXIT_CODES.items() if isinstance(error, kind)), FAILED))
        except BrokenPipeError:
            # The reader has all that it wanted, as `head` does.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(0)
        except OSError as error:
            note(f"Error: {error.strerror or error}" + (f": {error.filename}" if error.filename else ""))
            sys.exit(BAD_INPUT)
        except (click.ClickException, click.exceptions.Exit, click.Abort):
            raise
        except Exception as error:
            if os.environ.get("CENOTAPH_DEBUG"):
                raise
            # The message of an error that is not ours could quote a payload.
            note(f"Error: an unexpected {type(error).__name__}. Set CENOTAPH_DEBUG=1 to see where it came from.")
            sys.exit(FAILED)
        return returned
