"""How removals are reported: one, or a list of them."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cenotaph.cli import output
from cenotaph.cli.common import FAILED, NOT_DONE, NOT_FOUND, Place, confirm
from cenotaph.cli.output import counted, note
from cenotaph.errors import InputError

if TYPE_CHECKING:
    from cenotaph.privacy.erasure import Erasure

EXIT_CODES = {"unknown_subject": NOT_FOUND, "denied": FAILED} | dict.fromkeys(
    ("pending", "partial", "held", "awaiting_approval"), NOT_DONE
)


def scope(erasure: "Erasure") -> str:
    streams = f" in {counted(erasure.streams, 'stream')}" if erasure.streams else ""
    purposes = f" (purpose: {', '.join(erasure.purposes)})" if erasure.purposes else ""
    return f"{counted(erasure.events, 'event')}{streams}{purposes}"


def kept(erasure: "Erasure") -> str:
    return f" A hold or a minimum retention period keeps {counted(erasure.kept, 'event')}." if erasure.kept else ""


def summary(erasure: "Erasure", *, mentions: bool = False) -> str:
    noun, verb = {
        "redaction": ("Redaction", "redact"),
        "correction": ("Correction", "correct"),
        "expiry": ("Expiry", "purge"),
    }.get(erasure.cause, ("Erasure", "erase"))
    done, forget = f"{verb.removesuffix('e')}ed", noun == "Erasure"
    keys = ", and their keys destroyed" if forget else ""
    later = " It is restricted, and goes by itself once nothing keeps it." if forget else ""
    if mentions:
        later = " What is theirs goes by itself once nothing keeps it. A kept mention does not: redact it again then."
    others = counted(erasure.mentions, "event")
    also = f" It would also redact the mentions in {others} of others, which `cenotaph find` shows." if mentions else ""
    waits = (
        f"It waits for: {', '.join(erasure.waiting_for)}." if erasure.waiting_for else "Run this again to finish it."
    )
    if erasure.status == "completed" and erasure.position is None:
        return f"There was nothing to {verb}, so no {noun.lower()} was recorded.{kept(erasure)}"
    return {
        "planned": f"This would {verb} {scope(erasure)}.{kept(erasure)}{also} Nothing was changed.",
        "pending": f"{noun} {erasure.position} is recorded, and not complete. {waits}",
        "completed": f"{noun} {erasure.position} completed: {scope(erasure)} {done}{keys}.{kept(erasure)}",
        "partial": f"{noun} {erasure.position} is partial: {scope(erasure)} {done}.{kept(erasure)}{later}",
        "held": f"Nothing was {done}: a hold or a minimum retention period keeps it.{later}",
        "awaiting_approval": f"Nothing is {done} yet. {erasure.why} See: cenotaph approvals show {erasure.intent}",
        "denied": f"Nothing was {done}. {erasure.why} (intent {erasure.intent})",
        "already_erased": "That was already erased.",
        "unknown_subject": "There is no such subject, or nothing under that purpose, and nothing was changed. "
        "Check the spelling and the tenant.",
    }[erasure.status]


def conclude(erasure: "Erasure", *, mentions: bool = False) -> None:
    """Report it, and end with its exit code."""
    text = summary(erasure, mentions=mentions)
    if erasure.status == "unknown_subject":
        note(text)
    output.result(erasure, None if erasure.status == "unknown_subject" else text)
    if erasure.status in EXIT_CODES:
        sys.exit(EXIT_CODES[erasure.status])


_HEADINGS = ("Row", "Subject", "Outcome", "Events", "Kept", "Note")


def _row(it: dict[str, Any]) -> tuple[object, ...]:
    return it["row"], it["subject"] or "", it["status"], it["events"], it["kept"], it["why"] or ""


def forget_list(
    place: Place, sheet: Path, column: str | None, options: dict[str, Any], yes: bool, dry_run: bool
) -> None:
    from cenotaph.privacy.lists import read_list

    listed = read_list(sheet, column)
    if not listed.rows:
        raise InputError(f"{sheet} lists nobody")
    if listed.column:
        note(f"Took the identifiers from the column {listed.column}.")

    def outcomes(*, dry_run: bool) -> list[dict[str, Any]]:
        found = []
        with output.progress("Checking" if dry_run else "Forgetting") as progress:
            for row in listed.rows:
                outcome = {"status": "invalid", "events": 0, "kept": 0, "why": row.problem}
                if row.subject:
                    outcome = output.fields(store.forget(row.subject, dry_run=dry_run, **options))
                found.append({"row": row.number, "subject": row.subject, **outcome})
                if progress:
                    progress(len(found), len(listed.rows))
        return found

    with place.open(read_only=dry_run) as store:
        store.unlock()
        if not (yes or dry_run):
            with redirect_stdout(sys.stderr):
                output.table(_HEADINGS, map(_row, plans := outcomes(dry_run=True)))
            if count := len({it["subject"] for it in plans if it["status"] == "planned"}):
                confirm(f"Forget {counted(count, 'subject')}? It cannot be undone.")
        done = outcomes(dry_run=dry_run)
    output.listing(done, _HEADINGS, _row)
    if any(it["status"] not in ("completed", "already_erased", "planned") for it in done):
        sys.exit(NOT_DONE)
