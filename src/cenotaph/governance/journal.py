"""The control records that governance reads, as of one position, and the ones that it adds."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Generic, NamedTuple, TypeVar

from cenotaph.errors import CorruptError
from cenotaph.log import names, payload, reader
from cenotaph.log.batch import Batch
from cenotaph.log.events import Unreadable
from cenotaph.log.view import View
from cenotaph.proofs.control import Body
from cenotaph.proofs.fold import topics
from cenotaph.proofs.record import Record

B = TypeVar("B", bound=Body)


class Entry(NamedTuple, Generic[B]):
    record: Record
    body: B


class Journal:
    """It sees nothing after `at`, so what is worked out from it can be worked out again."""

    def __init__(self, view: View, at: int) -> None:
        self.view, self.at = view, at

    def backwards(self, topic: bytes, limit: int = 64) -> Iterator[Entry[Any]]:
        state, before = self.view.state, self.at + 1
        while positions := state.records.positions("topic", topic, 0, before, backwards=True, limit=limit):
            for record in state.load(positions):
                marked = state.marked(record)
                if topic not in marked.topics:
                    raise CorruptError("the state tables disagree with the log", record.position)
                yield Entry(record, marked.body)
            if len(positions) < limit:
                return
            before = positions[-1]

    def latest(self, topic: bytes) -> Entry[Any] | None:
        return next(self.backwards(topic, limit=1), None)

    def all(self, topic: bytes) -> list[Entry[Any]]:
        return list(self.backwards(topic))[::-1]

    def get(self, position: int, kind: type[B]) -> Entry[B]:
        [record] = self.view.state.load([position])
        return Entry(record, self.view.state.body(record, kind))

    def content(self, record: Record) -> Any:
        """What a record's part holds: JSON values, an `Unreadable`, or None if it has no part."""
        part = next(iter(self.view.open(record)), None)
        return payload.decode(part)[0] if isinstance(part, bytes) else part

    def name(self, actor: int) -> str | Unreadable | None:
        return reader.actor_names(self.view, [actor])[actor]


class Drafting(Journal):
    """A journal that is being added to, inside one transaction. It sees its own records."""

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch.view, batch.chain.position)
        self.batch, self.time = batch, batch.chain.time
        self._new: dict[int, tuple[Entry[Any], Any]] = {}
        self._marks: defaultdict[bytes, list[Entry[Any]]] = defaultdict(list)
        self._names: dict[int, str] = {}

    def backwards(self, topic: bytes, limit: int = 64) -> Iterator[Entry[Any]]:
        yield from reversed(self._marks.get(topic, ()))
        yield from super().backwards(topic, limit)

    def get(self, position: int, kind: type[B]) -> Entry[B]:
        return self._new[position][0] if position in self._new else super().get(position, kind)

    def content(self, record: Record) -> Any:
        return self._new[record.position][1] if record.position in self._new else super().content(record)

    def name(self, actor: int) -> str | Unreadable | None:
        return self._names.get(actor) or super().name(actor)

    def actor(self, name: str | None) -> int:
        if name is None:
            return 0
        name = names.subject(name, "actor")
        number = self.batch.actor(name)
        self._names[number] = name
        return number

    def seal_for(self, subjects: tuple[str, ...], purpose: str) -> tuple[tuple[bytes, ...], tuple[int, ...]]:
        """The keys for a part about these people, and their numbers."""
        holdings = self.batch.enrol([(name, purpose) for name in subjects]).values()
        keys = tuple(sorted(holding.key for holding in holdings)) or (self.batch.tenant_key(),)
        return keys, tuple(sorted(holding.subject for holding in holdings))

    def resources(self, wanted: tuple[str, ...], keys: tuple[bytes, ...]) -> tuple[int, ...]:
        known = self.batch.known("resource", wanted)
        return tuple((known.get(name) or self.batch.introduce("resource", name, keys)).position for name in wanted)

    def add(
        self, body: B, *, actor: int = 0, cause: Record | None = None, keys: tuple[bytes, ...] = (), content: Any = None
    ) -> Entry[B]:
        text = self.batch.text(body.kind, keys, names.from_bytes(payload.encode([content]))) if keys else None
        record = self.batch.chain.control(body, actor=actor, causation=cause.id if cause else None, text=text)
        entry = Entry(record, body)
        self._new[record.position] = entry, content
        for topic in topics(record.shape, body):
            self._marks[topic].append(entry)
        return entry
