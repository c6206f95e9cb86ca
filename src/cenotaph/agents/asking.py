"""The journal's side of what an agent says and asks."""

from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple
from uuid import UUID

from cenotaph.agents import contexts
from cenotaph.agents import vocabulary as v
from cenotaph.agents.contexts import Context, Window
from cenotaph.agents.entries import Entry
from cenotaph.agents.journal import Scope, alike, new_ref


class Question(NamedTuple):
    """A model call that is recorded, and has yet to be made."""

    ref: UUID
    context: Context
    seen: int


def say(scope: Scope, message: v.Message, people: set[str] | None) -> int:
    def same(entry: Entry) -> bool:
        return alike([entry["role"], entry["message"]], [message.role, message.message])

    journal = scope.journal
    if found := journal.replay(scope, message, same):
        return found.position
    if call := journal.unreplayed.bearing_on(scope.ref, "model", message.agent):
        raise journal.changed(call, "was made without a message that the program now adds")
    return journal.record(scope, message, people=people)


def _answered(scope: Scope, agent: str | None, setup: dict[str, Any], memories: Sequence[int]) -> Entry | None:
    journal = scope.journal

    def same(entry: Entry) -> bool:
        if entry.is_a(v.SummarySkipped):
            return "prompt" in setup
        held = contexts.setup_of(journal.history, entry).require()["setup"]
        return alike([held, (entry["context"] or {}).get("memories")], [setup, memories])

    found = journal.replay(scope, v.ModelCalled(ref=new_ref(), agent=agent), same)
    message = journal.unreplayed.bearing_on(scope.ref, "message", agent)
    if message and (found is None or message < found.position):
        raise journal.changed(message, "is one that the program no longer adds")
    return journal.replayed(scope, journal.history.activities[found.ref].last) if found and found.ref else found


def _put(scope: Scope, agent: str | None, context: Context) -> Question:
    journal = scope.journal
    journal.show(each for each in context.sources if not each.gap)
    key = (agent, "prompt" in context.setup, frozenset(journal.people))
    setup, position = journal.setups.get(key, (None, None))
    held: dict[str, Any] = {"setup_at": position} if alike(setup, context.setup) else {"setup": context.setup}
    called = v.ModelCalled(ref=new_ref(), agent=agent, context=context.citation, seen=journal.history.horizon, **held)
    position = journal.record(scope, called)
    if called.setup:
        journal.setups[key] = context.setup, position
    return Question(called.ref, context, called.seen)


def ask(
    scope: Scope, agent: str | None, window: Window, memories: Sequence[int], setup: dict[str, Any]
) -> Entry | Question:
    """The recorded answer, or else the question to put to the model."""
    if found := _answered(scope, agent, setup, memories):
        return found
    view = scope.journal.view(agent)
    recalled = [scope.journal.entry(position).require() for position in memories]
    return _put(scope, agent, contexts.build(view, window, recalled, setup))


def summarize(scope: Scope, agent: str | None, keep: int, setup: dict[str, Any]) -> Entry | Question | None:
    """As `ask`. None: there is nothing before the turns to keep that a summary does not stand for already."""
    journal = scope.journal
    if found := _answered(scope, agent, setup, []):
        return found
    view = journal.view(agent)
    talk = view.backwards(view.history.talk, -1, view.now)
    for _ in islice((place for place, entry in talk if entry.role == "user"), keep):
        pass
    older, summary = next(talk, None), contexts.summary_in_force(view, view.now)
    if older is None or (summary and view.history.place(summary["through"]) >= older[0]):
        journal.record(scope, v.SummarySkipped(agent=agent))
        return None
    cited = v.Citation(last=older[1].position, summary=summary.position if summary else None)
    return _put(scope, agent, contexts.render(view, cited, (), setup))
