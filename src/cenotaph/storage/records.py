"""One tenant's rows."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate, takewhile
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Table

from cenotaph.proofs.control import Named
from cenotaph.proofs.record import Record, to_record
from cenotaph.storage import statements, tables
from cenotaph.storage.database import Connection, Database, Rows, Statement

END = 2**63 - 1
PAGE = 512
_PAGE_BYTES = 16 * 2**20
_PARTS = Record._fields.index("parts")
_RECORD = tuple(column.name for column in tables.events.columns)[1:]
_PLACES = [f"v{n}" for n in range(PAGE)]
_PROBES = 24
_SIZES = (1, 3, 6, _PROBES, 128, PAGE)
_parts_of = itemgetter(_PARTS)


class Head(NamedTuple):
    position: int
    hash: bytes
    time: int


class Writes(msgspec.Struct):
    """What one transaction changes. Rows of `events` carry their tenant; the others get it here."""

    events: Rows = []
    marks: list[tuple[bytes, int]] = []
    names: list[tuple[bytes, int, bytes]] = []
    names_removed: list[int] = []
    markers: list[bytes] = []
    markers_removed: list[bytes] = []
    others: list[Callable[[Connection], None]] = []

    def beyond_inserts(self) -> bool:
        return bool(self.names_removed or self.markers or self.markers_removed or self.others)


def _listed(values: list[Any]) -> dict[str, Any]:
    """Padded with 0 or b"", which no row has, so that lists of any length share a handful of prepared statements."""
    padding = [type(values[0])()] * (_SIZES[bisect_left(_SIZES, len(values))] - len(values))
    return dict(zip(_PLACES, values + padding, strict=False))


def _pointed(rows: Rows) -> Rows:
    at = -len(_RECORD)
    return [(*row[:at], None if row[at] is None else to_record(row[at:])) for row in rows]


class Records:
    def __init__(self, database: Database, tenant: int) -> None:
        self.database = database
        self.tenant = tenant

    def head(self, connection: Connection | None = None) -> Head | None:
        run = connection.run if connection else self.database.read
        rows = run((statements.head,), tenant=self.tenant)
        return Head(*rows[0]) if rows else None

    def tail(self, connection: Connection, position: int) -> Rows:
        """The position, hash, time, stream and version of the last few records, from this one on, latest first."""
        return connection.run((statements.tail,), tenant=self.tenant, first=position)

    def size(self) -> int:
        head = self.head()
        return head.position if head else 0

    def hash_at(self, position: int) -> bytes:
        """Empty where there is no record."""
        return b"".join(self.hashes(position - 1, position))

    def version_at(self, stream: int, position: int) -> int:
        """The version that a stream had when the log ended at `position`."""
        return self.count_before("position", position + 1, stream)

    def position_at(self, stream: int, version: int) -> int:
        """Where a stream reached a version, or the latest that it has. 0 before its first."""
        rows, _ = self.page(0, version + 1, 1, backwards=True, payloads=False, stream=stream)
        return int(rows[0][0]) if rows else 0

    def count_before(self, name: str, value: int, stream: int | None = None) -> int:
        """How many records of the log, or of a stream, have less than `value` in a column that never goes back."""
        low, high = 0, self.version(stream) if stream else self.size()
        while low < high:
            # Many probes in a statement take fewer round trips than halving would.
            probes = range(high, low, (low - high) // _PROBES)
            found = self._listing((statements.probe, name, bool(stream)), probes, stream=stream)
            later = sum(each >= value for (each,) in found)
            if later:
                high = probes[later - 1] - 1
            if later < len(probes):
                low = probes[later]
        return low

    def version(self, stream: int) -> int:
        rows = self.database.read((statements.version,), tenant=self.tenant, stream=stream)
        return int(rows[0][0]) if rows else 0

    def versions(self, streams: Iterable[int]) -> dict[int, int]:
        return {stream: version or 0 for stream, version in self._listing((statements.versions,), streams)}

    def generation(self) -> int:
        """Grows with every signed record. Whatever was cached at one generation holds until the next."""
        rows = self.database.read((statements.generation,), tenant=self.tenant)
        return int(rows[0][0]) if rows else 0

    def page(
        self,
        after: int = 0,
        before: int = END,
        limit: int = PAGE,
        *,
        backwards: bool = False,
        users_only: bool = False,
        whole: bool = True,
        payloads: bool = True,
        positions: list[int] | None = None,
        **filters: Any,
    ) -> tuple[Rows, bool]:
        """Return rows in order, and whether more may follow. With a `stream`, the bounds are versions."""
        listed = _listed(positions) if positions else {}
        rows = self.database.read(
            (statements.page, tuple(filters), len(listed), backwards, users_only, whole, payloads),
            tenant=self.tenant,
            after=after,
            before=before,
            limit=limit,
            **filters,
            **listed,
        )
        if None not in map(_parts_of, rows):
            return rows, len(rows) == limit
        filled = self._with_large_parts(rows)
        return filled, len(filled) < len(rows) or len(rows) == limit

    def _with_large_parts(self, rows: Rows) -> Rows:
        """As many of the rows as a page has room for."""
        large = [row[0] for row in rows if row[_PARTS] is None]
        sizes = dict(self._listing((statements.sizes,), large)) if len(large) > 1 else {}
        room = 1 + bisect_right([*accumulate(sizes.get(at) or 0 for at in large)], _PAGE_BYTES)
        parts = dict(self.among(tables.events, "position", large[:room], "position", "parts"))
        kept = takewhile(lambda row: row[0] not in large[room : room + 1], rows)
        return [
            row if row[_PARTS] is not None else (*row[:_PARTS], parts.get(row[0], b""), *row[_PARTS + 1 :])
            for row in kept
        ]

    def pages(self, after: int = 0, before: int = END, **filters: Any) -> Iterator[Rows]:
        cursor = Record._fields.index("version" if "stream" in filters else "position")
        more = True
        while more:
            rows, more = self.page(after, before, **filters)
            if rows:
                yield rows
                after = rows[-1][cursor]

    def scan(self, after: int = 0, before: int = END, **filters: Any) -> Iterator[Record]:
        for rows in self.pages(after, before, **filters):
            yield from map(to_record, rows)

    def last(self, **filters: Any) -> Record | None:
        rows, _ = self.page(limit=1, backwards=True, **filters)
        return to_record(rows[0]) if rows else None

    def at(self, positions: Collection[int]) -> dict[int, Record]:
        return {row[0]: to_record(row) for row in self.among(tables.events, "position", positions, *_RECORD)}

    def with_ids(self, ids: Collection[bytes]) -> dict[bytes, Record]:
        records = map(to_record, self.among(tables.events, "id", ids, *_RECORD))
        return {record.id: record for record in records}

    def hashes(self, after: int, last: int) -> list[bytes]:
        return [row[0] for row in self.between(tables.events, "position", after, last, "hash")]

    def positions(
        self, name: str, value: Any, after: int, before: int, backwards: bool, limit: int = PAGE
    ) -> list[int]:
        """One page of positions, from the index on a column of `events` or on the marks' `topic`."""
        if name == "stream":
            after, before = self.version_at(value, after), self.version_at(value, before - 1) + 1
        statement = (statements.positions, name, backwards)
        rows = self.database.read(statement, tenant=self.tenant, value=value, after=after, before=before, limit=limit)
        return [row[0] for row in rows]

    def marks(self, topics: Iterable[bytes]) -> Rows:
        """Each mark's topic and position, and the record there.

        Signed records are left out, as None: one can be long, and have many marks point to it.
        """
        return _pointed(self._listing((statements.marked,), topics))

    def last_marks(self, topics: Iterable[bytes], before: int) -> dict[bytes, int]:
        """The last position before this one, for those of the topics that have any."""
        return {topic: at for topic, at in self._listing((statements.last_marks,), topics, before=before) if at}

    def directory(self, hashes: Iterable[bytes]) -> Rows:
        """Each entry's tag, position, salt, stream's version and record; and each forgotten-marker, alone."""
        return _pointed(self._listing((statements.directory,), hashes))

    def markers(self) -> list[bytes]:
        return [row[0] for row in self.where(tables.forgotten, "marker")]

    def type_versions(self) -> dict[tuple[str, int], int]:
        """How many users' events there are of each type and schema version. This reads the whole log."""
        rows = self.database.read((statements.type_versions,), tenant=self.tenant)
        return {(kind, int.from_bytes(version)): count for kind, version, count in rows}

    def totals(self) -> tuple[int, int, int]:
        """How many records, users' events and streams there are, at one moment."""
        [(size, controls, streams)] = self.database.read((statements.totals,), tenant=self.tenant, type=Named.kind)
        return size, size - controls, streams

    def where(self, table: Table, *wanted: str, **filters: Any) -> Rows:
        return self.database.read((statements.where, table, wanted, tuple(filters)), tenant=self.tenant, **filters)

    def among(self, table: Table, name: str, values: Iterable[Any], *wanted: str) -> Rows:
        return self._listing((statements.among, table, name, wanted), values)

    def _listing(self, statement: Statement, values: Iterable[Any], **others: Any) -> Rows:
        rows: Rows = []
        distinct = [*dict.fromkeys(values)]
        for at in range(0, len(distinct), PAGE):
            listed = _listed(distinct[at : at + PAGE])
            rows += self.database.read((*statement, len(listed)), tenant=self.tenant, **listed, **others)
        return rows

    def between(self, table: Table, name: str, after: int, last: int, *wanted: str, limit: int = END) -> Rows:
        statement = (statements.between, table, name, wanted)
        return self.database.read(statement, tenant=self.tenant, after=after, before=last + 1, limit=limit)

    def count(self, table: Table, **filters: Any) -> int:
        return int(self.database.read((statements.count, table, tuple(filters)), tenant=self.tenant, **filters)[0][0])

    @contextmanager
    def locked(self) -> Iterator[Connection]:
        with self.database.transaction(self.tenant) as connection:
            yield connection

    @contextmanager
    def aside(self) -> Iterator[Connection]:
        """A transaction for what is not the log, which on PostgreSQL does not hold up appends."""
        with self.database.transaction(-self.tenant) as connection:
            yield connection

    def write_onto(self, head: Head, writes: Writes) -> bool:
        """Commit only if `head` is still the head, and say whether it was."""
        if writes.events and not writes.beyond_inserts():
            rest = self._inserts(writes.events[1:], writes)
            return self.database.using(Connection.append, head.hash, writes.events[0], rest)
        with self.database.transaction(self.tenant) as connection:
            if self.head(connection) != head:
                return False
            self.write(connection, writes)
        return True

    def write(self, connection: Connection, writes: Writes) -> None:
        self.remove(connection, tables.names, "position", writes.names_removed)
        self.remove(connection, tables.forgotten, "marker", writes.markers_removed)
        for table, rows in self._inserts(writes.events, writes):
            connection.insert(table, rows)
        self.add(connection, tables.forgotten, [{"marker": marker} for marker in writes.markers])
        for other in writes.others:
            other(connection)

    def _inserts(self, events: Rows, writes: Writes) -> list[tuple[Table, Rows]]:
        inserts = [(tables.events, events)] if events else []
        if writes.marks:
            inserts.append((tables.marks, [(topic, self.tenant, position) for topic, position in writes.marks]))
        if writes.names:
            inserts.append((tables.names, [(tag, self.tenant, at, salt) for tag, at, salt in writes.names]))
        return inserts

    def add(self, connection: Connection, table: Table, rows: list[dict[str, Any]]) -> None:
        """Insert rows unless their keys are taken."""
        connection.run_many((statements.add, table), [{"tenant": self.tenant} | row for row in rows])

    def remove(self, connection: Connection, table: Table, name: str, values: Iterable[Any]) -> None:
        connection.run_many((statements.delete, table, (name,)), [{"tenant": self.tenant, name: v} for v in values])

    def discard(self, connection: Connection, table: Table, **filters: Any) -> None:
        connection.run((statements.delete, table, tuple(filters)), tenant=self.tenant, **filters)

    def discard_snapshots(self, before: int) -> None:
        with self.aside() as connection:
            connection.run((statements.delete_snapshots,), tenant=self.tenant, before=before)

    def purge(self, changes: list[tuple[Record, bytes]]) -> None:
        """Cut up to a page of records' `parts` down to what is given, unless another purge has been there since."""
        values, emptied = [], defaultdict(list)
        for record, kept in changes:
            if any(kept):
                values.append({"of": self.tenant, "at": record.position, "size": len(record.parts), "kept": kept})
            else:
                emptied[kept].append(record.id)
        with self.aside() as connection:
            connection.run_many((statements.purge,), values)
            # Nothing but empty frames is left of these, so one statement serves them all.
            for kept, ids in emptied.items():
                listed = _listed(ids)
                connection.run((statements.empty, len(listed)), of=self.tenant, size=len(kept), kept=kept, **listed)

    def last_checkpoint(self) -> tuple[str, bytes | None] | None:
        """The newest signed note in the database, and its timestamp."""
        rows = self.database.read((statements.last_checkpoint,), tenant=self.tenant)
        return (rows[0][0], rows[0][1]) if rows else None
