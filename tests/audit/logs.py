"""A small log to examine, and what someone with only the database can do to it."""

import os
from contextlib import suppress
from hashlib import sha256

import msgspec
import pytest

from cenotaph import NewEvent
from cenotaph.audit import verify as verifying
from cenotaph.audit.elsewhere import Elsewhere
from cenotaph.proofs.fold import topics
from cenotaph.proofs.record import (
    MUST_UNDERSTAND,
    NO_ID,
    SIGNATURE_SIZE,
    SIGNED_CONTROL,
    Layout,
    Record,
    first_link,
    frame,
    link,
    signed_message,
)

ADA, BOB, EVE = "ada@example.org", "bob@example.org", "eve@example.org"
COLUMNS = "position, stream, version, time, id, type, correlation, layout, detail, parts, hash, key_id"
PURGED = frame(b"")


def say(store, subject, count=1, stream=None, **options):
    """Append events about a subject to a stream of their own, and return the last one's position."""
    events = [NewEvent("Said", {"text": f"I live in Ghent, no. {n}"}, subject=subject, **options) for n in range(count)]
    return store.append(stream or f"chat-{subject[0]}", events).position


def erased(store, stream):
    return [event.erased for event in store.read(stream)]


def controls(store, kind):
    return list(store.read_all(type=kind, control=True))


def configure(site, settings):
    file = site.home / "cenotaph.toml"
    file.write_text(f"{settings}\n{file.read_text()}")


def in_segments(verify, *cuts):
    """Call `verify` as if other cores took the log from each of the cuts on, but without starting processes."""

    class Here(Elsewhere):
        def __init__(self, work):
            self._child, self._work = None, work

        def result(self):
            with suppress(Exception):
                return self._work()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(verifying, "Elsewhere", Here)
        patch.setattr(verifying, "_cuts", lambda start, end, _: sorted({cut for cut in cuts if start < cut < end}))
        return verify()


def flips(raw, generator, count):
    """Copies of `raw`, each with one bit changed in a byte that is not white space."""
    places = [at for at, byte in enumerate(raw) if byte not in b" \n"]
    for at in generator.sample(places, min(count, len(places))):
        yield raw[:at] + bytes([raw[at] ^ 1 << generator.randrange(8)]) + raw[at + 1 :]


def signed(record, previous, private):
    """`record`, whose detail ends where a signature belongs, signed and chained onto `previous`."""
    body = record.detail[:-SIGNATURE_SIZE]
    record = record._replace(detail=body + private.sign(signed_message(record.leaf(previous))))
    return record._replace(hash=link(record.leaf(previous)))


class Intruder:
    """Has the database of the first tenant, and no key."""

    def __init__(self, site):
        self.site = site
        self.sql = site.sql

    def records(self, where="1 = 1", *values):
        rows = self.sql(f"SELECT {COLUMNS} FROM events WHERE tenant = 1 AND {where} ORDER BY position", *values)
        return list(map(Record._make, rows))

    def at(self, position):
        return self.records("position = ?", position)[0]

    def last(self):
        return self.records("position = (SELECT max(position) FROM events WHERE tenant = 1)")[0]

    def first_link(self):
        return first_link(self.sql("SELECT id FROM store")[0][0], "default")

    def set(self, position, column, value):
        self.sql(f"UPDATE events SET {column} = ? WHERE tenant = 1 AND position = ?", value, position)

    def insert(self, *records):
        places = ", ".join([f"(1{', ?' * len(Record._fields)})"] * len(records))
        self.sql(f"INSERT INTO events VALUES {places}", *(value for record in records for value in record))

    def cut(self, size):
        """Leave the first `size` records, and no trace of the others."""
        for table, column in ("events", "position"), ("marks", "position"), ("names", "position"):
            self.sql(f"DELETE FROM {table} WHERE tenant = 1 AND {column} > ?", size)
        self.sql("DELETE FROM checkpoints WHERE tenant = 1 AND size > ?", size)
        self.sql("DELETE FROM nodes WHERE tenant = 1 AND node >= ?", (size + 1) << 6)

    def rewrite(self, position, records):
        """Put `records` in the place of everything from `position` on, with every hash worked out again."""
        previous, chained = self.at(position - 1).hash, []
        for at, record in enumerate(records, position):
            record = record._replace(position=at)
            previous = link(record.leaf(previous))
            chained.append(record._replace(hash=previous))
        self.sql("DELETE FROM events WHERE tenant = 1 AND position >= ?", position)
        self.insert(*chained)

    def append(self, record):
        last = self.last()
        record = record._replace(position=last.position + 1)
        self.insert(record._replace(hash=link(record.leaf(last.hash))))
        return record.position

    def control(self, body, *, flags=MUST_UNDERSTAND, schema_version=1, **changes):
        """The next record, with this body and a made-up signature."""
        last, stream = self.last(), changes.get("stream", body.stream)
        is_signed = stream == SIGNED_CONTROL
        return Record(
            last.position + 1,
            stream,
            self.records("stream = 1")[-1].version + 1 if is_signed else last.position + 1,
            last.time,
            os.urandom(16),
            body.kind,
            None,
            Layout(flags, schema_version, 0, "", ()).encode(),
            NO_ID + msgspec.json.encode(body) + os.urandom(SIGNATURE_SIZE * is_signed),
            b"",
            b"",
            None,
        )._replace(**changes)

    def mark(self, position, body):
        for topic in topics(self.at(position).shape, body):
            self.sql("INSERT INTO marks VALUES (?, 1, ?)", topic, position)


def with_part(record, part):
    """A one-part event with another part, and that part's digest."""
    return record._replace(parts=frame(part), detail=record.detail[:16] + sha256(part).digest())
