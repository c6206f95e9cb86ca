"""Tools: functions, with what a run has to know of their effects."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, partial
from typing import Any, TypedDict, Unpack, cast, overload

from pydantic import PydanticUserError, TypeAdapter

from cenotaph.agents.journal import Subject
from cenotaph.errors import InputError
from cenotaph.log import names

Arguments = dict[str, Any]

_JSON = (str, int, float, list, dict, type(None))


class Marks(TypedDict, total=False):
    name: str
    idempotent: bool
    no_resume: bool
    gate: bool | str
    resources: Callable[[Arguments], Sequence[str]]
    subject: Callable[[Arguments], Subject]


@dataclass(frozen=True)
class Tool:
    function: Callable[..., Any]
    _: KW_ONLY
    name: str
    idempotent: bool = False
    """It is safe to call again when a crash leaves its outcome unknown."""
    no_resume: bool = False
    """A fork or a resume is told the earlier outcome, and does not call it again."""
    gate: bool | str = False
    """Each call is an intent for governance to decide. The action is this text, or else the tool's name."""
    resources: Callable[[Arguments], Sequence[str]] = lambda _: ()
    subject: Callable[[Arguments], Subject] = lambda _: None
    """Whom a call is about, beside the people of the run."""

    def __post_init__(self) -> None:
        if self.gate:
            names.code(self.action, "action")
        if self.idempotent and self.no_resume:
            raise InputError("a tool that is idempotent is called again, so it cannot be no_resume too")

    @property
    def action(self) -> str:
        return self.gate if isinstance(self.gate, str) else self.name

    def bind(self, arguments: Any) -> Arguments:
        """The arguments with their defaults, as policies and approvers see them.

        Raises:
            InputError: They do not fit the function.
        """
        if not isinstance(arguments, dict):
            raise InputError("a tool's arguments must be a JSON object")
        try:
            self._signature.bind(**arguments)
        except TypeError:
            raise InputError(f"the arguments do not fit the tool, which takes {self._signature}") from None
        defaults = {name: each.default for name, each in self._signature.parameters.items()}
        return {name: each for name, each in defaults.items() if isinstance(each, _JSON)} | arguments

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @cached_property
    def _parameters(self) -> dict[str, Any]:
        try:
            return TypeAdapter(cast(Any, self.function)).json_schema()
        except PydanticUserError:
            raise InputError(f"the parameters of the tool {self.name} have no JSON Schema") from None

    def schema(self, form: str) -> dict[str, Any]:
        """Its description for a model, from the function's docstring and annotations."""
        about = {"name": self.name, "description": inspect.getdoc(self.function) or ""}
        if form == "anthropic":
            return about | {"input_schema": self._parameters}
        return {"type": "function", "function": about | {"parameters": self._parameters}}


@overload
def tool(function: Callable[..., Any], /, **marks: Unpack[Marks]) -> Tool: ...
@overload
def tool(**marks: Unpack[Marks]) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(function: Callable[..., Any] | None = None, /, **marks: Unpack[Marks]) -> Any:
    """Mark a function, sync or async, as a tool. One with no marks is taken to have effects."""
    if function is None:
        return partial(tool, **marks)
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InputError("a generator would do its work after its outcome was recorded, so it cannot be a tool")
    marks.setdefault("name", getattr(function, "__name__", type(function).__name__))
    return Tool(function, **marks)


def as_tool(given: Tool | Callable[..., Any]) -> Tool:
    return given if isinstance(given, Tool) else tool(given)
