"""An operation is described once. The service's route, its schema and the client's call all follow from that."""

import inspect
import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar, Concatenate, Generic, ParamSpec, TypeVar, get_type_hints, overload

import msgspec

from cenotaph.client import wire
from cenotaph.client.events import Number, Strict
from cenotaph.errors import InputError
from cenotaph.log import payload

if TYPE_CHECKING:
    from cenotaph.client.connection import Connection

P = ParamSpec("P")
R = TypeVar("R")

JSON, TEXT = "application/json", "text/plain"
RESULT_HEADER = "Cenotaph-Result"
"""Where the body is a file, this holds the result, as JSON."""

OPERATIONS: list["Operation"] = []


@dataclass(eq=False)
class Operation:
    name: str
    route: str
    """The method, and the path under a tenant. A path holds numbers and UUIDs, and no caller's text."""
    needs: str
    """Permissions, of which the caller needs one. With none, any token will do."""
    about: str
    """A summary, and then any further sentences."""
    takes: type[msgspec.Struct] | None = None
    """The body, or the query of a GET."""
    gives: Any = None
    _: KW_ONLY
    safe: bool = False
    """Whether doing it twice is the same as doing it once. A GET always is."""
    slow: bool = False
    """Whether it takes longer as the log grows, so that no timeout fits."""
    member: str | None = None
    """The name under which a bare number or text is given, so that the answer is an object."""
    file: str | None = None
    """The media type, if the answer is a file."""
    shows: str | None = None
    """If the result has personal data, the code under which a person's read of it is recorded."""
    actor: str | None = None
    """The parameter of the library's method that is given the caller's name."""
    fixed: Mapping[str, Any] = field(default_factory=dict)
    """Arguments of the library's method that the caller has no say in."""

    def __post_init__(self) -> None:
        self.method, self.path = self.route.split()
        self.parameters: list[str] = re.findall(r"{(\w+)}", self.path)
        self.safe |= self.method == "GET"
        OPERATIONS.append(self)

    @cached_property
    def shape(self) -> Any:
        return str if self.textual else wire.shape(self.gives)

    @cached_property
    def textual(self) -> bool:
        """Checkpoints, keys and proofs travel in their own text formats."""
        return hasattr(self.gives, "parse") and not issubclass(self.gives, msgspec.Struct)

    def encode(self, result: Any) -> bytes:
        if self.textual:
            return str(result).encode()
        return wire.dumps({self.member: result} if self.member else wire.lower(result))

    def summarise(self, result: Any) -> str:
        """The result as a header, which is one line of ASCII."""
        return json.dumps(str(result) if self.textual else msgspec.to_builtins(result))

    def decode(self, raw: bytes) -> Any:
        if self.textual:
            return self.gives.parse(wire.loads(raw, str) if self.file else raw.decode())
        if self.member:
            return wire.loads(raw, dict[str, self.shape])[self.member]  # type: ignore[name-defined]
        return wire.lift(wire.loads(raw, self.shape)) if self.gives else None


def misnamed(parameter: str) -> InputError:
    """The error for a wrong value in a path."""
    if parameter == "intent":
        return InputError("an intent is named by its id, a UUID, or by its position")
    return InputError(f"the {parameter} must be a whole number, not negative")


class Part:
    """The client's counterpart of one of a store's objects."""

    path: ClassVar[str] = ""
    """The way from a store to that object."""

    def __init__(self, connection: "Connection") -> None:
        self._connection = connection


class remote(Generic[P, R]):  # noqa: N801 - it is used as a function is
    """One of the library's methods, over HTTP. Its signature says what the operation takes and gives."""

    def __init__(
        self, method: Callable[Concatenate[Any, P], R], route: str, needs: str, about: str, **traits: Any
    ) -> None:
        self._method, self._description, self._traits = method, (route, needs, about), traits

    def __set_name__(self, owner: type[Part], name: str) -> None:
        self._signature, hints = inspect.signature(self._method), get_type_hints(self._method)
        _, *parameters = self._signature.parameters.values()
        actor = "actor" if "actor" in self._signature.parameters else None
        gives = None if hints["return"] is type(None) else hints["return"]
        target = f"{owner.path}.{name}".removeprefix(".")
        it = self.operation = Operation(target, *self._description, None, gives, actor=actor, **self._traits)
        unsent = {actor, "progress", *it.parameters, *it.fixed}
        fields = [
            (each.name, _taken(hints[each.name]), msgspec.NODEFAULT if each.default is each.empty else each.default)
            for each in parameters
            if each.name not in unsent
        ]
        if fields:
            title = "".join(map(str.title, re.split("[._]", target)[-2:]))
            it.takes = msgspec.defstruct(title, fields, bases=(Strict,), kw_only=True)

    @overload
    def __get__(self, part: None, owner: object) -> Operation: ...

    @overload
    def __get__(self, part: Part, owner: object) -> Callable[P, R]: ...

    def __get__(self, part: Part | None, owner: object) -> Operation | Callable[P, R]:
        return self.operation if part is None else partial(self._call, part)

    def _call(self, part: Part, /, *args: Any, **kwargs: Any) -> Any:
        it, connection = self.operation, part._connection
        unnamed = {it.actor: None} if it.actor else {}
        _, *bound = self._signature.bind(part, *args, **unnamed | kwargs).arguments.items()
        given = {name: value for name, value in bound if name != "progress"}
        if any(given.pop(name, value) != value for name, value in it.fixed.items()):
            raise InputError(f"over the service, nobody chooses {' or '.join(it.fixed)}")
        connection.require_own(given.pop(it.actor or "", None))
        path = {name: given.pop(name) for name in it.parameters}
        return connection.call(it, it.takes and request(it.takes, given), **path)


def _taken(annotation: Any) -> Any:
    return {int: Number, int | None: Number | None}.get(annotation) or wire.shape(annotation)


def request(kind: type[R], given: Mapping[str, Any]) -> R:
    """Check arguments before they are sent. Encoding alone would turn NaN into null, and bytes into text."""
    try:
        return msgspec.convert({name: _plain(value) for name, value in given.items()}, kind)
    except msgspec.ValidationError as error:
        raise InputError(str(error)) from None


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return payload.decode(payload.encode([dict(value)]))[0]
    if isinstance(value, list | tuple | set | frozenset | Iterator):
        return list(map(_plain, value))
    return str(value) if wire.is_textual(type(value)) else value
