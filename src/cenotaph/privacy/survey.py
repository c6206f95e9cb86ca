"""Everything in a log that must go with one subject."""

from itertools import takewhile

from cenotaph.governance.journal import Journal
from cenotaph.governance.questions import folded
from cenotaph.log import names
from cenotaph.log.selection import sealed_under
from cenotaph.log.state import Key
from cenotaph.log.view import Entry, View
from cenotaph.proofs.control import Facts, Intent, Named, is_control
from cenotaph.proofs.fold import Topic
from cenotaph.proofs.record import Record


class Survey:
    """Taken before the tenant's lock, and brought up to date under it, so that appends wait only for what is new."""

    def __init__(self, subject: str, entry: Entry) -> None:
        self.subject, self.entry = subject, entry
        self.keys: list[Key] = []
        self.events = 0
        self.streams: set[int] = set()
        self.lookups = {entry.id}
        """The subject's own directory entry, and those of names that spell out their identifier."""
        self.parts: set[tuple[bytes, int]] = set()
        """Such names, where they are sealed under other people's keys, and the intents that repeat them."""
        self.others: set[int] = set()
        """The other subjects who would lose a part, and the resources that would lose their names."""
        self._resources: dict[int, int] = {}
        """Those resources, and up to which position the intents on each are known."""
        self._surveyed = 0
        self._judged: set[int] = set()

    def update(self, view: View, last: int) -> None:
        self.keys = view.state.keys_of([self.entry.position])[self.entry.position]
        view.confirm_owners([(self.subject, key) for key in self.keys])
        own = {key.id for key in self.keys}
        spellings: dict[names.Kind, str] = {
            "stream": self.subject,
            "id": self.subject,
            "resource": folded(self.subject),
        }
        same = [entry for kind, name in spellings.items() if (entry := view.entry(kind, name))]
        # These go even if someone else's erasure has taken their text, which leaves nothing to judge.
        for record in view.state.load([entry.position for entry in same]):
            self._unlist(view, record)
        self._judge(view, {entry.position for entry in same}, own)
        for page in sealed_under(view.records, own, self._surveyed, last + 1):
            events = [record for record in page if not is_control(record.stream)]
            streams = {record.stream for record in events}
            ids = {raw for r in events for raw in (r.id, r.correlation, r.causation) if raw}
            behind = view.records.with_ids([found for raw in ids if (found := names.record_behind(raw))])
            named = {record.position for record in (*page, *behind.values()) if record.type == Named.kind}
            intents = [record for record in page if record.type == Intent.kind]
            named.update(resource for record in intents for resource in view.state.body(record, Intent).resources)
            facts = [record for record in page if record.type == Facts.kind]
            named.update(view.state.body(record, Facts).resource for record in facts)
            self._judge(view, streams | named, own)
            parts = {keys for r in (*events, *intents, *facts) for keys in r.shape.parts if not own.isdisjoint(keys)}
            self._share(view, {key for keys in parts for key in keys} - own)
            self.events += len(events)
            self.streams |= streams
        self._surveyed = max(self._surveyed, last)
        for resource, known in self._resources.items():
            self._follow(Journal(view, last), resource, known, own)

    def _follow(self, journal: Journal, resource: int, known: int, own: set[bytes]) -> None:
        """An intent holds its resources' names, whoever it is about."""
        entries = journal.backwards(Topic.INTENT_ON.of(resource), resource)
        for record, _ in takewhile(lambda entry: entry.record.position > known, entries):
            if own.isdisjoint(record.shape.keys()) and isinstance(journal.content(record), dict):
                self.parts.add((record.id, 0))
                self._share(journal.view, set(record.shape.erasable_keys()))
        self._resources[resource] = max(known, journal.at)

    def _share(self, view: View, keys: set[bytes]) -> None:
        self.others.update(key.subject for key in view.state.keys(keys).values())

    def _unlist(self, view: View, record: Record) -> None:
        self.lookups.add(record.id)
        if view.state.body(record, Named).of == "resource":
            self.others.add(record.position)
            self._resources.setdefault(record.position, 0)

    def _judge(self, view: View, positions: set[int], own: set[bytes]) -> None:
        labels = view.labels(positions - self._judged)
        self._judged |= positions
        telling = [at for at, label in labels.items() if isinstance(label, str) and names.contains(label, self.subject)]
        for record in view.state.load(telling):
            self._unlist(view, record)
            if own.isdisjoint(record.shape.keys()):
                self.parts.add((record.id, 0))
