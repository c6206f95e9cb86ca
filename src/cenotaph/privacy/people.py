"""A person: one identifier, or several that were linked."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from cenotaph.errors import NotFoundError
from cenotaph.governance.intents import Request
from cenotaph.log import names
from cenotaph.log.state import Key
from cenotaph.log.view import Entry, View


class Person(NamedTuple):
    entries: dict[str, Entry]
    """By identifier."""

    @property
    def numbers(self) -> tuple[int, ...]:
        return tuple(sorted(entry.position for entry in self.entries.values()))

    def keys(self, view: View) -> list[Key]:
        return view.state.keys_about(self.numbers)


def find(view: View, identifier: str) -> Person | None:
    entry = view.entry("subject", identifier)
    if entry is None or view.state.unlisted(entry.id):
        return None
    others = [view.name_of(number) for number in view.state.linked(entry.position) - {entry.position}]
    return Person(view.entries("subject", [identifier, *(name for name in others if isinstance(name, str))]))


def require(view: View, identifier: str) -> Person:
    person = find(view, names.subject(identifier))
    if person is None:
        raise NotFoundError("there is no such subject: check the spelling and the tenant")
    return person


def asking(
    action: str,
    actor: str | None,
    subjects: Sequence[str] = (),
    reason: str | None = None,
    /,
    **arguments: Any,
) -> Request:
    return Request.own(action, arguments, actor, subjects, reason)
