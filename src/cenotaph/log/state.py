"""The folded state of a log, read through its marks. It needs no key store."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from itertools import chain, filterfalse, product
from operator import itemgetter
from typing import NamedTuple, TypeVar

import msgspec

from cenotaph.errors import CorruptError, VerificationError
from cenotaph.log.events import Erased, moment
from cenotaph.proofs import control, trust
from cenotaph.proofs.control import Attribution, Body, KeyAdded, Link, Removal, Restriction
from cenotaph.proofs.fold import Topic, topics
from cenotaph.proofs.record import SIGNED_CONTROL, Record, first_link, to_record
from cenotaph.proofs.trust import Trust
from cenotaph.storage import tables
from cenotaph.storage.records import END, Records

B = TypeVar("B", bound=Body)

_OF_KEY = (Topic.KEY_ADDED, Topic.KEY_REMOVED, Topic.KEY_LOST, Topic.KEY_FROZEN, Topic.KEY_REVISED)
_REMEMBERED_PARTS = 10_000


class Key(msgspec.Struct, frozen=True, gc=False):
    id: bytes
    subject: int
    purpose: str
    record: Record
    erased: Erased | None
    lost: bool
    frozen: bool
    """Whether its subject's erasure had to leave it, for what a hold keeps."""
    provisional: bool
    people: tuple[int, ...] = ()
    """The subjects that a provisional key has been attributed to."""


class Marked(msgspec.Struct, frozen=True, gc=False):
    record: Record
    body: Body
    topics: Collection[bytes]


class _Parts(NamedTuple):
    """Those that a removal lists, by record id and index. It can have thousands."""

    removed: set[tuple[bytes, int]]
    replaced: dict[tuple[bytes, int], int]
    """With the position of each one's replacement."""


class State:
    """Believes a mark only once the record that it points to says the same, and is signed if it has to be."""

    def __init__(self, records: Records, store: bytes, tenant: str, name: str | None = None) -> None:
        """`name` pins the first record, so that a log swapped in later cannot bring its own authority."""
        self.records, self.store, self.tenant = records, store, tenant
        self._name = name
        self.first_link = first_link(store, tenant)
        self._marked: dict[int, Marked] = {}
        self._in_use: dict[type[Body], bool] = {}
        self._keys: dict[bytes, Key] = {}
        self._removed: dict[tuple[int, int], Erased] = {}
        self._parts: dict[int, _Parts] = {}
        self.replaced: set[bytes] = set()
        """The ids of records that have had a part replaced: all those under the keys that were looked up."""

    @cached_property
    def trust(self) -> Trust:
        first = self.records.at([1]).get(1)
        if first is None:
            raise CorruptError("the record is missing", 1)
        try:
            found = Trust(self.first_link, first)
            for record in sorted(record for kind in trust.KINDS[1:] for record in self.records.scan(type=kind)):
                found.admit(self.previous(record), record)
        except VerificationError as error:
            raise CorruptError(error.cause, error.position) from None
        if self._name not in (None, found.name):
            raise CorruptError("the log was replaced by another", 1)
        return found

    def size(self) -> int:
        return len(self._marked)

    def previous(self, record: Record) -> bytes:
        return self.preceding([record])[0]

    def preceding(self, records: Collection[Record]) -> list[bytes]:
        """The hash that each of the records follows. It is empty where the log has none."""
        before = [record.position - 1 for record in records]
        hashes = dict(self.records.among(tables.events, "position", before, "position", "hash")) | {0: self.first_link}
        return [hashes.get(at, b"") for at in before]

    def marked(self, record: Record, previous: bytes | None = None) -> Marked:
        found = self._marked.get(record.position)
        if found is None:
            try:
                signed = record.stream == SIGNED_CONTROL
                body = self.trust.check(previous or self.previous(record), record) if signed else control.decode(record)
                if body is None:
                    raise ValueError("the state tables point to a record that says nothing of the kind")
                found = Marked(record, body, topics(record.shape, body))
            except ValueError as error:
                raise CorruptError(str(error), record.position) from None
            except VerificationError as error:
                raise CorruptError(error.cause, error.position) from None
            self._marked[record.position] = found
        return found

    def body(self, record: Record, kind: type[B]) -> B:
        body = self.marked(record).body
        if not isinstance(body, kind):
            raise CorruptError(f"a {kind.kind} record was expected", record.position)
        return body

    def take_in(self, records: Collection[Record]) -> None:
        """`marked`, with one statement for all of them."""
        signed = [record for record in records if record.stream == SIGNED_CONTROL]
        hashes = dict(zip([record.position for record in signed], self.preceding(signed), strict=True))
        for record in records:
            self.marked(record, hashes.get(record.position))

    def each(self, kind: type[B], after: int = 0, before: int = END) -> Iterator[tuple[Record, B]]:
        """The control records of one kind, oldest first."""
        for rows in self.records.pages(after, before, type=kind.kind):
            self.take_in(records := [*map(to_record, rows)])
            yield from ((record, self.body(record, kind)) for record in records)

    def load(self, positions: Collection[int]) -> list[Record]:
        """The control records at these positions."""
        if wanted := set(positions).difference(self._marked):
            found = self.records.at(wanted)
            self.take_in(found.values())
            if missing := wanted.difference(found):
                raise CorruptError("the record is missing", min(missing))
        return [self._marked[at].record for at in positions]

    def about(self, wanted: Collection[bytes]) -> defaultdict[bytes, list[Marked]]:
        """The control records on each topic, oldest first. Never cached: new ones may have come."""
        marks = sorted(self.records.marks(wanted), key=itemgetter(1))
        if signed := {position for _, position, record in marks if not record}:
            self.load(signed)
        found: defaultdict[bytes, list[Marked]] = defaultdict(list)
        for topic, position, record in marks:
            marked = self._marked.get(position) or self.marked(record)
            if topic not in marked.topics:
                raise CorruptError("the state tables disagree with the log", position)
            found[topic].append(marked)
        return found

    def key(self, key: bytes) -> Key:
        return self._keys.get(key) or self.keys([key])[key]

    def keys(self, ids: Collection[bytes]) -> dict[bytes, Key]:
        if wanted := [*filterfalse(self._keys.__contains__, ids)]:
            self._keys |= self._to_keys(wanted, self.about(_topics_of(wanted)))
        return {key: self._keys[key] for key in ids}

    def _to_keys(self, ids: list[bytes], found: defaultdict[bytes, list[Marked]]) -> dict[bytes, Key]:
        keys, provisional = {}, []
        for key in ids:
            added = found[Topic.KEY_ADDED + key]
            if len(added) != 1 or not isinstance(body := added[0].body, KeyAdded):
                raise CorruptError("a record needs a key that the log did not add exactly once")
            removals = found.get(Topic.KEY_REMOVED + key)
            keys[key] = Key(
                key,
                body.subject,
                body.purpose,
                added[0].record,
                _erased(removals) if removals else None,
                Topic.KEY_LOST + key in found,
                Topic.KEY_FROZEN + key in found,
                body.provisional,
            )
            for revision in found.get(Topic.KEY_REVISED + key, ()):
                self._singled_out(revision.record)
            if body.provisional:
                provisional.append(Topic.KEY_ATTRIBUTED + key)
        for key, subject in sorted({*self._attributions(provisional)}) if provisional else ():
            if key in keys and keys[key].provisional:
                keys[key] = msgspec.structs.replace(keys[key], people=(*keys[key].people, subject))
        return keys

    def _attributions(self, topics: list[bytes]) -> list[tuple[bytes, int]]:
        """All that the records on these topics say."""
        records = {marked.record.position: marked.record for each in self.about(topics).values() for marked in each}
        return [pair for record in records.values() for pair in self.body(record, Attribution).keys]

    def keys_about(self, subjects: Collection[int]) -> list[Key]:
        """The subjects' keys that are not erased: their own, and then the provisional ones attributed to them."""
        own = [key for each in self.keys_of(subjects).values() for key in each]
        pairs = self._attributions([*map(Topic.ATTRIBUTED_TO.of, subjects)]) if self._any(Attribution) else []
        attributed = self.keys({key: None for key, subject in pairs if subject in subjects}).values()
        return own + [key for key in attributed if key.people and not key.erased]

    def keys_of(self, subjects: Collection[int]) -> dict[int, list[Key]]:
        """Each subject's own keys that are not erased, oldest first."""
        # Most have one key, which the record of their number adds. If that is at hand, one statement does.
        bodies = [marked.body for marked in map(self._marked.get, subjects) if marked]
        first = [body.key for body in bodies if isinstance(body, KeyAdded) and body.key not in self._keys]
        wanted = [*map(Topic.KEY_OF_SUBJECT.of, subjects)]
        found = self.about(wanted + _topics_of(first))
        self._keys |= self._to_keys(first, found)
        ids = [self.body(marked.record, KeyAdded).key for topic in wanted for marked in found[topic]]
        owned: dict[int, list[Key]] = {subject: [] for subject in subjects}
        for key in self.keys(ids).values():
            if key.erased is None:
                owned[key.subject].append(key)
        return owned

    def removal_of(self, record: Record, index: int) -> Erased | None:
        """The tombstone that covers one part, as of now."""
        which = record.position, index
        return self._removed.get(which) or self.find_removals([(record, index)]).get(which)

    def find_removals(self, parts: Collection[tuple[Record, int]]) -> dict[tuple[int, int], Erased]:
        """By position and index, for those of the parts that are covered. The latest of these are remembered."""
        by_key = [[*map(Topic.KEY_REMOVED.of, record.shape.parts[index])] for record, index in parts]
        by_part = [Topic.PART_REMOVED + record.id for record, _ in parts]
        marks, found = self.about([*chain(*by_key), *by_part]), {}
        for (record, index), keys, own in zip(parts, by_key, by_part, strict=True):
            removals = [each for each in marks[own] if (record.id, index) in self._singled_out(each.record).removed]
            if erased := _erased([*removals, *chain(*map(marks.__getitem__, keys))]):
                found[record.position, index] = erased
        if len(self._removed) > _REMEMBERED_PARTS:
            self._removed = {}
        self._removed |= found
        return found

    def _singled_out(self, removal: Record) -> _Parts:
        if (parts := self._parts.get(removal.position)) is None:
            body = self.body(removal, Removal)
            parts = _Parts({*body.parts}, {(own, index): at for own, index, at in body.replaced})
            self.replaced.update([own for own, _ in parts.replaced])
            self._parts[removal.position] = parts
        return parts

    def unlisted(self, record_id: bytes) -> Record | None:
        """The removal that takes a record's directory entry. The entry stays until that is complete."""
        topic = Topic.LOOKUP_REMOVED.of(record_id)
        return next((marked.record for marked in self.about([topic])[topic]), None)

    def replacements(self, record: Record, index: int) -> list[Record]:
        """The records that have taken a part's place, oldest first."""
        self.key(record.shape.parts[index][0])  # Looking a key up is what adds its records to `replaced`.
        if record.id not in self.replaced:
            return []
        topic = Topic.REPLACED.of(record.id)
        removals = (self._singled_out(marked.record).replaced for marked in self.about([topic])[topic])
        positions = [at for each in removals if (at := each.get((record.id, index)))]
        found = self.records.at(positions)
        for at in positions:
            copy = found.get(at)
            if copy is None or (copy.causation, copy.shape.parts) != (record.id, record.shape.parts[index : index + 1]):
                raise CorruptError("the record is not the replacement that a tombstone cites", at)
        return [found[at] for at in positions]

    def _any(self, kind: type[Body]) -> bool:
        if kind not in self._in_use:
            self._in_use[kind] = self.records.last(type=kind.kind) is not None
        return self._in_use[kind]

    def links(self, subjects: Iterable[int]) -> list[tuple[int, ...]]:
        """The pairs that a link joins, of which one is among these subjects."""
        found = self.about([*map(Topic.LINKS_OF.of, subjects)]) if self._any(Link) else {}
        links = (self.body(marked.record, Link) for each in found.values() for marked in each)
        return [pair for pair, active in {link.subjects: link.active for link in links}.items() if active]

    def people(self, subjects: Collection[int]) -> dict[int, set[int]]:
        """For each subject, all that are one person with it, itself included."""
        found = {subject: {subject} for subject in subjects}
        waiting = set(found)
        while waiting:
            pairs = self.links(waiting)
            waiting = {*chain(*pairs)} - found.keys()
            for pair in pairs:
                fewer, more = sorted((found.setdefault(subject, {subject}) for subject in pair), key=len)
                if fewer is not more:
                    more |= fewer
                    found |= dict.fromkeys(fewer, more)
        return {subject: found[subject] for subject in subjects}

    def linked(self, subject: int) -> set[int]:
        return self.people([subject])[subject]

    def linked_keys(self, subject: int) -> list[Key]:
        """The keys of a subject, and of all who are linked to them."""
        return self.keys_about(self.linked(subject))

    def restricted(self, subjects: Collection[int]) -> set[int]:
        """Those of the subjects who are restricted, under any of their identifiers."""
        if not self._any(Restriction):
            return set()
        people = self.people(subjects)
        topics = {Topic.RESTRICTION_OF.of(each): each for each in chain(*people.values())}
        latest = {topics[topic]: marked[-1].record for topic, marked in self.about(topics).items()}
        barred = {subject for subject, record in latest.items() if self.body(record, Restriction).active}
        return {subject for subject, person in people.items() if not barred.isdisjoint(person)}

    def pending_removals(self) -> list[Record]:
        """Removals without a completion. They are completed in order, so only the latest one is looked up."""
        last = self.records.last(type=control.Completion.kind)
        after = self.body(last, control.Completion).removal if last else 0
        return list(self.records.scan(after, type=Removal.kind))

    @cached_property
    def unpurged(self) -> set[bytes]:
        """The ids of records with a part that is removed on its own, and may still be in the database."""
        return {record for each in self.pending_removals() for record, _ in self.body(each, Removal).parts}


def _topics_of(keys: list[bytes]) -> list[bytes]:
    return [*map(b"".join, product(_OF_KEY, keys))]


def _erased(removals: list[Marked]) -> Erased | None:
    first = min((marked.record for marked in removals), default=None)
    return Erased(first.position, moment(first.time)) if first else None
