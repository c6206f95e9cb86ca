"""Commands that make and check evidence."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cenotaph.cli import output
from cenotaph.cli.common import FAILED, FILE, NEW_FILE, Place, require_folder
from cenotaph.cli.output import counted
from cenotaph.errors import InputError, VerificationError

if TYPE_CHECKING:
    from cenotaph.audit.auditor import Auditor
    from cenotaph.audit.offline import Checked
    from cenotaph.audit.verify import Report
    from cenotaph.client import Client

db_option = click.option(
    "--db",
    metavar="URL",
    help="Read this PostgreSQL URL or SQLite file, with no home folder and no key store.",
)


def _key(given: str) -> str:
    """Every verifier key has a plus sign, so no file can stand in for one that was typed."""
    return given if "+" in given or not Path(given).is_file() else _text(Path(given))


def _text(file: Path) -> str:
    from cenotaph.audit.saved import open_text

    with open_text(file) as source:
        return source.read()


key_option = partial(
    click.option, "--key", type=_key, metavar="VKEY", help="The log's verifier key as you were given it, or its file."
)


def demand_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--timestamp-roots", type=FILE, help="Require a timestamp under these PEM certificates."),
        click.option(
            "--witness",
            "witnesses",
            multiple=True,
            type=_key,
            metavar="VKEY",
            help="Require this witness's cosignature.",
        ),
        click.option("--checkpoint", type=FILE, help="Your own copy of a checkpoint, which the log must extend."),
    ):
        command = option(command)
    return command


def _demands(checkpoint: Path | None, witnesses: tuple[str, ...], timestamp_roots: Path | None) -> dict[str, Any]:
    return {
        "checkpoint": _text(checkpoint) if checkpoint else None,
        "witnesses": witnesses,
        "timestamp_roots": timestamp_roots.read_bytes() if timestamp_roots else None,
    }


@contextmanager
def _verdict() -> Iterator[None]:
    try:
        yield
    except VerificationError as error:
        output.result({"ok": False, "position": error.position, "cause": error.cause}, f"FAILED: {error}")
        sys.exit(FAILED)


def _evidence(text: str, value: dict[str, object]) -> None:
    """Signed text is printed byte for byte."""
    if output.wants_json():
        output.result(value)
    else:
        sys.stdout.buffer.write(text.encode())


@contextmanager
def _auditor(place: Place, db: str | None) -> Iterator["Auditor | Client"]:
    from cenotaph.audit.auditor import Auditor

    if db is not None:
        with Auditor.open(db, tenant=place.tenant) as auditor:
            yield auditor
    elif place.service:
        with place.service.connect() as client:
            yield client
    else:
        with place.open_store() as store:
            yield store.auditor()


@click.command()
@demand_options
@key_option()
@click.option("--since", is_flag=True, help="Check only the records that are newer than the checkpoint.")
@click.option("--deep", is_flag=True, help="Also decrypt everything, and check names and destroyed keys.")
@db_option
@click.pass_obj
def verify(place: Place, /, key: str | None, since: bool, deep: bool, db: str | None, **own: Any) -> None:
    """Check that nothing was changed, and name the first position where something was.

    It needs no decryption key. With --checkpoint and --key it needs no key store either.

    \b
    Examples:
      cenotaph verify
      cenotaph verify --db postgresql://auditor@db/cenotaph --checkpoint march.note --key "$VKEY"
    """
    from cenotaph.audit.auditor import Auditor

    demands = _demands(**own)
    if db is not None and deep:
        raise InputError("--deep needs the key store, so it cannot go with --db")
    with _verdict():
        if db is not None or (key and demands["checkpoint"] and not (deep or place.service)):
            auditor = Auditor.open(place.database() if db is None else db, tenant=place.tenant)
            with auditor, output.progress("Verifying") as progress:
                report = auditor.verify(key=key, since=since, progress=progress, **demands)
        else:
            with place.open(read_only=True) as store:
                if deep:
                    store.unlock()
                with output.progress("Verifying") as progress:
                    report = store.verify(key=key, since=since, deep=deep, progress=progress, **demands)
    output.result(output.fields(report, ok=True), *_verified(report), *_history(report))


def _verified(report: "Report") -> Iterator[str]:
    checked = counted(report.records - report.since, "record")
    yield f"OK: {checked} verified{', and decrypted' if report.deep else ''}, {report.events:,} of them events."
    if report.since:
        yield f"Only records after position {report.since:,} were read. Earlier ones were not checked again."
    if report.complete:
        yield f"A signed checkpoint covers {counted(report.covered, 'record')}. Newer than it: {report.newer:,}."
    else:
        yield "Completeness was not checked: without a checkpoint, a cut or rewritten log would pass too."
    if report.erasures and not report.since:
        purged = counted(report.purged_parts, "payload")
        yield f"Removed under {counted(report.erasures, 'signed erasure')}: {purged}. Nothing else is missing."
    if report.pending_erasures:
        yield f"Not finished: {counted(report.pending_erasures, 'erasure')}. Run `cenotaph erasures --finish`."


def _history(result: "Report | Checked") -> Iterator[str]:
    for position in result.restores:
        yield f"A restore from backup is recorded at position {position:,}."
    if result.witnesses:
        yield f"Cosigned by {', '.join(result.witnesses)}."
    if result.timestamp:
        yield f"Timestamped {output.when(result.timestamp)} UTC."


@click.command()
@click.option("--key", "show_key", is_flag=True, help="Print the verifier key in its place.")
@db_option
@click.pass_obj
def checkpoint(place: Place, show_key: bool, db: str | None) -> None:
    """Print a signed checkpoint of the log, for an auditor to keep.

    \b
    Examples:
      cenotaph checkpoint > march.note
      cenotaph checkpoint --key
    """
    with _auditor(place, db) as auditor:
        if show_key:
            output.result({"verifier_key": (key := str(auditor.verifier_key()))}, key)
        else:
            made = auditor.checkpoint()
            _evidence(str(made), {"origin": made.origin, "size": made.size, "checkpoint": str(made)})


@click.command()
@click.argument("position", type=click.IntRange(1, 2**62))
@db_option
@click.pass_obj
def prove(place: Place, position: int, db: str | None) -> None:
    """Print a proof that one record is in the log. It holds no payload and no name.

    \b
    Example:
      cenotaph prove 42 > 42.tlog-proof
    """
    with _auditor(place, db) as auditor:
        proof = str(auditor.prove(position))
    _evidence(proof, {"position": position, "proof": proof})


@click.group()
def audit() -> None:
    """Export evidence, and check it offline.

    \b
    Examples:
      cenotaph audit export --out march.bundle
      cenotaph audit check march.bundle --key "$VKEY"
    """


@audit.command()
@click.option("--out", type=NEW_FILE, required=True, help="Where to write the bundle.")
@db_option
@click.pass_obj
def export(place: Place, out: Path, db: str | None) -> None:
    """Write every envelope, control record and checkpoint, with no payload and no name.

    \b
    Example:
      cenotaph audit export --out march.bundle
    """
    from cenotaph.audit.auditor import Auditor

    require_folder(out)
    with _auditor(place, db) as source, output.progress("Exporting") as progress:
        size = (source.export if isinstance(source, Auditor) else source.export_audit)(out, progress=progress).size
    output.result({"file": str(out), "records": size}, f"Wrote {counted(size, 'record')} to {out}.")


@audit.command()
@click.argument("file", type=FILE)
@key_option(required=True)
@demand_options
def check(file: Path, key: str, **own: Any) -> None:
    """Verify a bundle, a proof or a certificate, with only the public key.

    \b
    Example:
      cenotaph audit check certificate.json --key "$VKEY"
    """
    from cenotaph.audit.offline import check_evidence

    with _verdict(), output.progress("Checking"):
        found = check_evidence(file, key, **_demands(**own))
    output.result(output.fields(found, ok=True), *_checked(found), *_history(found))


def _checked(found: "Checked") -> Iterator[str]:
    yield f"OK: the {found.kind} holds, under a signed checkpoint of {counted(found.covered, 'record')}."
    if found.kind == "bundle":
        yield "A bundle holds no payloads, so whether the database still has them was not checked."
    if found.position:
        yield f"Position {found.position:,} is a {found.type} with id {found.id}."
    if it := found.statement:
        yield (
            f"Erasure {it.erasure} of {counted(it.events, 'event')} was completed at "
            f"{output.when(it.completed_at)} UTC, with {counted(it.keys_destroyed, 'key')} destroyed."
        )


COMMANDS = (verify, checkpoint, prove, audit)
