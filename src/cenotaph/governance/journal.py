"""The control records that governance reads, as of one position, and the ones that it adds."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, Generic, NamedTuple, TypeVar

from cenotaph.errors import CorruptError
from cenotaph.governance.marks import Marks
from cenotaph.log import names, payload, reader
from cenotaph.log.batch import Batch, Holder, Holding
from cenotaph.log.events import Unreadable
from cenotaph.log.state import Marked
from cenotaph.log.view import View
from cenotaph.proofs.control import Body
from cenotaph.proofs.record import SIGNED_CONTROL, Record

B = TypeVar("B", bound=Body)
T = TypeVar("T")

_CHUNK = 64


def chunks(positions: Iterable[int]) -> Iterator[list[int]]:
    """Enough at a time to share statements, and few enough to stop early."""
    rest = iter(positions)
    while chunk := [*islice(rest, _CHUNK)]:
        yield chunk


class Entry(NamedTuple, Generic[B]):
    record: Record
    body: B


class Journal:
    """It sees nothing after `at`, so what is worked out from it can be worked out again.

    Where a topic is about a record, its position as `born` saves looking further back.
    """

    def __init__(self, view: View, at: int, marks: Marks | None = None) -> None:
        self.view, self.at, self.marks = view, at, marks or Marks.of(view, at)
        self.memo: dict[Any, Any] = {}
        """For what is worked out from signed records alone. It is emptied when one is added."""
        self._new: dict[int, Marked] = {}
        self._topics: dict[bytes, list[int]] = {}
        """The records and marks after `at`, which only a `Drafting` has."""

    def _positions(self, topic: bytes, born: int) -> Iterator[int]:
        earlier = self.marks.backwards(topic, self.at, born)
        return chain(reversed(self._topics[topic]), earlier) if topic in self._topics else earlier

    def _marked(self, position: int) -> Marked:
        state = self.view.state
        return self._new.get(position) or self.marks.written.get(position) or state.marked(state.load([position])[0])

    def load(self, positions: list[int]) -> None:
        """Fetch many records at once."""
        if unknown := [at for at in positions if at not in self._new and at not in self.marks.written]:
            self.view.state.load(unknown)

    def fetch(self, topic_of: Callable[[int], bytes], records: Sequence[int]) -> None:
        """Fetch many records at once, with the few that are about each."""
        self.marks.fetch_all([topic_of(at) for at in records if at < self.marks.since])
        self.load([*records, *(each for at in records for each in self._positions(topic_of(at), at))])

    def _entry(self, position: int, topic: bytes) -> Entry[Any]:
        marked = self._marked(position)
        if topic not in marked.topics:
            raise CorruptError("the state tables disagree with the log", position)
        return Entry(marked.record, marked.body)

    def latest(self, topic: bytes, born: int = 0) -> Entry[Any] | None:
        position = self._topics[topic][-1] if topic in self._topics else self.marks.last(topic, self.at, born)
        return self._entry(position, topic) if position else None

    def derived(self, work: Callable[["Journal", int], T], topic: bytes, about: int) -> T | None:
        """What `work` makes of the records on a topic, once for each change to them. None: there are none."""
        if (latest := self.latest(topic, about)) is None:
            return None
        memo, key = self.view.memo, (work, about, latest.record.id)
        if key not in memo:
            memo[key] = work(self, about)
        found: T = memo[key]
        return found

    def backwards(self, topic: bytes, born: int = 0) -> Iterator[Entry[Any]]:
        for chunk in chunks(self._positions(topic, born)):
            self.load(chunk)
            for position in chunk:
                yield self._entry(position, topic)

    def all(self, topic: bytes, born: int = 0) -> list[Entry[Any]]:
        positions = list(self._positions(topic, born))
        self.load(positions)
        return [self._entry(position, topic) for position in reversed(positions)]

    def get(self, position: int, kind: type[B]) -> Entry[B]:
        marked = self._marked(position)
        if not isinstance(marked.body, kind):
            raise CorruptError(f"a {kind.kind} record was expected", position)
        return Entry(marked.record, marked.body)

    def get_all(self, positions: list[int], kind: type[B]) -> list[Entry[B]]:
        self.load(positions)
        return [self.get(position, kind) for position in positions]

    def content(self, record: Record) -> Any:
        """What a record's part holds: JSON values, an `Unreadable`, or None if it has no part."""
        part = self.view.open(record)[0] if record.shape.parts else None
        return payload.decode(part)[0] if isinstance(part, bytes) else part

    def name(self, actor: int) -> str | Unreadable | None:
        name: str | Unreadable | None = self.view.memo.get((Journal, actor))
        if actor and not isinstance(name, str):
            name = self.view.memo[Journal, actor] = reader.actor_names(self.view, [actor])[actor]
        return name

    def owners(self, keys: tuple[bytes, ...]) -> tuple[str | Unreadable, ...]:
        """The subjects whose keys these are."""
        if (Journal, keys) not in self.view.memo:
            found = [key.record.position for key in self.view.state.keys(keys).values() if key.subject]
            self.view.memo[Journal, keys] = tuple(self.view.labels(found).values())
        owners: tuple[str | Unreadable, ...] = self.view.memo[Journal, keys]
        return owners


class Drafting(Journal):
    """A journal that is being added to, inside one transaction. It sees its own records."""

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch.view, batch.chain.position)
        self.batch, self.time = batch, batch.chain.time
        self._contents: dict[int, Any] = {}
        self._holdings: dict[Holder, Holding] = {}
        self._names: dict[int, str] = {}
        self._actors: dict[str | None, int] = {None: 0}
        self._resources: dict[str, int] = {}
        """Zero for a name that the directory does not hold."""

    def committed(self) -> None:
        written = self.batch.chain
        self.marks.extend(self.at, written.position, written.writes.marks, self._new.values())

    def content(self, record: Record) -> Any:
        return self._contents[record.position] if record.position in self._contents else super().content(record)

    def name(self, actor: int) -> str | Unreadable | None:
        return self._names.get(actor) or super().name(actor)

    def actor(self, name: str | None) -> int:
        if name not in self._actors:
            spelt = names.subject(name, "actor")
            number = self._actors[name] = self.batch.actor(spelt)
            self._names[number] = spelt
        return self._actors[name]

    def enrol(self, holders: Iterable[Holder]) -> list[int]:
        """Find or make many keys at once, and return their subjects' numbers."""
        self._holdings |= (found := self.batch.enrol(holders))
        self._names |= (named := {holding.subject: name for (name, _), holding in found.items()})
        return [*named]

    def seal_for(self, subjects: tuple[str, ...], purpose: str) -> tuple[tuple[bytes, ...], tuple[int, ...]]:
        """The keys for a part about these people, and their numbers."""
        if not subjects:
            return (self.batch.tenant_key(),), ()
        holders = {(name, purpose): None for name in subjects}
        if not holders.keys() <= self._holdings.keys():
            self.enrol(holders)
        numbers, keys = zip(*map(self._holdings.__getitem__, holders), strict=True)
        return tuple(sorted(keys)), tuple(sorted(numbers))

    def look_up(self, resources: Collection[str]) -> list[int]:
        """Find many resources in the directory at once, and return their numbers."""
        if wanted := [name for name in resources if name not in self._resources]:
            known = self.batch.known("resource", wanted)
            self._resources |= {name: known[name].position if name in known else 0 for name in wanted}
        return [*filter(None, map(self._resources.get, resources))]

    def resources(self, wanted: Collection[str], keys: tuple[bytes, ...]) -> tuple[int, ...]:
        known = self._resources
        if not all(map(known.get, wanted)):
            self.look_up(wanted)
            for name in wanted:
                known[name] = known[name] or self.batch.introduce("resource", name, keys).position
        return tuple(map(known.__getitem__, wanted))

    def add(
        self, body: B, *, actor: int = 0, cause: Record | None = None, keys: tuple[bytes, ...] = (), content: Any = None
    ) -> Entry[B]:
        batch, text, marks = self.batch, None, self.batch.chain.writes.marks
        if keys:
            text = batch.text(body.kind, keys, payload.encode([content]))
        start = len(marks)
        record = batch.chain.control(body, actor=actor, causation=cause.id if cause else None, text=text)
        position, topics = record.position, set()
        for topic, _ in marks[start:]:
            topics.add(topic)
            self._topics.setdefault(topic, []).append(position)
        self._new[position], self._contents[position] = Marked(record, body, topics), content if keys else None
        if record.stream == SIGNED_CONTROL:
            self.memo.clear()
        return Entry(record, body)
