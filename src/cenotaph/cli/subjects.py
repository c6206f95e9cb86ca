"""Commands about one person's data, short of forgetting them."""

import json
import sys
from pathlib import Path
from typing import Any

import click

from cenotaph.cli import output
from cenotaph.cli.common import (
    NEW_FILE,
    NOT_DONE,
    Place,
    by_option,
    confirm,
    reason_option,
    require_folder,
    yes_option,
)
from cenotaph.cli.erasures import conclude
from cenotaph.cli.output import counted, note, readable, say
from cenotaph.errors import InputError


@click.group()
def subject() -> None:
    """See what is held about a person, link their identifiers, and restrict its use.

    \b
    Example:
      cenotaph subject show ada@example.org
    """


@subject.command()
@click.argument("name", metavar="SUBJECT")
@by_option
@click.pass_obj
def show(place: Place, name: str, by: str | None) -> None:
    """Show what is held, by purpose and type. The look-up is on the record.

    \b
    Example:
      cenotaph subject show ada@example.org
    """
    with place.open() as store:
        it = store.privacy.subjects.show(name, actor=by)
    if output.wants_json():
        output.result(it)
        return
    exports = (f"{output.when(each.time)} by {readable(each.actor) or 'nobody named'}" for each in it.exports)
    output.facts(
        {
            "Identifiers": ", ".join(it.identifiers),
            "State": "forgotten, but for what is kept"
            if it.awaiting_erasure
            else "restricted"
            if it.restricted
            else "in use",
            "Streams": it.streams,
            "Holds": ", ".join(map(str, it.holds)) or "none",
            "Requests": ", ".join(map(str, it.requests)) or "none",
            "Exports": "; ".join(exports) or "none",
            "Recipients": ", ".join(it.recipients) or "none",
        }
    )
    say("")
    rows = ((each.purpose, each.type, each.events, each.first, each.last) for each in it.holdings)
    output.table(("Purpose", "Type", "Events", "First", "Last"), rows)


def _operation(name: str, arguments: tuple[str, ...], done: str, about: str, example: str) -> None:
    def run(place: Place, /, reason: str, by: str | None, **given: str) -> None:
        with place.open() as store:
            it = getattr(store.privacy.subjects, name)(*(given[each] for each in arguments), reason=reason, actor=by)
            behind = [model for each in store.erasures() if each.intent == it.id for model in each.waiting_for]
        output.result(
            {"status": "pending" if behind else "completed", "intent": it.id, "waiting_for": behind},
            done,
            f"It is not complete until these read models catch up: {', '.join(behind)}." if behind else None,
        )
        if behind:
            sys.exit(NOT_DONE)

    command: Any = reason_option(by_option(click.pass_obj(run)))
    for argument in reversed(arguments):
        command = click.argument(argument)(command)
    subject.command(name, help=f"{about}\n\n\b\nExample:\n  cenotaph subject {name} ada@example.org {example}")(command)


_operation(
    "link",
    ("subject", "alias"),
    "Linked. One forget now reaches both.",
    "Say that two identifiers are one person's.",
    'customer-1815 --reason "Same account"',
)
_operation(
    "unlink",
    ("subject", "alias"),
    "Unlinked.",
    "Take back a link that was made in error.",
    'customer-1815 --reason "Mistake"',
)
_operation(
    "restrict",
    ("subject",),
    "Restricted. Their events are kept, and read as restricted.",
    "Keep a person's events and stop their use. They can still be exported.",
    '--reason "Art. 18"',
)
_operation(
    "unrestrict", ("subject",), "The restriction is lifted.", "Lift a restriction.", '--reason "Accuracy confirmed"'
)


@click.command()
@click.argument("name", metavar="SUBJECT")
@click.option("--out", type=NEW_FILE, required=True, help="The ZIP to write.")
@click.option("--include-shared", is_flag=True, help="Also give what is about them and someone else at once.")
@click.option("--reason", metavar="TEXT", help="Why, for the record.")
@by_option
@click.pass_obj
def export(place: Place, name: str, out: Path, include_shared: bool, reason: str | None, by: str | None) -> None:
    """Write a person's data as JSON, CSV and a page, without what is other people's.

    \b
    Example:
      cenotaph export ada@example.org --out ada.zip
    """
    require_folder(out)
    with place.open() as store:
        store.unlock()
        with output.progress("Exporting"):
            done = store.privacy.export(name, out, actor=by, reason=reason, include_shared=include_shared)
    output.result(
        done, f"Wrote {counted(done.events, 'record')} to {out}. With others' data withheld: {done.withheld:,}."
    )
    if done.shared:
        note(f"Of those, {done.shared:,} are about this person too. If they may go out, use --include-shared.")
    note("It is not encrypted, and no erasure reaches it. It may mention other people: read it before you send it.")


@click.command()
@click.argument("texts", metavar="TEXT...", nargs=-1, required=True)
@click.option("--within", metavar="SUBJECT", help="Only in this person's records.")
@reason_option
@by_option
@click.pass_obj
def find(place: Place, texts: tuple[str, ...], within: str | None, reason: str, by: str | None) -> None:
    """Search all decrypted content for whole words. The search is on the record, and the text is not.

    \b
    Example:
      cenotaph find "Noah Brown" --reason "Request 412"
    """
    with place.open() as store:
        store.unlock()
        with output.progress("Searching") as progress:
            found = store.privacy.find(texts, reason=reason, actor=by, within=within, progress=progress)
    output.listing(
        found,
        ("Position", "Stream", "Type", "Times", "Where"),
        lambda it: (it.position, it.stream, it.type, it.count, " ".join(it.excerpts[0].split())),
    )


@click.command()
@click.argument("texts", metavar="TEXT...", nargs=-1, required=True)
@click.option("--within", metavar="SUBJECT", help="Only in this person's records.")
@click.option("--drop", is_flag=True, help="Remove the whole parts that hold the text, in place of masking it.")
@reason_option
@by_option
@yes_option
@click.option("--dry-run", is_flag=True, help="Count the events, and change nothing.")
@click.pass_obj
def redact(place: Place, /, texts: tuple[str, ...], by: str | None, yes: bool, dry_run: bool, **options: Any) -> None:
    """Mask a text in everyone's events, for good. The log still verifies.

    \b
    Example:
      cenotaph redact "Noah Brown" Noah --reason "Request 412"
    """
    with place.open() as store:
        store.unlock()

        def run(*, dry_run: bool) -> Any:
            with output.progress("Searching") as progress:
                return store.privacy.redact(texts, actor=by, dry_run=dry_run, progress=progress, **options)

        done = run(dry_run=dry_run or not yes)
        if done.status == "planned" and not dry_run:
            note(f"This changes {counted(done.events, 'event')} for good. `cenotaph find` shows them.")
            confirm("Redact?")
            done = run(dry_run=False)
    conclude(done)


@click.command()
@click.argument("position", type=int)
@click.option(
    "--set", "texts", multiple=True, metavar="FIELD=TEXT", help="A field, such as address.city, and its right text."
)
@click.option(
    "--set-json", "values", multiple=True, metavar="FIELD=JSON", help="The same, for a value that is not text."
)
@click.option("--purge", is_flag=True, help="Also remove the wrong value, for good.")
@reason_option
@by_option
@click.pass_obj
def correct(
    place: Place,
    position: int,
    texts: tuple[str, ...],
    values: tuple[str, ...],
    purge: bool,
    reason: str,
    by: str | None,
) -> None:
    """Correct fields of the event at a position. From then on, reads give the right values.

    \b
    Example:
      cenotaph correct 318 --set address.city=Ghent --purge --reason "Request 412"
    """
    changes: dict[str, Any] = {}
    for pairs, convert in ((texts, str), (values, json.loads)):
        for field, equals, value in (pair.partition("=") for pair in pairs):
            # An empty path is the whole payload, which an unset shell variable must not replace.
            if not equals or (convert is str and not field):
                raise InputError("write a change as FIELD=VALUE")
            try:
                changes[field] = convert(value)
            except ValueError:
                raise InputError(f"the value of {field} is not JSON") from None
            except RecursionError:
                raise InputError(f"the value of {field} is nested too deep") from None
    if not changes:
        raise InputError("say what to correct, with --set FIELD=TEXT")
    with place.open() as store:
        done = store.privacy.correct(position, changes, reason=reason, actor=by, purge=purge)
    conclude(done)


COMMANDS = (subject, export, find, redact, correct)
