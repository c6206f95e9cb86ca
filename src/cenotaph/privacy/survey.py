"""Everything in a log that must go with one subject."""

from cenotaph.log import names
from cenotaph.log.selection import sealed_under
from cenotaph.log.state import Key
from cenotaph.log.view import Entry, View
from cenotaph.proofs.control import Intent, Named, is_control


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
        """Such names, where they are sealed under other people's keys."""
        self.others: set[int] = set()
        """The subjects of the parts that need this subject's keys as well as their own."""
        self._surveyed = 0
        self._judged: set[int] = set()

    def update(self, view: View, last: int) -> None:
        self.keys = view.state.keys_of([self.entry.position])[self.entry.position]
        view.confirm_owners([(self.subject, key) for key in self.keys])
        own = {key.id for key in self.keys}
        kinds: tuple[names.Kind, ...] = ("stream", "id", "resource")
        same = [entry for kind in kinds if (entry := view.entry(kind, self.subject))]
        # These go even if someone else's erasure has taken their text, which leaves nothing to judge.
        self.lookups.update(entry.id for entry in same)
        self._judge(view, {entry.position for entry in same}, own)
        for page in sealed_under(view.records, own, self._surveyed, last + 1):
            events = [record for record in page if not is_control(record.stream)]
            streams = {record.stream for record in events}
            ids = {raw for r in events for raw in (r.id, r.correlation, r.causation) if raw}
            behind = view.records.with_ids([found for raw in ids if (found := names.record_behind(raw))])
            named = {record.position for record in (*page, *behind.values()) if record.type == Named.kind}
            intents = [record for record in page if record.type == Intent.kind]
            named.update(resource for record in intents for resource in view.state.body(record, Intent).resources)
            self._judge(view, streams | named, own)
            parts = {keys for record in (*events, *intents) for keys in record.shape.parts if not own.isdisjoint(keys)}
            shared = view.state.keys({key for keys in parts for key in keys} - own)
            self.others.update(key.subject for key in shared.values())
            self.events += len(events)
            self.streams |= streams
        self._surveyed = max(self._surveyed, last)

    def _judge(self, view: View, positions: set[int], own: set[bytes]) -> None:
        labels = view.labels(positions - self._judged)
        self._judged |= positions
        telling = [at for at, label in labels.items() if isinstance(label, str) and names.contains(label, self.subject)]
        for record in view.state.load(telling):
            self.lookups.add(record.id)
            if own.isdisjoint(record.shape.keys()):
                self.parts.add((record.id, 0))
