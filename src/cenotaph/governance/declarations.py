"""A policy set's `schema.toml`: its actions, and the types of the values that policies may read."""

import json
import math
import re
from decimal import Decimal
from typing import Any, Literal

import msgspec

from cenotaph.errors import InputError
from cenotaph.log import names

OWN = "cenotaph."
UNDECLARED = "undeclared"
APPEND, APPROVE = f"{OWN}append", f"{OWN}approve"

Shape = dict[str, Any]
"""Field names, each with a type such as `Long` or `Set<String>?`, or with a further shape."""

_TYPE = re.compile(r"(?:(String|Long|Bool|decimal)|Set<(String|Long|Bool|decimal)>)(\?)?")
_OPERATIONS = ("forget", "redact", "export", "readmit", "hold", "release", "activate", "register")


class Action(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    groups: tuple[Literal["read", "destructive"], ...] = ()
    args: Shape = {}


class Declarations(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    extends: str | None = None
    contract_seconds: int | None = None
    approval_seconds: int | None = None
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
            base.actions | self.actions,
        )

    def action(self, name: str) -> tuple[str, Action]:
        """The Cedar action that decides `name`, and its declaration."""
        found = _BUILT_IN.get(name) or self.actions.get(name)
        return (name, found) if found else (UNDECLARED, _BUILT_IN[UNDECLARED])

    def cedar(self) -> str:
        """The declarations in Cedar's schema language, to follow the base schema."""
        for name in self.actions:
            if names.code(name, "action").startswith(OWN) or name in (
                UNDECLARED,
                "tool",
                "cenotaph",
                "read",
                "destructive",
            ):
                raise InputError(f"the action {name} is Cenotaph's own, and cannot be declared")
        lines = [f"type Facts = {_record(self.facts, optional=True)};", f"type Signals = {_record(self.signals)};"]
        for name, action in (_BUILT_IN | self.actions).items():
            own = name.startswith(OWN)
            groups = () if name == APPEND else ("cenotaph",) if own else action.groups or ("tool",)
            context = f"{{ now: Situation, args: {_record(action.args)}{'' if own else ', signals: Signals'} }}"
            lines.append(
                f"action {json.dumps(name)}{f' in {json.dumps(groups)}' if groups else ''} "
                f"appliesTo {{ principal: Actor, resource: Resource, context: {context} }};"
            )
        return "\n".join(lines) + "\n"


_BUILT_IN = {
    UNDECLARED: Action(),
    APPEND: Action(args={"type": "String", "stream": "String"}),
    APPROVE: Action(args={"action": "String"}),
    **{f"{OWN}{name}": Action() for name in _OPERATIONS},
}


def _record(shape: Shape, *, optional: bool = False) -> str:
    fields = []
    for name, kind in shape.items():
        if isinstance(kind, dict):
            fields.append(f"{json.dumps(name)}{'?' * optional}: {_record(kind, optional=optional)}")
        elif isinstance(kind, str) and _TYPE.fullmatch(kind):
            fields.append(f"{json.dumps(name)}{'?' * (optional or kind.endswith('?'))}: {kind.rstrip('?')}")
        else:
            raise InputError(
                f"the type of {name} must be String, Long, Bool, decimal or a Set<> of one, with ? if optional"
            )
    return f"{{ {', '.join(fields)} }}"


def conform(values: Any, shape: Shape, *, optional: bool = False) -> dict[str, Any]:
    """The declared fields of `values`, as Cedar takes them. Cedar has no floats and no null.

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
            found[name] = conform(value, kind, optional=optional)
        elif kind.startswith("Set<"):
            if not isinstance(value, list | tuple):
                raise ValueError(name)
            found[name] = [_single(item, kind[4:].rstrip(">?"), name) for item in value]
        else:
            found[name] = _single(value, kind.rstrip("?"), name)
    return found


def _single(value: Any, kind: str, name: str) -> Any:
    number = isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < math.inf
    if kind == "String" and isinstance(value, str):
        return text(value)
    if kind == "Bool" and isinstance(value, bool):
        return value
    if kind == "Long" and number and value == int(value) and -(2**63) <= value < 2**63:
        return int(value)
    if kind == "decimal" and number and abs(value) < 9 * 10**14:
        return {"fn": "decimal", "arg": f"{Decimal(str(value)):.4f}"}
    raise ValueError(name)


def text(value: str) -> str:
    """Cedar cannot take half a surrogate pair."""
    return value if value.isascii() else value.encode("utf-8", "replace").decode()
