"""The statements behind `Records`. Each takes a `tenant`, and lists of values as `v0`, `v1` and so on."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    ClauseElement,
    Column,
    ColumnElement,
    Select,
    Table,
    bindparam,
    case,
    column,
    func,
    literal_column,
    null,
    select,
    text,
    union_all,
)

from cenotaph.proofs.record import PLAIN_CONTROL, SIGNED_CONTROL
from cenotaph.storage.tables import checkpoints, events, forgotten, marks, names, snapshots

INLINE_BYTES = 32_768
"""Larger payloads are left out of a page and fetched one by one, which bounds a page's memory."""

_COLUMNS = list(events.columns)[1:]
_ONE: ColumnElement[int] = literal_column("1")
_USERS = text(f"stream NOT IN ({PLAIN_CONTROL}, {SIGNED_CONTROL})")
_OTHER = events.alias("other")
# A condition on the bare column would let a planner turn an outer join into an inner one.
_FOUND = func.coalesce(events.c.position, text("0"))


def _mine(table: Table) -> ColumnElement[bool]:
    return table.c.tenant == bindparam("tenant")


def _matching(table: Table, filters: tuple[str, ...]) -> list[ColumnElement[bool]]:
    return [table.c[name] == bindparam(name) for name in ("tenant", *filters)]


def _among(table: Table, name: str, count: int) -> ColumnElement[bool]:
    return table.c[name].in_([bindparam(f"v{n}", type_=table.c[name].type) for n in range(count)])


def _at(query: Select[Any], count: int) -> Select[Any]:
    """Narrow a query on `events` to listed positions, with one index look-up for each.

    Given `IN`, a planner without statistics walks the tenant's whole log. An outer join leaves it no choice.
    """
    listed = ", ".join(f"(CAST(:v{n} AS BIGINT))" for n in range(count))
    wanted = text(f"VALUES {listed}").columns(column("column1", BigInteger)).subquery("wanted")
    assert query.whereclause is not None
    joined = wanted.outerjoin(events, query.whereclause & (events.c.position == wanted.c.column1))
    return select(*query.selected_columns).select_from(joined).where(text("0") < _FOUND)


def _range(query: Select[Any], order: ColumnElement[int], backwards: bool, **indexed: Column[Any]) -> Select[Any]:
    """`indexed` pairs a parameter with the column that must equal it, and whose index is to be used."""
    # With plain equality, a planner without statistics finds the primary key just as good. With a list,
    # the column takes part in the order, which only its own index can give.
    query = query.where(*(each.in_([bindparam(name, type_=each.type)] * 2) for name, each in indexed.items()))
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


def generation() -> Select[Any]:
    # The version alone could come round again after a restore. With the time added, it cannot.
    return _latest(_OTHER.c.version + _OTHER.c.time, literal_column(str(SIGNED_CONTROL)))


def page(
    filters: tuple[str, ...],
    listed: str | None,
    count: int,
    backwards: bool,
    users_only: bool,
    whole: bool,
    payloads: bool,
) -> ClauseElement:
    """Records in order. Unless `whole`, the generation that the page was read at replaces hash and key."""
    parts = case((func.length(events.c.parts) > text(str(INLINE_BYTES)), null()), else_=events.c.parts)
    query = select(
        *_COLUMNS[:9],
        parts if payloads else text("0"),
        *(_COLUMNS[10:] if whole else [generation().scalar_subquery()]),
    )
    query = query.where(_mine(events))
    if users_only:
        query = query.where(_USERS)
    if not listed and "stream" not in filters:
        return _range(query, events.c.position, backwards, **{name: events.c[name] for name in filters})
    query = query.where(*(events.c[name] == bindparam(name) for name in filters))
    return _range(_at(query, count), _FOUND, backwards) if listed else _range(query, events.c.version, backwards)


def positions(name: str, backwards: bool) -> ClauseElement:
    table = marks if name == "topic" else events
    return _range(select(table.c.position).where(_mine(table)), table.c.position, backwards, value=table.c[name])


def _looked_up(query: Select[Any], table: Table, name: str, count: int) -> Select[Any]:
    if (table, name) == (events, "position"):
        return _at(query.where(_mine(events)), count)
    # The sum keeps a planner off the index that leads with the tenant.
    return query.where(table.c.tenant + text("0") == bindparam("tenant"), _among(table, name, count))


def among(table: Table, name: str, wanted: tuple[str, ...], count: int) -> ClauseElement:
    return _looked_up(select(*(table.c[each] for each in wanted)), table, name, count)


def pointing(table: Table, name: str, count: int) -> Select[Any]:
    own = [each for each in table.columns if each.name != "tenant"]
    unsigned = events.c.stream + text("0") == text(str(PLAIN_CONTROL))
    target = (events.c.tenant == table.c.tenant) & (events.c.position == table.c.position) & unsigned
    return _looked_up(select(*own, *_COLUMNS).select_from(table.outerjoin(events, target)), table, name, count)


def directory(count: int) -> ClauseElement:
    """Entries by their tags and, with NULL for all else, forgotten-markers: one round trip for a new person."""
    entries = pointing(names, "tag", count)
    blanks = [null() for _ in entries.selected_columns][1:]
    return union_all(entries, _looked_up(select(forgotten.c.marker, *blanks), forgotten, "marker", count))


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
    size = select(func.coalesce(func.max(events.c.position), text("0"))).where(_mine(events))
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
    query = events.update().where(events.c.tenant + text("0") == bindparam("of"), _among(events, "id", count))
    return query.where(func.length(events.c.parts) > bindparam("size")).values(parts=bindparam("kept"))


def last_checkpoint() -> ClauseElement:
    query = select(checkpoints.c.note, checkpoints.c.timestamp).where(_mine(checkpoints))
    return query.order_by(checkpoints.c.size.desc()).limit(_ONE)


def everything(table: Table) -> ClauseElement:
    return select(table)


def nothing(table: Table) -> ClauseElement:
    return table.delete()
