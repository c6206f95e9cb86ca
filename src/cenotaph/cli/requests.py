"""Commands for the register of requests, and the report on it."""

from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cenotaph.cli import output
from cenotaph.cli.common import NEW_FILE, Place, by_option, day, is_page, reason_option, require_folder, save
from cenotaph.cli.output import readable

if TYPE_CHECKING:
    from cenotaph.privacy.requests import PrivacyRequest

number_argument = click.argument("number", type=int)
note_option = click.option("--note", metavar="TEXT", help="Anything to remember. It is sealed, and goes with them.")


def _state(it: "PrivacyRequest") -> str:
    return "OVERDUE" if it.overdue else it.status + (f" ({it.grounds})" if it.grounds else "")


def _tell(it: "PrivacyRequest") -> None:
    end = "." if it.closed else f", and due on {it.due}."
    output.result(it, f"Request {it.number} for {it.right} is {_state(it)}{end}")


@click.group()
def requests() -> None:
    """Keep the register of people's requests, and their deadlines.

    \b
    Examples:
      cenotaph requests open erasure ada@example.org --received 2026-12-14
      cenotaph requests list
    """


@requests.command("open")
@click.argument("right", type=click.Choice(["erasure", "access", "portability", "correction", "restriction"]))
@click.argument("subject")
@click.option(
    "--regime", type=click.Choice(["gdpr", "ccpa"], case_sensitive=False), default="gdpr", help="[default: gdpr]"
)
@click.option("--received", type=day, metavar="DATE", help="When it arrived, as 2027-01-31.  [default: today]")
@note_option
@by_option
@click.pass_obj
def open_(place: Place, /, right: Any, subject: str, by: str | None, **options: Any) -> None:
    """Record a request, and work out when it is due.

    \b
    Example:
      cenotaph requests open access ada@example.org --regime ccpa
    """
    with place.open() as store:
        if not any(store.read_all(subject=subject, limit=1, raw=True)):
            output.note(
                "No event is held under that identifier. If you expected some, check the spelling and the tenant."
            )
        _tell(store.privacy.requests.open(right, subject, actor=by, **options))


@requests.command("list")
@click.pass_obj
def list_(place: Place) -> None:
    """Show the requests, with what is overdue first.

    \b
    Example:
      cenotaph requests list
    """
    with place.open(read_only=True) as store:
        found = store.privacy.requests.list()
    output.listing(
        found,
        ("Request", "For", "Regime", "Received", "Due", "Status", "Subject"),
        lambda it: (it.number, it.right, it.regime.upper(), it.received, it.due, _state(it), readable(it.subject)),
    )


@requests.command()
@number_argument
@click.pass_obj
def show(place: Place, number: int) -> None:
    """Show one request, with its notes.

    \b
    Example:
      cenotaph requests show 412
    """
    with place.open(read_only=True) as store:
        it = store.privacy.requests.get(number)
    about = {"Request": f"{it.number}, for {it.right} under {it.regime.upper()}", "Subject": readable(it.subject)}
    dates = {"Received": it.received, "Due": it.due, "Status": _state(it), "Closed": it.closed}
    notes = {f"Note {n}": readable(note) for n, note in enumerate(it.notes, 1)}
    output.result(it, *output.labelled({**about, **dates, **notes}))


@requests.command()
@number_argument
@reason_option
@by_option
@click.pass_obj
def extend(place: Place, number: int, reason: str, by: str | None) -> None:
    """Take the one extension that the regime allows. You have to tell the person why.

    \b
    Example:
      cenotaph requests extend 412 --reason "Three systems to search"
    """
    with place.open() as store:
        _tell(store.privacy.requests.extend(number, reason=reason, actor=by))


@requests.command()
@number_argument
@note_option
@by_option
@click.pass_obj
def complete(place: Place, number: int, note: str | None, by: str | None) -> None:
    """Record that a request was answered. One for erasure completes by itself.

    \b
    Example:
      cenotaph requests complete 412 --note "Export sent by post"
    """
    with place.open() as store:
        _tell(store.privacy.requests.complete(number, note=note, actor=by))


@requests.command()
@number_argument
@click.option("--grounds", required=True, metavar="CODE", help="A short code, kept in clear, such as legal-claims.")
@reason_option
@by_option
@click.pass_obj
def refuse(place: Place, number: int, grounds: str, reason: str, by: str | None) -> None:
    """Record that a request was refused, and on what grounds.

    \b
    Example:
      cenotaph requests refuse 412 --grounds identity-not-shown --reason "No reply to two letters"
    """
    with place.open() as store:
        _tell(store.privacy.requests.refuse(number, grounds=grounds, reason=reason, actor=by))


@click.command()
@click.option("--since", type=day, required=True, metavar="DATE", help="The period's first day.")
@click.option("--until", type=day, metavar="DATE", help="Its last.  [default: today]")
@click.option(
    "--out", "outs", multiple=True, type=NEW_FILE, help="A page if it ends in .html, else CSV. May be repeated."
)
@click.pass_obj
def report(place: Place, since: date, until: date | None, outs: tuple[Path, ...]) -> None:
    """Report on a period: requests, holds, erasures, and who read or exported personal data.

    Without --out or --json, it prints CSV.

    \b
    Example:
      cenotaph report --since 2027-01-01 --until 2027-03-31 --out q1.html --out q1.csv
    """
    for file in outs:
        require_folder(file)
    with place.open(read_only=True) as store:
        made = store.privacy.report(since, until)
    for file in outs:
        save(file, made.to_html() if is_page(file) else made.to_csv(), "report")
    output.result(made, *([] if outs else made.to_csv().removeprefix("\ufeff").splitlines()))


COMMANDS = (requests, report)
