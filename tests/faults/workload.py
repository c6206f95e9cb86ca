"""Numbered steps that an application would repeat after a failure, and what the log must hold after each."""

import io
import json
from unittest import mock

import pytest

from cenotaph import Erased, NewEvent, SubjectErasedError
from cenotaph.importers import import_file, run

KINDS = ("append", "append one", "import", "forget")


def kind(step):
    return KINDS[step % len(KINDS)]


def person(step):
    return f"person-{step // len(KINDS)}"


def events_of(step):
    """Each event's subject and data. Half are about someone who is never forgotten."""
    count = {"append": 4, "append one": 1, "import": 12, "forget": 0}[kind(step)]
    return [("keeper" if n % 2 else person(step), {"step": step, "n": n}) for n in range(count)]


def take(store, step, *, ids=True):
    events = events_of(step)
    if kind(step) == "forget":
        assert store.forget(person(step), reason="asked").status in ("completed", "already_erased")
    elif kind(step) == "import":
        lines = "\n".join(json.dumps({"type": "Step", "subject": who, "data": data}) for who, data in events)
        with mock.patch.object(run, "_CHUNK_EVENTS", 4):
            import_file(store, io.BytesIO(lines.encode()), stream="work", subject_field="subject")
    else:
        new = [NewEvent("Step", data, subject=who, id=f"{step}-{data['n']}" if ids else None) for who, data in events]
        store.append("work", new)


def check(store, done):
    """The steps before `done` were acknowledged. That one may have been begun."""
    found = [None if isinstance(event.data, Erased) else event.data for event in store.read("work")]

    def after(steps):
        gone = {person(step) for step in range(steps) if kind(step) == "forget"}
        return [None if who in gone else data for step in range(steps) for who, data in events_of(step)]

    before, whole = after(done), after(done + 1)
    # An import commits a part at a time.
    assert found in (before, whole) or (kind(done) == "import" and found == whole[: max(len(found), len(before))])
    if done >= len(KINDS):
        with pytest.raises(SubjectErasedError):
            store.append("late", [NewEvent("Late", 1, subject=person(done - len(KINDS)))])


def finish(store, done):
    """Repeat the step that failed, and end the round. Nothing may be left open, and nobody erased twice."""
    for step in range(done, end := (done // len(KINDS) + 1) * len(KINDS)):
        take(store, step)
    check(store, end)
    assert [erasure.status for erasure in store.erasures()] == ["completed"] * (end // len(KINDS))
    assert store.verify(deep=True).complete
    assert not store.reconcile().restored
    return end
