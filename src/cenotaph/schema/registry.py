"""The event types that an application knows, and the way from each stored version to today's."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace as changed
from graphlib import CycleError, TopologicalSorter
from typing import Any

from pydantic import ValidationError

from cenotaph.errors import InputError, SchemaError
from cenotaph.log import names, payload
from cenotaph.log.events import Divisible, Event, NewEvent, Unreadable
from cenotaph.schema import models
from cenotaph.schema.describe import data_map
from cenotaph.schema.digest import Digester
from cenotaph.schema.models import EventModel
from cenotaph.schema.reviving import defaulted, revive
from cenotaph.schema.steps import Path, Shaped, Step, Version


def _spelt(paths: Iterable[Path]) -> tuple[str, ...]:
    return tuple(sorted(".".join(map(str, path)) for path in paths))


class Registry:
    """Built whole, so that a gap in any chain of versions is refused before anything is read."""

    def __init__(self, *entries: type[EventModel] | Step) -> None:
        self.entries = entries
        self.models: dict[str, type[EventModel]] = {}
        self.steps: defaultdict[Version, list[Step]] = defaultdict(list)
        for entry in entries:
            if isinstance(entry, Step):
                self.steps[entry.source].append(entry)
            elif not (isinstance(entry, type) and issubclass(entry, EventModel)):
                raise SchemaError("a registry takes EventModel classes and Steps")
            elif self.models.setdefault(names.code(entry.event_name, "type"), entry) is not entry:
                raise SchemaError(f"two models are named {entry.event_name}: register today's, and steps up to it")
            else:
                data_map(entry)  # This refuses marks that cannot be honoured.
        self.steps.default_factory = None
        self.current = self._check()
        """Today's version of each type that is still in use."""
        self.known = {name for name, _ in self.steps} | self.current.keys()
        steps = [step for each in self.steps.values() for step in each]
        self.drops_events = any(step.each for step in steps)
        self._digester = Digester([*self.models.values(), *(each for s in steps for each in s.compute.values())])
        self.digest(None)  # The globals that they name are seen now, before any has changed.

    def _check(self) -> dict[str, int]:
        targets = {source: [step.target for step in steps] for source, steps in self.steps.items()}
        try:
            TopologicalSorter(targets).prepare()
        except CycleError as error:
            raise SchemaError(f"the steps of {error.args[1][0][0]} go round in a circle") from None
        for (name, version), reached in targets.items():
            if len({each for each, _ in reached}) < len(reached):
                raise SchemaError(f"two steps lead from {name} version {version} to the same type")
        ends = {target for reached in targets.values() for target in reached} - targets.keys()
        current = dict(sorted(ends)) | {name: model.event_version for name, model in self.models.items()}
        everything = {*targets, *ends, *current.items()}
        for name in {name for name, _ in everything}:
            versions = [version for each, version in everything if each == name]
            # A type that another was renamed to starts where the rename put it.
            entries = [v for (old, _), reached in targets.items() for new, v in reached if new == name != old]
            first = min(versions) if entries else 1
            if name in current and max(versions) > current[name]:
                raise SchemaError(f"a step goes past today's {name}, which is version {current[name]}")
            for version in range(first, max(versions)):
                if (name, version) not in targets:
                    raise SchemaError(f"no step leads on from {name} version {version}")
            if (name, current.get(name)) in targets:
                raise SchemaError(f"a step leads away from today's {name}, version {current[name]}")
        return current

    def reads(self, name: str, version: int) -> bool:
        return name not in self.known or (name, version) in self.steps or self.current.get(name) == version

    def sources(self, types: Collection[str]) -> set[str]:
        """The stored types that may read as one of these."""
        found = set(types)
        while (
            more := {old for (old, _), steps in self.steps.items() if any(s.target[0] in found for s in steps)} - found
        ):
            found |= more
        return found

    def digest(self, types: Collection[str] | None) -> bytes:
        """Changes when the way that these types are read does."""
        wanted = self.known if types is None else self.sources(types)
        steps = {source: each for source, each in self.steps.items() if source[0] in wanted}
        return self._digester(steps, {name: model for name, model in self.models.items() if name in wanted})

    def prepare(self, event: NewEvent) -> NewEvent:
        """Plain data of a registered type is held to today's version, unless it names an older one."""
        name = event.type
        if not isinstance(name, str) or name not in self.known:
            return event
        version = self.current.get(name) if event.schema_version is None else event.schema_version
        if type(version) is not int or not self.reads(name, version):
            raise InputError(f"the registry could not read this {name} back: it is retired, or of another version")
        if isinstance(event.data, Divisible) and type(event.data) is self.models.get(name):
            return event
        if name in self.models and version == self.current[name]:
            try:
                return changed(event, data=models.validate(self.models[name], event.data), schema_version=version)
            except ValidationError as error:
                raise InputError(f"the data is not a {name}: {models.explain(error)}") from None
        if isinstance(event.data, Divisible):
            stored, _ = payload.assemble(event.data.divide(None, event.purpose, None)[1])
        else:
            [stored] = payload.decode(payload.encode([event.data]))
        # One event that cannot be read would stop every reader at its position.
        try:
            self._rise((name, version), Shaped(stored))
        except SchemaError as error:
            raise InputError(str(error)) from None
        return changed(event, schema_version=version)

    def upcast(self, event: Event) -> list[Event]:
        """The event as today's code knows it: none, one or several."""
        if event.type not in self.known:
            return [event]
        try:
            risen = self._rise((event.type, event.schema_version), Shaped(event.data))
        except SchemaError as error:
            if event.revised and not isinstance(event.data, Unreadable):
                return self.upcast(event.blanked(event.metadata))
            raise SchemaError(f"position {event.position}: {error}") from None
        return [
            event.recast(name, version, data, shaped.data, filled, index)
            for index, (name, version, data, shaped, filled) in enumerate(risen)
        ]

    def _rise(self, at: Version, shaped: Shaped) -> list[tuple[str, int, Any, Shaped, tuple[str, ...]]]:
        name, version = at
        if self.current.get(name) == version:
            data, filled = self._typed(name, shaped.data), shaped.filled
            if name in self.models and (found := defaulted(data)):
                filled = filled.union(found)
            return [(name, version, data, shaped, _spelt(filled) if filled else ())]
        if at not in self.steps:
            newest = max(v for each, v in (*self.steps, *self.current.items()) if each == name)
            if version > newest:
                raise SchemaError(f"{name} version {version} is newer than this reader, which knows up to {newest}")
            raise SchemaError(f"no step leads on from {name} version {version}")
        risen = []
        for step in self.steps[at]:
            try:
                results = list(step.apply(shaped))
            except Exception as error:  # noqa: BLE001 - its message could quote the payload
                raise SchemaError(f"the step from {name} version {version} raised {type(error).__name__}") from None
            for result in results:
                risen += self._rise(step.target, result)
        return risen

    def _typed(self, name: str, plain: Any) -> Any:
        if name not in self.models or isinstance(plain, Unreadable):
            return plain
        try:
            return revive(self.models[name], plain)
        except ValidationError as error:
            raise SchemaError(f"the data is not a {name}: {models.explain(error)}") from None
        except SchemaError:
            raise
        except Exception as error:  # noqa: BLE001 - its message could quote the payload
            raise SchemaError(f"a validator of {name} raised {type(error).__name__}") from None
