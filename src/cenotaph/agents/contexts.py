"""The context builder: a pure function of a history. It chooses a citation, and a citation gives the messages."""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, TypeVar, cast

from cenotaph.agents import forms
from cenotaph.agents import vocabulary as v
from cenotaph.agents.backend import Backend
from cenotaph.agents.conversation import Group, View, spoken
from cenotaph.agents.entries import Entry, shown
from cenotaph.agents.forms import Chat
from cenotaph.agents.histories import History, Reference, borrowed, find_event
from cenotaph.errors import InputError

T = TypeVar("T")

_COUNTED = ("content", "tool_calls")
_NO_ROOM = "the budget has no room for the system's messages, the user's last message and the latest exchange"


@dataclass(frozen=True, slots=True, kw_only=True)
class Window:
    """How much of a conversation a context takes. By default, all that no summary stands for."""

    turns: int | None = None
    """The latest turns. Each begins with a user's message."""
    budget: int | None = None
    """The most that `count` may give over all messages. Older turns go first."""
    count: Callable[[str], int] = len
    """Characters by default. For tokens, give your model's counter."""
    results: int | None = None
    """How many of the latest tool results are given whole."""
    summaries: bool = True

    def __post_init__(self) -> None:
        for name, least in (("turns", 1), ("budget", 1), ("results", 0)):
            if (value := getattr(self, name)) is not None and (type(value) is not int or value < least):
                raise InputError(f"a window's {name} must be a whole number, at least {least}")

    def cost(self, messages: Sequence[Chat]) -> int:
        return sum(self.count(shown(part)) for each in messages for key in _COUNTED if (part := each.get(key)))


WHOLE = Window()


def _copy(value: T) -> T:
    """A deep copy, at a fraction of the cost of `deepcopy`."""
    return cast(T, pickle.loads(pickle.dumps(value)))


@dataclass(frozen=True, slots=True, repr=False)
class Context:
    citation: v.Citation
    sources: list[Entry]
    """The events that it is made of."""
    _messages: list[Chat]
    _failures: set[int]
    setup: dict[str, Any] = field(default_factory=dict)

    @property
    def withheld(self) -> list[Entry]:
        """The sources that cannot be read. Each is a message that says `[erased]`, `[restricted]` or `[lost]`."""
        return [each for each in self.sources if each.gap]

    @property
    def intact(self) -> bool:
        """Whether every source reads as it was recorded."""
        return all(each.event.readable and not each.event.revised for each in self.sources)

    def openai(self) -> list[Chat]:
        messages = _copy(self._messages)
        for each in messages:
            each.pop(forms.THINKING, None)
        return messages

    def anthropic(self) -> Chat:
        """`system`, if there is any, and `messages`."""
        return forms.anthropic(_copy(self._messages), self._failures)

    def request(self, form: str | None = None) -> dict[str, Any]:
        """The keyword arguments of a model's client. Those of a recorded call include its options."""
        body = self.anthropic() if (form or self.setup.get("form")) == "anthropic" else {"messages": self.openai()}
        return {**_copy(self.setup.get("options", {})), **body}

    def to_dict(self, form: str | None = None) -> dict[str, Any]:
        return {
            "request": self.request(form),
            "sources": [each.position for each in self.sources],
            "withheld": [{"position": each.position, "why": shown(each.gap).strip("[]")} for each in self.withheld],
            "intact": self.intact,
        }


def render(view: View, cited: v.Citation, memories: Sequence[Entry], setup: dict[str, Any]) -> Context:
    """The messages that a citation stands for. A live call and its rebuilt request both come from here."""
    entries, place = view.history.entries, view.history.place
    last = -1 if cited.last is None else place(cited.last)
    summary = None if cited.summary is None else entries[place(cited.summary)]
    after = _covered(view.history, summary) if cited.first is None else place(cited.first) - 1
    groups = list(view.groups(after, last, cited.results))
    if cited.opening is not None:
        groups += view.groups(place(cited.opening) - 1, place(cited.opening), None)
    start = min((group.place for group in groups), default=last + 1)
    groups += (Group(at, [entry], [spoken(entry)]) for at, entry in view.backwards(view.history.system, -1, last))
    groups.sort(key=lambda group: group.place)
    notes = [_note("Summary of the conversation so far:", [summary], "text")] if summary else []
    notes += [_note("What you remember:", memories, "content")] if memories else []
    messages = [{"role": "system", "content": setup["instructions"]}] if setup.get("instructions") else []
    sources, failures = [], set()
    for group in chain((g for g in groups if g.place < start), notes, (g for g in groups if g.place >= start)):
        failures |= {len(messages) + each for each in group.failures}
        messages += group.messages
        sources += group.entries
    messages += [{"role": "user", "content": setup["prompt"]}] if setup.get("prompt") else []
    return Context(cited, sources, messages, failures, setup)


def _note(heading: str, entries: Sequence[Entry], name: str) -> Group:
    lines = [f"{each.known('key')}: " * bool(each.known("key")) + shown(each[name]) for each in entries]
    return Group(0, list(entries), [{"role": "system", "content": "\n".join((heading, *lines))}])


def _covered(history: History, summary: Entry | None) -> int:
    return history.place(through) if summary and (through := summary.known("through")) else -1


def summary_in_force(view: View, last: int) -> Entry | None:
    """The latest summary of this view that still says what its sources do."""
    history = view.history
    changed = next((place for place in history.damaged if history.entries[place].role), len(history.entries))
    for place in reversed(history.summaries):
        summary = history.entries[place]
        if place > view.now or summary.gap or not summary["through"] or summary["agent"] != view.agent:
            continue
        through = _covered(history, summary)
        outdated = changed <= through and (summary["seen"] or 0) < history.horizon
        undone = any(
            w.position > summary.position and (w.known("first") or 0) <= summary["through"] for w in view.withdrawn
        )
        if through <= last and not (outdated or undone):
            return summary
    return None


def build(view: View, window: Window, memories: Sequence[Entry] = (), setup: dict[str, Any] | None = None) -> Context:
    """Raises: InputError: The budget has no room for the system's messages, the user's and the latest one."""
    entries, setup = view.history.entries, setup or {}
    summary = summary_in_force(view, view.now) if window.summaries else None
    cited = v.Citation(
        last=entries[view.now].position if view.now >= 0 else None,
        results=window.results,
        summary=summary.position if summary else None,
        memories=[each.position for each in memories],
    )
    after = _covered(view.history, summary)
    if window.turns:
        for place, entry in islice(view.openings(after), window.turns - 1, window.turns):
            after, cited = place - 1, cited.model_copy(update={"first": entry.position})
    if window.budget:
        fixed = render(view, cited.model_copy(update={"last": None}), memories, setup).openai()
        system = view.backwards(view.history.system, -1, view.now)
        room = window.budget - window.cost([*fixed, *(spoken(entry) for _, entry in system)])
        cited = cited.model_copy(update=_cut(view, window, after, room))
    return render(view, cited, memories, setup)


def _cut(view: View, window: Window, after: int, room: int) -> dict[str, int | None]:
    """The `first` message that fits, unless all do. If that does not begin a turn, also the turn's `opening`."""
    groups = view.groups(after, view.now, window.results)
    taken: list[tuple[Group, int]] = []
    turn, spent = None, 0
    for group in groups:
        spent += window.cost(group.messages)
        if spent > room:
            if turn:
                return {"first": turn.entries[0].position}
            opening = next((each for each in chain([group], groups) if each.messages[0]["role"] == "user"), None)
            room -= window.cost(opening.messages) if opening else 0
            if fitting := [each for each, total in taken if total <= room]:
                return {
                    "first": fitting[-1].entries[0].position,
                    "opening": opening.entries[0].position if opening else None,
                }
            raise InputError(_NO_ROOM)
        taken.append((group, spent))
        if group.messages[0]["role"] == "user":
            turn = group
    if room < 0:
        raise InputError(_NO_ROOM)
    return {}


def context(
    backend: Backend, run: Reference, *, at: int | None = None, agent: str | None = None, window: Window = WHOLE
) -> Context:
    """What a model would be given for a run, or an imported conversation, as of a position in the log."""
    with borrowed(backend, run) as past:
        return project(past, at, agent, window)


def project(past: History, at: int | None, agent: str | None, window: Window) -> Context:
    return build(View(past, agent, len(past.entries) - 1 if at is None else past.place(at)), window)


def setup_of(past: History, call: Entry) -> Entry:
    """The model call that holds this one's setup."""
    while (position := call.known("setup_at")) and position not in past.index and past.parent:
        past = past.parent
    return past.entries[past.index[position]] if position in past.index else call


def request(backend: Backend, call: Reference) -> Context:
    """The exact request of a recorded model call, rebuilt from what it cites. See `intact`.

    Raises:
        UnreadableError: The call itself cannot be read.
    """
    entry = Entry(find_event(backend, call))
    if not (entry.is_a(v.ModelCalled) and entry.require()["context"]):
        raise InputError("the event is not a model call that cites its context")
    cited = v.Citation(**entry["context"])
    with borrowed(backend, entry.position) as past:
        setup = setup_of(past, entry).require()
        memories = [Entry(backend.event(position)) for position in cited.memories]
        built = render(View(past, entry["agent"], past.index[entry.position]), cited, memories, setup["setup"])
    built.sources.append(setup)
    return built
