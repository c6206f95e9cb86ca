"""A policy set's `schema.toml`: its actions, and the types of the values that policies may read."""

import json
import math
import re
from decimal import Decimal
from typing import Annotated, Any, Literal

import msgspec

from cenotaph.errors import InputError
from cenotaph.log import names

OWN = "cenotaph."
UNDECLARED = "undeclared"
LONGEST_APPROVAL_SECONDS = 30 * 86_400
APPROVE, ACTIVATE, FORGET = (OWN + name for name in ("approve", "activate", "forget"))
APPEND, DECLARE = f"{OWN}append", f"{OWN}declare"
"""Writes that are put to a set only if it names them. They cannot wait, and only a refusal is recorded as an intent."""

SERVICE = f"{OWN}service"
PERMISSIONS = ("append", "read", "propose", "approve", "privacy", "audit", "declare", "administer")
"""What a caller of the service may be allowed. Each is an action in the group `SERVICE`, and named after it."""

Shape = dict[str, Any]
"""Field names, each with a type such as `Long` or `Set<String>?`, or with a further shape."""

_TYPE = re.compile(r"(?:(String|Long|Bool|decimal)|Set<(String|Long|Bool|decimal)>)(\?)?")
_GROUPS = {"tool": (), "cenotaph": (), SERVICE: (), "read": ("tool",), "destructive": ("tool",)}
_OPERATIONS = (
    *("forget", "readmit", "redact", "correct", "find", "show", "export", "link", "restrict", "unrestrict"),
    *("hold", "release", "retention", "expire", "request", "answer", "recipient", "acknowledge"),
    *("activate", "register", "rotate", "issue", "delegate", "withdraw"),
)


class Action(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    groups: tuple[Literal["read", "destructive"], ...] | None = None
    args: Shape = {}

    def over(self, base: "Action") -> "Action":
        """Declaring an argument of `delete` must not quietly take it out of `destructive`."""
        return Action(base.groups if self.groups is None else self.groups, base.args | self.args)


class Declarations(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    extends: str | None = None
    contract_seconds: Annotated[int, msgspec.Meta(ge=1, le=86_400)] | None = None
    approval_seconds: Annotated[int, msgspec.Meta(ge=1, le=LONGEST_APPROVAL_SECONDS)] | None = None
    facts: Shape = {}
    signals: Shape = {}
    actions: dict[str, Action] = {}

    def over(self, base: "Declarations") -> "Declarations":
        return Declarations(
            None,
            self.contract_seconds or base.contract_seconds,
            self.approval_seconds or base.approval_seconds,
            base.facts | self.facts,
            base.signals | self.signals,
            base.actions | {name: own.over(base.actions.get(name, own)) for name, own in self.actions.items()},
        )

    def action(self, name: str) -> tuple[str, Action]:
        """The Cedar action that decides `name`, and its declaration."""
        found = _BUILT_IN.get(name) or self.actions.get(name)
        return (name, found) if found else (UNDECLARED, _BUILT_IN[UNDECLARED])

    def groups(self, name: str) -> tuple[str, ...]:
        """Every group that a Cedar action is in."""
        if name in _GROUPS or name in (APPEND, DECLARE):
            return _GROUPS.get(name, ())
        if name.startswith(SERVICE):
            return (SERVICE,)
        return ("cenotaph",) if name.startswith(OWN) else (*(self.action(name)[1].groups or ()), "tool")

    def cedar(self) -> str:
        """The declarations in Cedar's schema language, to follow the base schema."""
        for name, action in self.actions.items():
            if names.code(name, "action").startswith(OWN) or name in (UNDECLARED, *_GROUPS):
                raise InputError(f"the action {name} is Cenotaph's own, and cannot be declared")
            if len(action.groups or ()) > 1:
                raise InputError(f"the action {name} is a read or is destructive, and cannot be both")
        lines = [f"type Facts = {_record(self.facts, optional=True)};", f"type Signals = {_record(self.signals)};"]
        lines.append(f'action "{SERVICE}";')
        for name, action in (_BUILT_IN | self.actions).items():
            own, groups = name.startswith(OWN), self.groups(name)
            context = f"{{ now: Situation, args: {_record(action.args)}{'' if own else ', signals: Signals'} }}"
            lines.append(
                f"action {json.dumps(name)}{f' in {json.dumps(groups)}' if groups else ''} "
                f"appliesTo {{ principal: Actor, resource: Resource, context: {context} }};"
            )
        return "\n".join(lines) + "\n"


_BUILT_IN = {
    UNDECLARED: Action(),
    APPEND: Action(args={"type": "String", "stream": "String"}),
    DECLARE: Action(),
    APPROVE: Action(args={"action": "String"}),
    **{f"{OWN}{name}": Action() for name in _OPERATIONS},
    **{f"{SERVICE}.{name}": Action() for name in PERMISSIONS},
}


def _record(shape: Shape, *, optional: bool = False) -> str:
    fields = []
    for name, kind in shape.items():
        label = json.dumps(name, ensure_ascii=False)  # Cedar has no \uXXXX escape.
        if isinstance(kind, dict):
            fields.append(f"{label}{'?' * optional}: {_record(kind, optional=optional)}")
        elif isinstance(kind, str) and _TYPE.fullmatch(kind):
            fields.append(f"{label}{'?' * (optional or kind.endswith('?'))}: {kind.rstrip('?')}")
        else:
            raise InputError(
                f"the type of {name} must be String, Long, Bool, decimal or a Set<> of one, with ? if optional, "
                f"and is {kind!r}"
            )
    return f"{{ {', '.join(fields)} }}"


def conform(values: Any, shape: Shape, *, optional: bool = False, exact: bool = False) -> dict[str, Any]:
    """The declared fields of `values`, as Cedar takes them. Cedar has no floats and no null.

    Its decimals have four places. Measurements are rounded to them, and what has to be `exact` is refused.

    Raises:
        ValueError: With the name of a field that is missing or of another type.
    """
    found: dict[str, Any] = {}
    for name, kind in shape.items():
        value = values.get(name)
        if value is None and (optional or (isinstance(kind, str) and kind.endswith("?"))):
            continue
        if isinstance(kind, dict):
            if not isinstance(value, dict):
                raise ValueError(name)
            found[name] = conform(value, kind, optional=optional, exact=exact)
        elif kind.startswith("Set<"):
            if not isinstance(value, list | tuple):
                raise ValueError(name)
            found[name] = [_single(item, kind[4:].rstrip(">?"), name, exact) for item in value]
        else:
            found[name] = _single(value, kind.rstrip("?"), name, exact)
    return found


def _single(value: Any, kind: str, name: str, exact: bool) -> Any:
    number = isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < math.inf
    if kind == "String" and isinstance(value, str):
        return _text(value)
    if kind == "Bool" and isinstance(value, bool):
        return value
    if kind == "Long" and number and value == int(value) and -(2**63) <= value < 2**63:
        return int(value)
    if kind == "decimal" and number and abs(value) < 9 * 10**14 and not (exact and round(value, 4) != value):
        return {"__extn": {"fn": "decimal", "arg": f"{Decimal(str(value)):.4f}"}}
    raise ValueError(name)


def _text(value: str) -> str:
    """Cedar cannot take half a surrogate pair, which becomes U+FFFD."""
    return value if value.isascii() else value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
