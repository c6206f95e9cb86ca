"""What is put to a policy set, and what it answers."""

import unicodedata
from typing import Any, Literal, NamedTuple

import msgspec

from cenotaph.log import names

Verdict = Literal["allow", "deny", "escalate"]


class Actor(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str = ""
    kind: Literal["person", "agent", "unknown"] = "unknown"
    trust: int = 0
    roles: tuple[str, ...] = ()


class Resource(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str = ""
    kind: str = ""
    declared: bool = False
    facts: dict[str, Any] = {}
    dependants: int = 0
    held: bool = False
    contracted: bool = False
    own: bool = False
    changed_ago: int | None = None
    owner_changed_ago: int | None = None


class Situation(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    purpose: str = ""
    held: bool = False
    blast_radius: int = 0
    recent: int = 0
    unix_time: int = 0
    hour: int = 0
    weekday: int = 1


class Question(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """All that a policy can see. `policies/base.cedarschema` says what each part means."""

    action: str
    actor: Actor = Actor()
    resource: Resource = Resource()
    now: Situation = Situation()
    args: dict[str, Any] = {}
    signals: dict[str, Any] = {}


class Answer(NamedTuple):
    verdict: Verdict
    cause: str
    policies: tuple[str, ...] = ()
    """The ids of the deciding policies, or the name of the value that did not fit its declaration."""
    quorum: int = 0
    rivals: tuple[int, ...] = ()
    """The intents that an approver is asked to overrule."""


def folded(name: str) -> str:
    """The form in which names are equal if they differ only in case, Unicode form or the space around them."""
    if name.isascii():
        return name.strip().lower()
    return unicodedata.normalize("NFC", unicodedata.normalize("NFC", name.strip()).lower())


def resource_name(name: object) -> str:
    """Many systems take `DB` for `db`, so a guard on one has to hold for the other."""
    return folded(names.text(name, "resource's name"))
