"""Commands that forget people, and account for it."""

import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cenotaph.cli import output
from cenotaph.cli.common import (
    FILE,
    NEW_FILE,
    Place,
    by_option,
    confirm,
    is_page,
    reason_option,
    require_folder,
    save,
    yes_option,
)
from cenotaph.cli.erasures import conclude, forget_list, kept, scope, summary
from cenotaph.cli.output import counted, note
from cenotaph.cli.subjects import redact
from cenotaph.errors import InputError

if TYPE_CHECKING:
    from cenotaph.client import Client
    from cenotaph.store import Store


@click.command()
@click.argument("subject", required=False)
@reason_option
@click.option(
    "--purpose", "purposes", multiple=True, metavar="CODE", help="Only what is kept for this. May be repeated."
)
@click.option("--mentions", multiple=True, metavar="TEXT", help="Also redact this in others' events. May be repeated.")
@click.option("--list", "sheet", type=FILE, help="Forget everyone in this CSV file.")
@click.option("--column", metavar="HEADER", help="With --list: the identifiers' header, or its number from 1.")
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
@click.pass_obj
def forget(
    place: Place,
    subject: str | None,
    reason: str,
    purposes: tuple[str, ...],
    mentions: tuple[str, ...],
    sheet: Path | None,
    column: str | None,
    by: str | None,
    yes: bool,
    dry_run: bool,
    certificates: tuple[Path, ...],
) -> None:
    """Erase a person for good. The log still verifies.

    It shows what will go, and asks first. If it is interrupted, run it again.

    \b
    Examples:
      cenotaph forget ada@example.org --reason "Art. 17 request" --certificate ada.json
      cenotaph forget ada@example.org --purpose marketing --reason "Consent withdrawn"
      cenotaph forget noah@example.org --mentions "Noah Brown" --reason "Art. 17 request"
      cenotaph forget --list requests.csv --reason "Requests of week 2" --dry-run
    """
    if sheet and not (subject or mentions or certificates):
        forget_list(place, sheet, column, {"reason": reason, "actor": by, "purposes": purposes}, yes, dry_run)
        return
    if mentions and subject is None and not (sheet or purposes or certificates or column):
        click.get_current_context().invoke(redact, texts=mentions, reason=reason, by=by, yes=yes, dry_run=dry_run)
        return
    if subject is None or sheet or column:
        raise InputError("name a SUBJECT, or --mentions alone, or a --list without --mentions and --certificate")
    for file in certificates:
        require_folder(file)
    with place.open(read_only=dry_run) as store:
        store.unlock()
        run = partial(store.forget, subject, reason=reason, actor=by, purposes=purposes, mentions=mentions)
        if not (yes or dry_run) and (plan := run(dry_run=True)).status == "planned":
            also = f", and redacts the mentions in {counted(plan.mentions, 'event')} of others" if mentions else ""
            note(f"This erases {scope(plan)}{also}. It cannot be undone.{kept(plan)}")
            confirm(f"Forget {output.inert(subject)}?")
        with output.progress("Forgetting"):
            done = run(dry_run=dry_run)
        if mentions and done.status in ("unknown_subject", "already_erased"):
            note("The mentions were not redacted. For those alone, leave out the subject.")
        try:
            for file in certificates:
                if done.status in ("completed", "partial", "held") and done.position:
                    _write_certificate(store, done.position, file, None)
                else:
                    note(f"No certificate was written to {file}. `cenotaph erasures` lists those that have one.")
        except BaseException:
            note(summary(done, mentions=bool(mentions)))
            raise
    conclude(done, mentions=bool(mentions))


def _write_certificate(store: "Store | Client", erasure: int, file: Path, addressee: str | None) -> None:
    text = (
        store.certificate_page(erasure, addressee=addressee) if is_page(file) else store.certificate(erasure).to_json()
    )
    save(file, text, "certificate")


@click.command()
@click.argument("subject")
@reason_option
@by_option
@click.pass_obj
def readmit(place: Place, subject: str, reason: str, by: str | None) -> None:
    """Accept new events about someone who was forgotten. What was erased stays erased.

    \b
    Example:
      cenotaph readmit ada@example.org --reason "Signed up again"
    """
    with place.open() as store:
        store.readmit(subject, reason=reason, actor=by)
    output.result({"status": "readmitted"}, "Readmitted. New events get a new key, and the old ones stay erased.")


@click.command()
@click.option("--finish", is_flag=True, help="First finish those that were interrupted, or approved and not begun.")
@click.pass_obj
def erasures(place: Place, finish: bool) -> None:
    """List the erasures, by the positions of their tombstones.

    \b
    Example:
      cenotaph erasures --finish
    """
    with place.open(read_only=not finish) as store:
        if finish:
            note(f"Finished {counted(len(store.finish_erasures()), 'erasure')}.")
        found = store.erasures()
    output.listing(
        found,
        ("Erasure", "Time (UTC)", "Cause", "Status", "Events", "Kept"),
        lambda it: (it.position, it.time and output.when(it.time), it.cause, it.status, it.events, it.kept),
    )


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
    if addressee and not (out and is_page(out)):
        raise InputError("only a page names the subject, so --for needs --out with a name that ends in .html")
    with place.open() as store:
        if out:
            require_folder(out)
            _write_certificate(store, erasure, out, addressee)
            output.result({"erasure": erasure, "file": str(out)})
        elif output.wants_json():
            output.result(json.loads(store.certificate(erasure).to_json()))
        else:
            click.echo(store.certificate(erasure).to_json(), nl=False)


COMMANDS = (forget, readmit, erasures, certificate)
