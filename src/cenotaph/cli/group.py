"""Finding the command to run, and turning its errors into exit codes."""

import io
import os
import sys
from collections.abc import Iterator
from importlib import import_module
from typing import Any

import click

from cenotaph import errors
from cenotaph.cli.common import BAD_INPUT, FAILED, NOT_DONE, NOT_FOUND, UNAVAILABLE
from cenotaph.cli.output import choose_json, note, note_approval, result

_EXIT_CODES: dict[type[Exception], int] = {
    errors.InputError: BAD_INPUT,
    errors.FormatError: BAD_INPUT,
    errors.SchemaError: BAD_INPUT,
    errors.UnavailableError: UNAVAILABLE,
    errors.NotFoundError: NOT_FOUND,
}

_JSON = click.Option(
    ["--json"], is_flag=True, expose_value=False, callback=choose_json, help="Print JSON, for scripts."
)


def _offer_json(command: click.Command) -> None:
    """Commands answer it through `output.result` and `output.listing`."""
    if isinstance(command, click.Group):
        for each in command.commands.values():
            _offer_json(each)
    elif _JSON not in command.params:
        command.params.append(_JSON)


class Group(click.Group):
    def __init__(self, sections: dict[str, str], endless: set[str], **options: Any) -> None:
        """Each section names modules that have `COMMANDS`. The `endless` commands give no result, and get no --json."""
        super().__init__(**options)
        self._sections, self._endless = sections, endless

    def _load(self, *sections: str) -> Iterator[click.Command]:
        """A module is imported only once those before it have been looked through."""
        for module in " ".join(sections or self._sections.values()).split():
            for command in import_module(f"cenotaph.cli.{module}").COMMANDS:
                if command.name not in self._endless:
                    _offer_json(command)
                self.add_command(command)
                yield command

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        return next((command for command in self._load() if command.name == name), None)

    def list_commands(self, context: click.Context) -> list[str]:
        return sorted(str(command.name) for command in self._load())

    def format_commands(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.list_commands(context)))
        for heading, modules in self._sections.items():
            rows = [(f"{it.name:<{width}}", it.get_short_help_str(sys.maxsize)) for it in self._load(modules)]
            with formatter.section(heading):
                formatter.write_dl(rows)

    def invoke(self, context: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            returned = super().invoke(context)
            sys.stdout.flush()
        except errors.ApprovalPendingError as error:
            result({"status": "awaiting_approval", "intent": error.intent})
            note(f"Not done yet: {error}")
            note_approval(error.intent)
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
