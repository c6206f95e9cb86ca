"""Forks, resumes, and settling what is in doubt. A fork copies nothing: its first event cites its parent."""

import secrets
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from cenotaph.agents import vocabulary as v
from cenotaph.agents.backend import Backend
from cenotaph.agents.entries import Entry
from cenotaph.agents.histories import Activity, History, Reference, borrowed, find_event, history
from cenotaph.agents.journal import plain
from cenotaph.errors import ConflictError, InputError, NotFoundError, StaleStreamError
from cenotaph.log.events import DEFAULT_PURPOSE, NewEvent
from cenotaph.log.names import MAX_NAME


@dataclass(frozen=True, slots=True)
class Plan:
    """What a resume would do with the steps that a run has recorded."""

    step: Activity
    kept: list[Activity]
    again: list[Activity]
    effects: list[Activity]
    """The tool calls of the steps that run again, and what came after them."""
    shared: list[Entry]


def require_run(past: History) -> Entry:
    """The first event of the run that the history began with."""
    if not past.entries[0].is_a(v.RunStarted):
        raise InputError("that stream is not a run: it does not begin with agent.RunStarted")
    return past.entries[0]


def reusable(past: History, ref: str) -> dict[str, Activity]:
    """The finished steps that do not depend on this one."""
    cut, kept = past.index[past.activities[ref].start.position], dict[str, Activity]()
    around, outer = set(), past.activities.get(ref)
    while outer:
        around.add(outer.start.ref)
        outer = past.activities.get(outer.start.within or "")
    for own, each in past.activities.items():
        start, needs = each.start, each.start.known("needs")
        if each.status != "done" or own in around:
            continue
        beside = start.within is None or (start.within in around and start.within != ref)
        independent = beside and needs is not None and kept.keys() >= set(needs)
        if past.index[start.position] < cut or start.within in kept or independent:
            kept[own] = each
    return {own: each for own, each in kept.items() if each.kind == "step"}


def _plan(past: History, from_step: str | int) -> Plan:
    require_run(past).require()
    named = [each for each in past.steps if each.name == from_step]
    named = named or [each for each in past.steps if str(each.start.position) == str(from_step)]
    if not named:
        for each in past.steps:
            each.start.require()
        raise NotFoundError("the run has no step with that name or position")
    if len(named) > 1:
        positions = ", ".join(str(each.start.position) for each in named[:10])
        raise InputError(f"the run has {len(named)} steps with that name: give one's position, such as {positions}")
    [step] = named
    kept, cut = reusable(past, step.start.ref or ""), past.index[step.start.position]
    later = (each for own, one in kept.items() if past.index[one.last.position] > cut for each in past.inside(own))
    shared = {each.position: each.require() for each in (*past.entries[:cut], *later)}
    again = [each for each in past.steps if each.start.ref not in kept]
    effects = [each for each in past.activities.values() if each.kind == "tool" and each.last.position not in shared]
    return Plan(step, list(kept.values()), again, effects, list(shared.values()))


def plan(backend: Backend, run: Reference, *, from_step: str | int) -> Plan:
    """What `resume` would keep and run again. Nothing is written.

    Raises:
        UnreadableError: Something that it would keep is erased, restricted or lost.
    """
    return _plan(history(backend, run), from_step)


def resume(
    backend: Backend, run: Reference, *, from_step: str | int, name: str | None = None, actor: str | None = None
) -> str:
    """Fork a run so that a step and its dependants run again, and return the name to open with `Run`."""
    with borrowed(backend, run) as past:
        step = _plan(past, from_step).step.start
        return _fork(backend, past, past.index[step.position] - 1, name, actor, step.ref)


def fork(backend: Backend, run: Reference, *, at: Reference, name: str | None = None, actor: str | None = None) -> str:
    """Start a run that shares another up to and including an event, and return the name to open with `Run`.

    Raises:
        UnreadableError: Something that it would share is erased, restricted or lost.
    """
    with borrowed(backend, run) as past:
        position = find_event(backend, at).position
        require_run(past)
        if position not in past.index:
            raise NotFoundError("that event is not in the run")
        for entry in past.entries[: past.index[position] + 1]:
            entry.require()
        return _fork(backend, past, past.index[position], name, actor, None)


def _beside(entry: Entry, model: v.RunEvent, cause: Entry, actor: str | None) -> NewEvent:
    """An event about the same people, for the same purpose and in the same family as another."""
    return NewEvent.of(
        model,
        subject=sorted(entry.require().people) or None,
        purpose=purpose_of(entry),
        correlation_id=correlation_of(entry),
        causation_id=cause.event.id,
        actor=actor,
    )


def purpose_of(entry: Entry) -> str:
    return (*entry.event.purposes, entry.known("purpose") or DEFAULT_PURPOSE)[0]


def correlation_of(entry: Entry) -> UUID | str:
    return found if isinstance(found := entry.event.correlation_id, UUID | str) else entry.event.id


def _fork(backend: Backend, past: History, last: int, name: str | None, actor: str | None, step: Any) -> str:
    root = past.entries[0]
    if name is None:
        name = f"{past.name.partition('~')[0].lstrip('#')[: MAX_NAME - 7]}~{secrets.token_hex(3)}"
    started = v.RunStarted(program=root["program"], parent=past.own[0].event.id, from_step=step)
    try:
        backend.append(name, [_beside(root, started, past.entries[last], actor)], expected_version=0)
    except StaleStreamError:
        raise InputError("a stream has that name already") from None
    return name


def settle(backend: Backend, call: Reference, *, happened: bool, result: Any = None, actor: str | None = None) -> None:
    """Record what became of a tool call that is in doubt. If it did not happen, the run will make it again.

    `call` is the position that `InDoubtError` gave.
    """
    entry = Entry(find_event(backend, call))
    past = history(backend, entry.position)
    activity = past.activities.get(entry.ref or "")
    if activity is None or activity.kind != "tool":
        raise InputError("that event is not part of a tool call")
    if activity.status != "started":
        raise ConflictError(f"the call is not in doubt: it is {activity.status}")
    if not happened and result is not None:
        raise InputError("a call that did not happen has no result")
    links: dict[str, Any] = {"ref": entry.ref, "within": entry.within}
    ended = v.ToolReturned(status="done", result=plain(result), intent=activity.intent, **links)
    event = _beside(activity.last, ended if happened else v.ToolVoided(**links), activity.last, actor)
    backend.append(past.name, [event], expected_version=len(past.own))
