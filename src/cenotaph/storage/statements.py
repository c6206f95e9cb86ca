"""The statements behind `Records`. Each takes a `tenant`, and lists of values as `v0`, `v1` and so on."""

from typing import Any

from sqlalchemy import (
    ClauseElement,
    Column,
    ColumnElement,
    FunctionElement,
    Join,
    Select,
    Subquery,
    Table,
    and_,
    bindparam,
    case,
    column,
    func,
    literal_column,
    null,
    select,
    text,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

from cenotaph.proofs.record import PLAIN_CONTROL, SIGNED_CONTROL
from cenotaph.storage.tables import checkpoints, events, forgotten, marks, names, snapshots

INLINE_BYTES = 32_768
"""Larger payloads are left out of a page and fetched by their sizes, which bounds a page's memory."""

_COLUMNS = list(events.columns)[1:]
_ONE: ColumnElement[int] = literal_column("1")
_ZERO: ColumnElement[int] = literal_column("0")
_USERS = text(f"stream NOT IN ({PLAIN_CONTROL}, {SIGNED_CONTROL})")
_OTHER = events.alias("other")


def _mine(table: Table) -> ColumnElement[bool]:
    return table.c.tenant == bindparam("tenant")


def _matching(table: Table, filters: tuple[str, ...]) -> list[ColumnElement[bool]]:
    return [table.c[name] == bindparam(name) for name in ("tenant", *filters)]


def _wanted(like: Column[Any], count: int) -> Subquery:
    """The listed values as a table, to be joined to another.

    Given `IN`, SQLite builds an index of them, and a planner without statistics may walk the tenant's whole log.
    An outer join makes one look-up for each.
    """
    listed = ", ".join(f"(:v{n})" for n in range(count))
    return text(f"VALUES {listed}").columns(column("column1", like.type)).subquery("wanted")


def _has(key: Column[Any], wanted: Subquery) -> ColumnElement[bool]:
    # The sum keeps a planner off the index that leads with the tenant, unless that is the one.
    table = key.table
    tenant = table.c.tenant if table.primary_key.columns.keys() == ["tenant", key.name] else table.c.tenant + _ZERO
    return (tenant == bindparam("tenant")) & (key == wanted.c.column1)


def _found(*tables: Table) -> ColumnElement[int]:
    # A condition on the bare column would let a planner turn an outer join into an inner one.
    return func.coalesce(*(it.c.position if it is events else it.c.tenant for it in tables), _ZERO)


class _Indexed(FunctionElement[Any]):
    """A column equals a value, and its index is to be used."""


@compiles(_Indexed)
def _indexed(element: _Indexed, compiler: SQLCompiler, **options: Any) -> str:
    each, value = element.clauses
    # With plain equality, PostgreSQL without statistics finds the primary key just as good. With a list,
    # the column takes part in the order, which only its own index can give.
    return compiler.process(
        each.in_([value] * 2) if compiler.dialect.name == "postgresql" else each == value, **options
    )


def _range(query: Select[Any], order: ColumnElement[int], backwards: bool, **indexed: Column[Any]) -> Select[Any]:
    """`indexed` pairs a parameter with the column that must equal it, and whose index is to be used."""
    query = query.where(*(_Indexed(each, bindparam(name, type_=each.type)) for name, each in indexed.items()))
    query = query.where(order > bindparam("after"), order < bindparam("before"))
    keys = (each.desc() if backwards else each for each in (*indexed.values(), order))
    return query.order_by(*keys).limit(bindparam("limit"))


def _latest(value: ColumnElement[int], stream: ColumnElement[int]) -> Select[Any]:
    query = select(value).where(_OTHER.c.tenant == bindparam("tenant"), _OTHER.c.stream == stream)
    return query.order_by(_OTHER.c.version.desc()).limit(_ONE)


def head() -> ClauseElement:
    query = select(events.c.position, events.c.hash, events.c.time).where(_mine(events))
    return query.order_by(events.c.position.desc()).limit(_ONE)


def tail() -> ClauseElement:
    query = select(*(events.c[name] for name in ("position", "hash", "time", "stream", "version")))
    query = query.where(_mine(events), events.c.position >= bindparam("first"))
    return query.order_by(events.c.position.desc()).limit(literal_column("64"))


def version() -> ClauseElement:
    return _latest(_OTHER.c.version, bindparam("stream", type_=events.c.stream.type))


def versions(count: int) -> ClauseElement:
    stream = _wanted(events.c.stream, count).c.column1
    return select(stream, _latest(_OTHER.c.version, stream).scalar_subquery())


def generation() -> Select[Any]:
    # The version alone could come round again after a restore. With the time added, it cannot.
    return _latest(_OTHER.c.version + _OTHER.c.time, literal_column(str(SIGNED_CONTROL)))


def page(
    filters: tuple[str, ...],
    count: int,
    backwards: bool,
    users_only: bool,
    whole: bool,
    payloads: bool,
) -> ClauseElement:
    """Records in order, at `count` listed positions or at any.

    Unless `whole`, the generation that the page was read at replaces hash and key.
    """
    parts = case((func.length(events.c.parts) > text(str(INLINE_BYTES)), null()), else_=events.c.parts)
    query = select(
        *_COLUMNS[:9],
        parts if payloads else _ZERO,
        *(_COLUMNS[10:] if whole else [generation().scalar_subquery()]),
    )
    users = [_USERS] if users_only else []
    if count:
        wanted = _wanted(events.c.position, count)
        joined = wanted.outerjoin(
            events, and_(*_matching(events, filters), events.c.position == wanted.c.column1, *users)
        )
        return _range(query.select_from(joined).where(_found(events) > _ZERO), _found(events), backwards)
    if "stream" in filters:
        return _range(query.where(*_matching(events, filters), *users), events.c.version, backwards)
    query = query.where(_mine(events), *users)
    return _range(query, events.c.position, backwards, **{name: events.c[name] for name in filters})


def positions(name: str, backwards: bool) -> ClauseElement:
    """In a stream, the bounds are versions."""
    table = marks if name == "topic" else events
    order = events.c.version if name == "stream" else table.c.position
    return _range(select(table.c.position).where(_mine(table)), order, backwards, value=table.c[name])


def probe(name: str, in_stream: bool, count: int) -> ClauseElement:
    """One column at the listed positions, or at those versions of a stream."""
    wanted = _wanted(events.c.position, count)
    place = (events.c.version if in_stream else events.c.position) == wanted.c.column1
    joined = wanted.outerjoin(events, and_(*_matching(events, ("stream",) if in_stream else ()), place))
    return select(events.c[name]).select_from(joined).where(_found(events) > _ZERO)


def among(table: Table, name: str, columns: tuple[str, ...], count: int) -> ClauseElement:
    wanted = _wanted(table.c[name], count)
    joined = wanted.outerjoin(table, _has(table.c[name], wanted))
    return select(*(table.c[each] for each in columns)).select_from(joined).where(_found(table) > _ZERO)


def sizes(count: int) -> ClauseElement:
    wanted = _wanted(events.c.position, count)
    joined = wanted.outerjoin(events, _has(events.c.position, wanted))
    return select(wanted.c.column1, func.length(events.c.parts)).select_from(joined)


def _pointing(table: Table, name: str, wanted: Subquery) -> Join:
    """Rows of a side table, with the unsigned records that they point to."""
    unsigned = events.c.stream + _ZERO == text(str(PLAIN_CONTROL))
    target = (events.c.tenant == table.c.tenant) & (events.c.position == table.c.position) & unsigned
    return wanted.outerjoin(table, _has(table.c[name], wanted)).outerjoin(events, target)


def marked(count: int) -> ClauseElement:
    joined = _pointing(marks, "topic", _wanted(marks.c.topic, count))
    return select(marks.c.topic, marks.c.position, *_COLUMNS).select_from(joined).where(_found(marks) > _ZERO)


def last_marks(count: int) -> ClauseElement:
    """For each listed topic, its last position before one, or NULL."""
    topic = _wanted(marks.c.topic, count).c.column1
    last = select(marks.c.position).where(_mine(marks), _Indexed(marks.c.topic, topic))
    last = last.where(marks.c.position < bindparam("before")).order_by(marks.c.topic.desc(), marks.c.position.desc())
    return select(topic, last.limit(_ONE).scalar_subquery())


def directory(count: int) -> ClauseElement:
    """Entries by their tags, with the versions of those that are streams, and forgotten-markers."""
    wanted = _wanted(names.c.tag, count)
    joined = _pointing(names, "tag", wanted).outerjoin(forgotten, _has(forgotten.c.marker, wanted))
    latest = _latest(_OTHER.c.version, names.c.position).scalar_subquery()
    query = select(wanted.c.column1, names.c.position, names.c.salt, latest, *_COLUMNS)
    return query.select_from(joined).where(_found(names, forgotten) > _ZERO)


def between(table: Table, name: str, wanted: tuple[str, ...]) -> ClauseElement:
    query = select(*(table.c[each] for each in wanted)).where(_mine(table))
    return _range(query, table.c[name], backwards=False)


def count(table: Table, filters: tuple[str, ...]) -> ClauseElement:
    return select(func.count()).select_from(table).where(*_matching(table, filters))


def add(table: Table) -> ClauseElement:
    return text(f"INSERT INTO {table.name} VALUES ({_names(table)}) ON CONFLICT DO NOTHING")


def _names(table: Table) -> str:
    return ", ".join(f":{each.name}" for each in table.columns)


def where(table: Table, wanted: tuple[str, ...], filters: tuple[str, ...]) -> ClauseElement:
    return select(*(table.c[name] for name in wanted)).where(*_matching(table, filters))


def delete(table: Table, filters: tuple[str, ...]) -> ClauseElement:
    return table.delete().where(*_matching(table, filters))


def delete_snapshots() -> ClauseElement:
    return snapshots.delete().where(_mine(snapshots), snapshots.c.position < bindparam("before"))


def type_versions() -> ClauseElement:
    version = func.substr(events.c.layout, text("2"), text("4"))
    query = select(events.c.type, version, func.count()).where(_mine(events), _USERS)
    return query.group_by(events.c.type, version)


def totals() -> ClauseElement:
    size = select(func.coalesce(func.max(events.c.position), _ZERO)).where(_mine(events))
    controls = select(func.count()).where(_mine(events), text(f"stream IN ({PLAIN_CONTROL}, {SIGNED_CONTROL})"))
    # Ids and resources are named too. A stream's name is at the position that its events give as their stream.
    used = _latest(_OTHER.c.version, events.c.position).scalar_subquery()
    streams = select(func.count(used)).where(*_matching(events, ("type",)))
    return select(*(each.select_from(events).scalar_subquery() for each in (size, controls, streams)))


def purge() -> ClauseElement:
    query = events.update().where(events.c.tenant == bindparam("of"), events.c.position == bindparam("at"))
    return query.where(func.length(events.c.parts) == bindparam("size")).values(parts=bindparam("kept"))


def empty(count: int) -> ClauseElement:
    # Given the bare column, a planner without statistics walks the tenant's whole log.
    listed = events.c.id.in_([bindparam(f"v{n}", type_=events.c.id.type) for n in range(count)])
    query = events.update().where(events.c.tenant + _ZERO == bindparam("of"), listed)
    return query.where(func.length(events.c.parts) > bindparam("size")).values(parts=bindparam("kept"))


def last_checkpoint() -> ClauseElement:
    query = select(checkpoints.c.note, checkpoints.c.timestamp).where(_mine(checkpoints))
    return query.order_by(checkpoints.c.size.desc()).limit(_ONE)


def everything(table: Table) -> ClauseElement:
    return select(table)


def nothing(table: Table) -> ClauseElement:
    return table.delete()
