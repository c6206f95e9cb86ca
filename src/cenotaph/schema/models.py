"""Event models, and how one is cut into sealed parts."""

from collections import defaultdict
from typing import Any, ClassVar, TypeVar

import msgspec
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import PydanticSerializationError

from cenotaph.errors import InputError, SchemaError
from cenotaph.log import payload
from cenotaph.log.drafts import Owner, owner
from cenotaph.log.events import Divisible
from cenotaph.schema.fields import Spec, specs
from cenotaph.schema.steps import Path

M = TypeVar("M", bound=BaseModel)


class EventModel(BaseModel, Divisible):
    """The data of one type of event: `class Paid(EventModel, name="Paid", version=2)`.

    The log stores the name and the version, so the class can be moved or renamed.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True, ser_json_inf_nan="constants")

    event_name: ClassVar[str]
    event_version: ClassVar[int]

    def __init_subclass__(cls, *, name: str | None = None, version: int = 1, **options: Any) -> None:
        super().__init_subclass__(**options)
        if type(version) is not int or version < 1:
            raise SchemaError(f"the version of {cls.__name__} must be a positive integer")
        cls.event_name, cls.event_version = name or cls.__name__, version

    def divide(self, subject: object, purpose: str, metadata: Any) -> tuple[tuple[Owner, ...], list[bytes]]:
        name = type(self).__name__
        try:
            plain = self.model_dump(mode="json", by_alias=False, round_trip=True, warnings="error")
            same = validate(type(self), plain) == self
        except (PydanticSerializationError, ValidationError, UnicodeError):
            plain, same = None, False
        if not same:
            payload.encode([plain])  # This names NaN, which is never equal to itself.
            raise InputError(f"this {name} would not read back as it is: a field is erased, hidden, or not JSON")
        whole = owner(subject, purpose)
        cutter, scope = _Cutter(whole), _Scope(whole, public=False)
        skeleton = [
            cutter.model(self, plain, (0,), scope),
            None if metadata is None else cutter.leaf(metadata, (1,), scope),
            [*cutter.paths.values()],
        ]
        return (Owner((), whole.purpose), *cutter.paths), [*map(payload.encode, [skeleton, *cutter.values.values()])]


class _Scope(msgspec.Struct, frozen=True):
    owner: Owner
    public: bool


class _Cutter:
    """Takes the personal values out of a dumped model, leaving a skeleton."""

    def __init__(self, whole: Owner) -> None:
        self.paths: defaultdict[Owner, list[list[str | int]]] = defaultdict(list)
        self.values: defaultdict[Owner, list[Any]] = defaultdict(list)
        if whole.subjects:
            # Even with no field of theirs, the event is about them, and its stream's name goes with them.
            self.paths[whole], self.values[whole] = [], []

    def leaf(self, plain: Any, path: Path, scope: _Scope) -> Any:
        if scope.public or not scope.owner.subjects:
            return plain
        self.paths[scope.owner].append([*path])
        self.values[scope.owner].append(plain)
        return None

    def model(self, model: BaseModel, plain: Any, path: Path, scope: _Scope) -> dict[str, Any]:
        fields = specs(type(model))
        if not isinstance(plain, dict) or plain.keys() != fields.keys():
            raise SchemaError(f"{type(model).__name__} must be serialised as its fields, no more and no fewer")
        if identifiers := [plain[name] for name, spec in fields.items() if spec.identifies]:
            scope = _under(scope, identifiers)
        skeleton = {}
        for name, spec in fields.items():
            own = _under(scope, [plain[spec.subject]]) if spec.subject else scope
            skeleton[name] = self._value(getattr(model, name), plain[name], spec, (*path, name), own)
        return skeleton

    def _value(self, value: Any, plain: Any, spec: Spec, path: Path, scope: _Scope) -> Any:
        if spec.identifies:
            scope = _under(scope, [plain])
        if spec.public is not None:
            scope = _Scope(Owner(scope.owner.subjects, spec.purpose) if spec.purpose else scope.owner, spec.public)
        if isinstance(value, spec.models):
            return self.model(value, plain, path, scope)
        if spec.item and isinstance(value, list | tuple):
            pairs = enumerate(zip(value, plain, strict=True))
            return [self._value(item, dumped, spec.item, (*path, at), scope) for at, (item, dumped) in pairs]
        return self.leaf(plain, path, scope)


def _under(scope: _Scope, identifiers: list[Any]) -> _Scope:
    """The scope of data about these people. With nobody named, that of what encloses it."""
    flat = [each for value in identifiers for each in (value if isinstance(value, list) else [value])]
    people = [str(each) if type(each) is int else each for each in flat if each is not None]
    return _Scope(owner(people, scope.owner.purpose), public=False) if people else scope


def validate(model: type[M], plain: Any) -> M:
    return model.model_validate(plain, strict=False, by_alias=False, by_name=True)


def explain(error: ValidationError) -> str:
    """Where validation failed and how, without the values, or the keys of dicts below the top."""
    return "; ".join(f"{each['loc'][0] if each['loc'] else 'the data'}: {each['type']}" for each in error.errors()[:5])
