"""Commands that write and read events."""

import json
import sys
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from cenotaph.cli import output
from cenotaph.cli.common import Place
from cenotaph.cli.output import counted, note, say
from cenotaph.errors import InputError, NotFoundError

if TYPE_CHECKING:
    from cenotaph.client import Client
    from cenotaph.log.events import Event
    from cenotaph.store import Store

purpose_option = click.option(
    "--purpose", default="default", metavar="CODE", help="Why the data is kept. Each purpose has its own key."
)


@click.command()
@click.argument("stream")
@click.argument("kind", metavar="TYPE")
@click.option("--subject", "subjects", multiple=True, metavar="ID", help="Whom it is about. May be repeated.")
@click.option("--no-subject", is_flag=True, help="It is about nobody, and no forget will reach it.")
@purpose_option
@click.option("--expected-version", type=click.IntRange(0), metavar="N", help="Only if the stream holds N events.")
@click.option("--id", metavar="ID", help="A UUID or any text, which makes a retry safe.")
@click.option("--correlation-id", metavar="ID", help="What larger piece of work it belongs to.")
@click.option("--causation-id", metavar="ID", help="The id of the event that caused it.")
@click.option("--actor", "--by", "actor", metavar="NAME", help="Who did it.")
@click.option("--schema-version", type=int, metavar="N", help="[default: 1, or today's for a registered type]")
@click.option("--source", metavar="CODE", help="Which program recorded it.")
@click.pass_obj
def append(
    place: Place,
    /,
    stream: str,
    kind: str,
    subjects: tuple[str, ...],
    no_subject: bool,
    expected_version: int | None,
    **envelope: Any,
) -> None:
    """Add one event, whose JSON payload is on standard input.

    \b
    Example:
      echo '{"text": "I live in Ghent"}' | cenotaph append chat-1 UserMessage --subject ada@example.org
    """
    from cenotaph.log.events import NewEvent

    if bool(subjects) == no_subject:
        raise InputError("say whom the event is about, with either --subject ID or --no-subject")
    if sys.stdin.isatty():
        note("Type the JSON payload, then Ctrl-D.")
    try:
        data = json.loads(sys.stdin.buffer.read())
    except (ValueError, RecursionError) as error:
        cause = error if isinstance(error, json.JSONDecodeError) else "it is not UTF-8, or is beyond the limits"
        raise InputError(f"standard input is not one JSON value: {cause}") from None
    with place.open_to_write() as store:
        event = NewEvent(kind, data, subject=subjects or None, **envelope)
        done = store.append(stream, [event], expected_version=expected_version)
    output.result(
        {"position": done.position, "version": done.version, "id": done.ids[0], "added": done.added},
        f"{'Appended' if done.added else 'Already recorded'} at position {done.position}, version {done.version}.",
    )


@click.command("import")
@click.argument("file", type=click.File("rb"))
@click.option("--format", metavar="chat|events|esaa|zymi", help="By default, whichever the first record looks like.")
@click.option("--subject-field", metavar="PATH", help="Where each record names its subject, as in user.id.")
@click.option("--subject", metavar="ID", help="Every record is about this person.")
@click.option("--no-subject", is_flag=True, help="The records are about nobody.")
@click.option("--stream", metavar="NAME", help="Put every event in this stream.")
@purpose_option
@click.pass_obj
def import_(place: Place, /, file: BinaryIO, **options: Any) -> None:
    """Import conversations, events or a zymi database.

    FILE is JSON Lines, a JSON array or zymi's SQLite file, or - for standard input. The subject is
    found in user_id, user, subject or email. Bad input imports nothing, and running an import again
    adds only what is not there yet.

    \b
    Examples:
      cenotaph import conversations.jsonl
      zcat events.json.gz | cenotaph import - --subject-field customer.id
    """
    from cenotaph.importers import import_file

    with place.open_to_write() as store:
        store.unlock()
        with output.progress("Importing") as progress:
            done = import_file(store, file, progress=progress, **options)
    if done.subject_field and not options["subject_field"]:
        note(f"Took the subject from {done.subject_field}.")
    if done.format == "esaa" and not (options["subject"] or done.subject_field or options["no_subject"]):
        note("An ESAA log names no person, so its events are about nobody. Use --subject if that is wrong.")
    if done.format == "zymi" and not (options["subject"] or options["subject_field"] or options["no_subject"]):
        note(
            "A run whose inputs have no field for a person is its own subject, so forgetting a person does not reach "
            "it. Use `find` to see which runs mention them, and forget each by the subject that `runs` shows."
        )
    about, skipped = counted(done.subjects, "subject"), done.skipped_forgotten
    output.result(
        done,
        f"Imported {counted(done.events, 'event')} from {counted(done.records, 'record')} about {about}.",
        f"Already present: {counted(done.already_present, 'event')}." if done.already_present else None,
        f"Skipped {counted(skipped, 'record')} of forgotten people." if skipped else None,
    )


def _time(text: str) -> datetime:
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError("write it as 2027-01-31 or 2027-01-31T14:30:00+01:00") from None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


@click.command()
@click.argument("stream", required=False)
@click.option("--subject", metavar="ID", help="Only events about this person.")
@click.option("--type", "kinds", multiple=True, metavar="TYPE", help="Only this type. May be repeated.")
@click.option("--correlation-id", metavar="ID", help="Only events with this correlation id.")
@click.option("--since", type=_time, metavar="TIME", help="Recorded at or after this ISO time, UTC unless it says.")
@click.option("--until", type=_time, metavar="TIME", help="Recorded before this time.")
@click.option(
    "--after",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="After this position (in a STREAM: version).",
)
@click.option("--before", type=click.IntRange(0), metavar="N", help="Before this position (in a STREAM: version).")
@click.option("--backwards", is_flag=True, help="Newest first.")
@click.option("--limit", type=click.IntRange(0), metavar="N", help="At most N events.")
@click.option("--control", is_flag=True, help="Include control records, such as tombstones.")
@click.option("--raw", is_flag=True, help="As stored, without upcasting.")
@click.option("--follow", "-f", is_flag=True, help="Go on with new events and tombstones as they come.")
@click.pass_obj
def read(place: Place, /, stream: str | None, kinds: tuple[str, ...], follow: bool, **filters: Any) -> None:
    """Show the events of one stream, or of the whole log.

    \b
    Examples:
      cenotaph read chat-1
      cenotaph read --subject ada@example.org --json
      cenotaph read --type ToolMessage --backwards --limit 20
      cenotaph read --follow --json
    """
    with place.open(read_only=True) as store:
        filters["type"] = kinds or None
        if follow:
            _follow(store, stream, filters)
            return
        if stream is not None and not store.version(stream):
            raise NotFoundError("there is no such stream")
        subject = filters["subject"]
        if subject is not None and not any(store.read_all(subject=subject, limit=1)):
            raise NotFoundError("there are no events about that subject")
        events = store.read_all(**filters) if stream is None else store.read(stream, **filters)
        if output.wants_json():
            output.json_lines(event.to_dict() for event in events)
        else:
            output.table(("Position", "Time (UTC)", "Stream", "Version", "Type", "Data"), map(_row, events))


def _follow(store: "Store | Client", stream: str | None, filters: dict[str, Any]) -> None:
    after, limit = filters.pop("after"), filters.pop("limit")
    topics = {name: filters.pop(name) for name in ("subject", "type", "correlation_id")}
    if clashing := [name for name, value in filters.items() if value not in (None, False)]:
        raise InputError(f"--follow cannot go with --{clashing[0]}")
    if stream and after:
        after = next((event.position for event in store.read(stream, before=after + 1, backwards=True, raw=True)), 0)
    with store.subscribe(after=after, stream=stream, **topics) as events, suppress(KeyboardInterrupt):
        for event in islice(events, limit):
            say(output.to_json(event.to_dict()) if output.wants_json() else "  ".join(map(str, _row(event))))


def _row(event: "Event") -> tuple[object, ...]:
    plain = event.to_dict()
    shown = output.to_json(plain["data"])
    if gaps := [path for path in plain["unreadable"] if path.startswith("data")]:
        why = ", ".join(state for state in ("erased", "restricted", "lost") if plain[state])
        # In JSON a field that cannot be read is null, which alone would look like one that is empty.
        fields = ", ".join(path.removeprefix("data/").replace("/", ".") for path in gaps)
        shown = f"[{why}]" if gaps == ["data"] else f"[{why}: {fields}] {shown}"
    return event.position, output.when(event.time), event.stream, event.version, event.type, shown


@click.command()
@click.pass_obj
def streams(place: Place) -> None:
    """List the streams. One whose name was erased is shown, and read, as #NUMBER.

    \b
    Example:
      cenotaph streams --json
    """
    with place.open(read_only=True) as store:
        headings = "Number", "Events", "Created (UTC)", "Name"
        output.listing(store.streams(), headings, lambda it: (it.number, it.version, output.when(it.created), it.name))


COMMANDS = (append, import_, read, streams)
