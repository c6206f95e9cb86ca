"""Commands that forget people, and account for it."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cenotaph.cli import output
from cenotaph.cli.common import (
    FAILED,
    NEW_FILE,
    NOT_DONE,
    NOT_FOUND,
    Place,
    by_option,
    confirm,
    json_option,
    require_folder,
    yes_option,
)
from cenotaph.cli.output import counted, note, say

if TYPE_CHECKING:
    from cenotaph.privacy.forgetting import Erasure
    from cenotaph.store import Store

reason_option = click.option("--reason", required=True, metavar="TEXT", help="Why. It is sealed, and goes with them.")


@click.command()
@click.argument("subject")
@reason_option
@by_option
@yes_option
@click.option("--dry-run", is_flag=True, help="Show what would go, and change nothing.")
@click.option(
    "--certificate",
    "certificates",
    multiple=True,
    type=NEW_FILE,
    help="Write the certificate: a page if the name ends in .html, else JSON. May be repeated.",
)
@json_option
@click.pass_obj
def forget(
    place: Place,
    subject: str,
    reason: str,
    by: str | None,
    yes: bool,
    dry_run: bool,
    certificates: tuple[Path, ...],
    as_json: bool,
) -> None:
    """Erase a person for good. The log still verifies.

    It shows what will go, and asks first. If it is interrupted, run it again.

    \b
    Examples:
      cenotaph forget ada@example.org --reason "Art. 17 request" --dry-run
      cenotaph forget ada@example.org --reason "Art. 17 request" --certificate ada.json
    """
    for file in certificates:
        require_folder(file)
    with place.open(read_only=dry_run) as store:
        store.unlock()
        if not (yes or dry_run):
            plan = store.forget(subject, reason=reason, actor=by, dry_run=True)
            if plan.status == "planned":
                note(f"This erases {_scope(plan)}. It cannot be undone.")
                confirm(f"Forget {output.inert(subject)}?")
        with output.progress("Forgetting"):
            done = store.forget(subject, reason=reason, actor=by, dry_run=dry_run)
        if as_json:
            output.json_lines([done])
        else:
            (note if done.status == "unknown_subject" else say)(_summary(done))
        for file in certificates:
            if done.status == "completed" and done.position:
                _write_certificate(store, done.position, file, None)
            else:
                note(f"No certificate was written to {file}. `cenotaph erasures` lists those that have one.")
    if done.status == "unknown_subject":
        sys.exit(NOT_FOUND)
    if done.status in ("pending", "held", "awaiting_approval"):
        sys.exit(NOT_DONE)
    if done.status == "denied":
        sys.exit(FAILED)


def _scope(erasure: "Erasure") -> str:
    streams = "" if erasure.streams is None else f" in {counted(erasure.streams, 'stream')}"
    purposes = f" (purpose: {', '.join(erasure.purposes)})" if erasure.purposes else ""
    return f"{counted(erasure.events, 'event')}{streams}{purposes}"


def _summary(erasure: "Erasure") -> str:
    return {
        "planned": f"This would erase {_scope(erasure)}. Nothing was changed.",
        "pending": f"Erasure {erasure.position} is recorded, and not complete. "
        + (
            f"It waits for: {', '.join(erasure.waiting_for)}."
            if erasure.waiting_for
            else "Run this again to finish it."
        ),
        "completed": f"Erasure {erasure.position} completed: {_scope(erasure)} erased, and their keys destroyed.",
        "held": f"Nothing was erased. {erasure.why} Ask again once it is released.",
        "awaiting_approval": f"Nothing is erased yet. {erasure.why} See: cenotaph approvals show {erasure.intent}",
        "denied": f"Nothing was erased. {erasure.why} (intent {erasure.intent})",
        "already_erased": "That subject was already erased.",
        "unknown_subject": "There is no such subject, and nothing was changed. Check the spelling and the tenant.",
    }[erasure.status]


def _write_certificate(store: "Store", erasure: int, file: Path, addressee: str | None) -> None:
    from cenotaph import files

    page = file.suffix.lower() in (".html", ".htm")
    text = store.certificate_page(erasure, addressee=addressee) if page else store.certificate(erasure).to_json()
    files.write(file, text.encode("utf-8", "backslashreplace"))
    note(f"Wrote the certificate to {file}.")


@click.command()
@click.argument("subject")
@reason_option
@by_option
@json_option
@click.pass_obj
def readmit(place: Place, subject: str, reason: str, by: str | None, as_json: bool) -> None:
    """Accept new events about someone who was forgotten. What was erased stays erased.

    \b
    Example:
      cenotaph readmit ada@example.org --reason "Signed up again"
    """
    with place.open() as store:
        store.readmit(subject, reason=reason, actor=by)
    if as_json:
        output.json_lines([{"status": "readmitted"}])
    else:
        say("Readmitted. New events get a new key, and the old ones stay erased.")


@click.command()
@click.option("--finish", is_flag=True, help="First finish those that were interrupted, or approved and not begun.")
@json_option
@click.pass_obj
def erasures(place: Place, finish: bool, as_json: bool) -> None:
    """List the erasures, by the positions of their tombstones.

    \b
    Example:
      cenotaph erasures --finish
    """
    with place.open(read_only=not finish) as store:
        if finish:
            note(f"Finished {counted(len(store.finish_erasures()), 'erasure')}.")
        found = store.erasures()
    if as_json:
        output.json_lines(found)
    else:
        rows = ((each.position, output.when(each.time), each.status, each.events, each.keys) for each in found)
        output.table(("Erasure", "Time (UTC)", "Status", "Events", "Keys"), rows)


@click.command()
@click.argument("erasure", type=click.IntRange(1, 2**62))
@click.option("--out", type=NEW_FILE, help="A page if the name ends in .html, else JSON.  [default: print JSON]")
@click.option("--for", "addressee", metavar="NAME", help="Name the subject on the page. It is not stored.")
@click.pass_obj
def certificate(place: Place, erasure: int, out: Path | None, addressee: str | None) -> None:
    """Issue the certificate of a completed erasure.

    \b
    Example:
      cenotaph certificate 5547 --out certificate.html --for "Ada Lovelace"
    """
    with place.open() as store:
        if out:
            require_folder(out)
            _write_certificate(store, erasure, out, addressee)
        else:
            click.echo(store.certificate(erasure).to_json(), nl=False)


COMMANDS = (forget, readmit, erasures, certificate)
