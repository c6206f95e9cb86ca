"""The erasures that a restored log has lost, worked out from what the ledger and the key store remember."""

from collections.abc import Collection, Iterable, Iterator

from msgspec.structs import replace

from cenotaph.log import names
from cenotaph.log.indexes import sealed_under
from cenotaph.log.state import Key, State
from cenotaph.proofs.control import KeyAdded, Readmission, Removal, is_control
from cenotaph.proofs.fold import Topic
from cenotaph.storage import tables
from cenotaph.storage.records import END, PAGE

CAUSE = "restore"


class Arrears:
    """Nothing is owed twice, however many tombstones list it."""

    def __init__(self, state: State) -> None:
        self._state, self._records = state, state.records
        self.removals: list[tuple[bytes | None, Removal]] = []
        """Each with the id of the tombstone that it repeats, if one is known."""
        self.markers: set[bytes] = set()
        self._owed: set[object] = set()
        self._listed: set[bytes] = set()

    def repeat(self, cause: bytes | None, removal: Removal) -> None:
        """Owe as much of a removal as this log has the records for, and has not already had removed."""
        state, owed = self._state, self._owed
        self._listed.update(removal.keys, removal.frozen)
        present = self._records.with_ids({*removal.lookups, *(record for record, _ in removal.parts)})
        parts = [
            (record, index)
            for record, index in removal.parts
            if record in present and (record, index) not in owed and not state.removal_of(present[record], index)
        ]
        topics = {record: Topic.LOOKUP_REMOVED.of(record) for record in removal.lookups if record in present}
        unlisted = state.about(topics.values())
        lookups = [record for record, topic in topics.items() if topic not in owed and not unlisted[topic]]
        subjects = [present[record].position for record in lookups if present[record].type == KeyAdded.kind]
        added = state.about([Topic.KEY_ADDED.of(key) for key in removal.keys])
        known = state.keys([key for key in removal.keys if added[Topic.KEY_ADDED.of(key)]])
        if removal.subjects or not removal.keys:
            # This history may have given the subject keys that the tombstone's history never had.
            known |= {key.id: key for key in state.keys_about(subjects)}
        keys = tuple(key.id for key in known.values() if key.erased is None and key.id not in owed)
        kept = state.about([Topic.KEY_ADDED.of(key) for key in removal.frozen])
        held = state.keys([key for key in removal.frozen if kept[Topic.KEY_ADDED.of(key)]]).values()
        frozen = [key for key in held if not (key.erased or key.frozen)]
        if keys or parts or lookups or frozen:
            owed.update(keys, parts, (topics[record] for record in lookups))
            pages = sealed_under(self._records, keys, 0, END)
            events = sum(not is_control(record.stream) for page in pages for record in page)
            events += sum(not is_control(present[record].stream) for record in {record for record, _ in parts})
            again = Removal(CAUSE, events, tuple(subjects), keys, tuple(parts), tuple(lookups))
            about = tuple(sorted({key.subject for key in frozen}))
            ids = tuple(key.id for key in frozen)
            self.removals.append((cause, replace(again, frozen=ids, about=about, purposes=removal.purposes)))

    def follow_key_store(self, destroyed: Collection[Key]) -> None:
        """Owe the keys that were destroyed under a tombstone that is nowhere to be found."""
        gone = {key.id for key in destroyed}
        for subject, own in sorted(self._state.keys_of({key.subject for key in destroyed}).items()):
            keys = tuple(key.id for key in own if key.id in gone)
            if all(key.id in gone or key.id in self._owed for key in own):
                tags = self._records.among(tables.names, "position", [subject], "tag")
                self.markers.update(names.marker(tag) for (tag,) in tags)
                self._take(subject)
            else:
                self.repeat(None, Removal(CAUSE, 0, keys=keys))

    def follow_markers(self, markers: Iterable[bytes]) -> None:
        """Owe the markers, and the people behind them whom this history knows under other keys."""
        state, wanted = self._state, set(markers)
        readmitted = {state.body(record, Readmission).subject for record in self._records.scan(type=Readmission.kind)}
        for subject, marker in self._marked(wanted - self.markers - set(self._records.markers())):
            if any(key.id in self._listed for key in state.keys_of([subject])[subject]):
                continue
            if subject in readmitted:
                # The marker is older than the readmission, which died before it could take it away.
                wanted.remove(marker)
            else:
                self._take(subject)
        self.markers |= wanted

    def _take(self, subject: int) -> None:
        [first] = self._state.load([subject])
        self.repeat(None, Removal(CAUSE, 0, lookups=(first.id,)))

    def _marked(self, markers: set[bytes]) -> Iterator[tuple[int, bytes]]:
        """The directory's subjects that have one of these markers."""
        after = 0
        while markers and (
            rows := self._records.between(tables.names, "position", after, END - 1, "position", "tag", limit=PAGE)
        ):
            for after, tag in rows:
                if (marker := names.marker(tag)) in markers:
                    yield after, marker
