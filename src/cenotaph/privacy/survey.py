"""Everything in a log that must go with one person, and which of it has to stay for now."""

from collections.abc import Collection, Sequence
from itertools import takewhile
from typing import NamedTuple

from cenotaph.governance.journal import Journal
from cenotaph.governance.questions import folded
from cenotaph.log import names
from cenotaph.log.drafts import GOVERNANCE
from cenotaph.log.indexes import sealed_under
from cenotaph.log.state import Key
from cenotaph.log.view import View
from cenotaph.privacy.keeping import Keeper, Part, deciding_keys
from cenotaph.privacy.people import Person
from cenotaph.proofs.control import Facts, Intent, KeyAdded, Named, Replacement, is_control
from cenotaph.proofs.fold import Topic
from cenotaph.proofs.record import Record, split_parts


class Division(NamedTuple):
    keys: tuple[bytes, ...]
    frozen: tuple[bytes, ...]
    """The keys that stay, because something under them is kept."""
    parts: tuple[tuple[bytes, int], ...]
    lookups: tuple[bytes, ...]
    events: int
    kept: int
    streams: int


class Survey:
    """Taken before the tenant's lock, and brought up to date under it, so that appends wait only for what is new."""

    def __init__(self, person: Person, purposes: Collection[str] = (), only: Collection[bytes] = ()) -> None:
        """With `purposes`, or `only` some keys, the person themselves stays."""
        self.person, self.purposes, self._only = person, tuple(sorted(purposes)), only
        self.keys: list[Key] = []
        self._parts: list[Part] = []
        """Those under the keys that are still in the database. A replacement stands as its event would."""
        self._events: dict[int, tuple[int, str, int]] = {}
        """The stream, type and time of each."""
        self._telling: dict[int, Record] = {}
        """The names that spell out one of the person's identifiers."""
        self._resources: dict[int, int] = {}
        """Those that name a resource, and up to which position the intents on each are known."""
        self._repeats: list[tuple[Part, int]] = []
        """Other people's intents on those resources."""
        self._introduced: set[int] = set()
        """The resources whose names are sealed under the keys."""
        self._holding: list[tuple[Part, int]] = []
        """The intents that placed or released a hold on those. Each repeats the name, under the tenant's key."""
        self._surveyed = 0
        self._judged: set[int] = set()
        self._divided: tuple[object, Division] | None = None

    def update(self, view: View, last: int) -> None:
        called = {entry.position: name for name, entry in self.person.entries.items()}
        known = {key.id for key in self.keys}
        self.keys = [
            key
            for key in self.person.keys(view)
            if (not self.purposes or key.purpose in self.purposes) and (not self._only or key.id in self._only)
        ]
        view.confirm_owners([(called[key.subject], key) for key in self.keys if key.subject in called])
        own = {key.id for key in self.keys}
        if any(key.record.position <= self._surveyed and key.id not in known for key in self.keys):
            self._parts, self._surveyed = [], 0  # An older key has been attributed to them meanwhile.
        own_names = list(self.person.entries)
        spelt: dict[names.Kind, list[str]] = {
            "stream": own_names,
            "id": own_names,
            "resource": [*map(folded, own_names)],
        }
        # These go even if someone else's erasure has taken their text, which leaves nothing to judge.
        same = [entry.position for kind, each in spelt.items() for entry in view.entries(kind, each).values()]
        self._telling |= {record.position: record for record in view.state.load(same)}
        for page in sealed_under(view.records, own, self._surveyed, last + 1):
            self._judge(view, _names_used(view, page))
            for record in page:
                self._add(view, record, own)
        self._surveyed = max(self._surveyed, last)
        self._holding = _hold_intents(view, self._introduced)
        for at, record in () if self.purposes else self._telling.items():
            if view.state.body(record, Named).of == "resource":
                self._follow(Journal(view, last), at, own)

    def _follow(self, journal: Journal, resource: int, own: set[bytes]) -> None:
        """An intent holds its resources' names, whoever it is about."""
        known = self._resources.get(resource, 0)
        entries = journal.backwards(Topic.INTENT_ON.of(resource), resource)
        for record, _ in takewhile(lambda entry: entry.record.position > known, entries):
            if own.isdisjoint(record.shape.keys()) and isinstance(journal.content(record), dict):
                self._repeats.append((Part.of(record, 0), resource))
        self._resources[resource] = max(known, journal.at)

    def _add(self, view: View, record: Record, own: set[bytes]) -> None:
        needs, standing = record.shape.parts, (record.stream, record.type, record.time)
        position = record.position
        if not is_control(record.stream):
            self._events[position] = standing
        elif record.type == Replacement.kind and (at := view.state.body(record, Replacement).target) in self._events:
            position, standing = at, self._events[at]
        elif record.type == Named.kind and view.state.body(record, Named).of == "resource":
            self._introduced.add(position)
        for number in _present(record.parts, len(needs)):
            if not own.isdisjoint(needs[number]):
                self._parts.append(Part(record.id, number, position, *standing, deciding_keys(record.layout, number)))

    def _judge(self, view: View, positions: set[int]) -> None:
        labels = view.labels(positions - self._judged)
        self._judged |= positions
        telling = [
            at
            for at, label in labels.items()
            if isinstance(label, str) and any(names.contains(label, name) for name in self.person.entries)
        ]
        self._telling |= {record.position: record for record in view.state.load(telling)}

    def divide(self, view: View, keeper: Keeper) -> Division:
        """Worked out again only if there is more of the person, or a signed record such as a hold has come."""
        basis = view.generation, [key.id for key in self.keys], len(self._parts), len(self._repeats), len(self._telling)
        if not self._divided or self._divided[0] != basis:
            self._divided = basis, self._divide(view, keeper)
        return self._divided[1]

    def _divide(self, view: View, keeper: Keeper) -> Division:
        own = {key.id for key in self.keys}
        governing = {key.id for key in self.keys if key.purpose == GOVERNANCE}
        kept = {part for part in self._parts if part.type != Named.kind and keeper.keeps(part)} if keeper else set()
        repeated = {(part, resource) for part, resource in self._repeats if keeper and keeper.keeps(part)}
        held = keeper.resources.intersection(self._resources) | {resource for _, resource in repeated}
        kept |= {part for part, _ in repeated}
        kept |= {Part.of(self._telling[resource], 0) for resource in held}
        # The reasons given about a person go last.
        frozen = {key for part in kept for key in part.keys} & own | (governing if kept else set())
        if held:  # Any of their keys may be the one by which a later survey finds the name again.
            frozen = own
        staying = {part.stream for part in kept} | held

        def stays(part: Part) -> bool:
            named = part.type == KeyAdded.kind or (part.type == Named.kind and part.position in staying)
            return part in kept or (
                frozen >= own.intersection(part.keys) and (named or not governing.isdisjoint(part.keys))
            )

        going = [part for part in self._parts if not (frozen and stays(part))]
        parts = {(part.record, part.number) for part in going if frozen >= own.intersection(part.keys)}
        telling = [] if self.purposes else [record for at, record in self._telling.items() if at not in staying]
        elsewhere = (record for record in telling if own.isdisjoint(record.shape.keys()))
        parts |= {(record.id, 0) for record in elsewhere if not (frozen and view.state.removal_of(record, 0))}
        repeats = [part for part, _ in self._repeats if part not in kept]
        repeats += [part for part, resource in self._holding if resource not in staying]
        parts |= {
            (p.record, 0)
            for p in repeats
            if not (frozen and view.state.removal_of(view.state.load([p.position])[0], 0))
        }
        lookups = {record.id for record in telling if not (frozen and view.state.unlisted(record.id))}
        if not (self.purposes or frozen):
            lookups |= {entry.id for entry in self.person.entries.values()}
        events = {part.position: part.stream for part in going if not is_control(part.stream)}
        return Division(
            tuple(sorted(own - frozen)),
            tuple(sorted(frozen)),
            tuple(sorted(parts)),
            tuple(sorted(lookups)),
            len(events),
            len({part.position for part in kept if not is_control(part.stream)}),
            len(set(events.values())),
        )


def _present(parts: bytes, count: int) -> Sequence[int]:
    """The parts that are not purged. Damage is no reason to leave one."""
    if count == 1:
        return (0,) if any(parts) else ()
    try:
        return [number for number, part in enumerate(split_parts(parts, count)) if part]
    except ValueError:
        return range(count)


def _hold_intents(view: View, resources: set[int]) -> list[tuple[Part, int]]:
    topics = {Topic.HOLD_ON.of(resource): resource for resource in resources}
    marks = view.state.about(topics).items()
    causes = {cause: topics[topic] for topic, found in marks for each in found if (cause := each.record.causation)}
    intents = view.records.with_ids(causes).values()
    return [(Part.of(record, 0), causes[record.id]) for record in intents if any(record.parts)]


def _names_used(view: View, page: list[Record]) -> set[int]:
    """The positions of the `$name` records that these records are, or use."""
    events = [record for record in page if not is_control(record.stream)]
    ids = {raw for record in events for raw in (record.id, record.correlation, record.causation) if raw}
    behind = view.records.with_ids([found for raw in ids if (found := names.record_behind(raw))])
    used = {record.stream for record in events}
    for record in (*page, *behind.values()):
        if record.type == Named.kind:
            used.add(record.position)
        elif record.type == Intent.kind:
            used.update(view.state.body(record, Intent).resources)
        elif record.type == Facts.kind:
            facts = view.state.body(record, Facts)
            used.update((facts.resource, *facts.depends_on))
    return used
