"""What an agent remembers, and which of it comes to mind."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice
from typing import Any, Self

from cenotaph.agents import vocabulary as v
from cenotaph.agents.entries import Entry, shown
from cenotaph.agents.journal import Journal, Scope, alike, plain
from cenotaph.errors import InputError
from cenotaph.log.events import Erased


@dataclass(frozen=True, slots=True, repr=False)
class Memory:
    position: int
    time: datetime
    kind: v.Kind
    key: str | None
    content: Any
    importance: float

    @classmethod
    def of(cls, entry: Entry) -> Self:
        content = plain(entry.require()["content"])
        return cls(entry.position, entry.time, entry["kind"], entry["key"], content, entry["importance"])

    def __repr__(self) -> str:
        return f"Memory(position={self.position}, kind={self.kind!r})"


def shared_words(query: str, texts: Sequence[str]) -> list[float]:
    """The share of the query's words that each text has."""
    wanted, *others = (set(re.findall(r"\w+", each.casefold())) for each in (query, *texts))
    return [len(wanted & words) / max(1, len(wanted)) for words in others]


@dataclass(frozen=True, slots=True, kw_only=True)
class Ranking:
    """A memory's score is the weighted sum of its recency, importance and relevance, each from 0 to 1."""

    relevance: Callable[[str, Sequence[str]], Sequence[float]] = shared_words
    """Scores all texts for a query in one call, so that it can use embeddings."""
    half_life: timedelta = timedelta(days=7)
    weights: tuple[float, float, float] = (1, 1, 2)

    def __post_init__(self) -> None:
        if self.half_life <= timedelta(0):
            raise InputError("a ranking's half_life must be positive")

    def __call__(self, query: str | None, memories: list[Entry]) -> list[Entry]:
        texts = [f"{each['key'] or ''} {shown(each['content'])}".lstrip() for each in memories]
        relevance = self.relevance(query, texts) if query and texts else [0.0] * len(texts)
        # Ages count from the newest, so that a ranking depends on the log and not on the clock.
        newest = max((each.time for each in memories), default=None)

        def score(scored: tuple[Entry, float]) -> tuple[float, int]:
            entry, relevant = scored
            recency = 0.5 ** (((newest or entry.time) - entry.time) / self.half_life)
            factors = (recency, entry["importance"] or 0, relevant)
            return sum(weight * each for weight, each in zip(self.weights, factors, strict=True)), entry.position

        return [entry for entry, _ in sorted(zip(memories, relevance, strict=True), key=score, reverse=True)]


def _candidates(journal: Journal, kinds: Sequence[str], people: set[str]) -> list[Entry]:
    """The run's own memories, and the lasting ones about these people that other runs keep for the same purpose.

    Raises:
        UnreadableError: One is restricted or lost, which is not the same as there being none.
    """
    history = journal.catch_up()
    found = {history.entries[place].position: history.entries[place] for place in history.memories}
    if set(kinds) - {"working"}:
        found |= {each.position: each for each in _lasting(journal, people)}
    latest: dict[object, Entry] = {}
    for position, entry in sorted(found.items()):
        if not isinstance(entry.gap, Erased) and entry.known("kind") in kinds:
            latest[position if entry.require()["key"] is None else (entry["kind"], entry["key"])] = entry
    return list(latest.values())


def _lasting(journal: Journal, people: set[str]) -> Iterator[Entry]:
    for person in sorted(people) if people else (None,):
        for event in journal.backend.read_all(type=v.Remembered, subject=person, raw=True):
            entry = Entry(event)
            # A fork remembers only what it shares. One name alone is this person's, or is linked to it.
            foreign = event.correlation_id != journal.correlation and entry.known("kind") != "working"
            theirs = people.issuperset(event.subjects) or (person and len(event.subjects) == 1)
            if foreign and theirs and {journal.purpose}.issuperset(event.purposes):
                yield entry


def _stands(journal: Journal, memory: Entry) -> bool:
    """Whether its sources still say what they did. They are looked at only if there has been a tombstone since."""
    if (memory["seen"] or 0) >= journal.history.horizon:
        return True
    sources = [journal.entry(position) for position in memory["sources"] or ()]
    return all(
        each.event.readable and not each.event.revised and (not each.is_a(v.Remembered) or _stands(journal, each))
        for each in sources
    )


def remember(scope: Scope, memory: v.Remembered, sources: Sequence[int] | None, people: set[str] | None) -> int:
    journal = scope.journal

    def same(entry: Entry) -> bool:
        return all(alike(entry[name], getattr(memory, name)) for name in ("content", "kind", "importance"))

    if found := journal.replay(scope, memory, same):
        return found.position
    view = journal.view(None)
    if sources is None:
        sources = [each.position for _, each in islice(view.openings(), 1) if not each.gap]
    journal.show(entries := [journal.entry(position) for position in sources])
    about = None if people is None else people.union(*(each.people for each in entries))
    cited = memory.model_copy(update={"sources": list(sources), "seen": journal.history.horizon})
    return journal.record(scope, cited, people=about)


def recall(
    scope: Scope, query: str | None, kinds: Sequence[str], limit: int, ranking: Ranking, people: set[str] | None
) -> list[Memory]:
    journal = scope.journal
    options = {"kinds": list(kinds), "limit": limit, "about": None if people is None else sorted(people)}
    if found := journal.replay(scope, v.Recalled(), lambda each: [each["query"], each["options"]] == [query, options]):
        journal.show(chosen := [journal.entry(position) for position in found["memories"]])
    else:
        journal.refresh(now=True)
        ranked = ranking(query, _candidates(journal, kinds, journal.subjects if people is None else people))
        journal.show(chosen := list(islice((each for each in ranked if _stands(journal, each)), limit)))
        journal.record(scope, v.Recalled(query=query, options=options, memories=[each.position for each in chosen]))
    return list(map(Memory.of, chosen))
