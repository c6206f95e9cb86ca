"""The user's own code that a store works with. It is loaded on first use, so `verify` never needs it."""

import pkgutil
import sys
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cenotaph.errors import CenotaphError, InputError
from cenotaph.home import Home

if TYPE_CHECKING:
    from cenotaph.projections.base import Projection
    from cenotaph.schema.registry import Registry


def resolve(reference: str, folders: Iterable[Path]) -> Any:
    """The object that `package.module:name` stands for."""
    sys.path += [name for folder in folders if (name := str(folder.resolve())) not in sys.path]
    try:
        return pkgutil.resolve_name(reference)
    except CenotaphError:
        raise
    except Exception as error:
        raise InputError(f"{reference} cannot be loaded: {type(error).__name__}: {error}") from error


def load_registry(found: object, upcasters: Path | None) -> "Registry":
    """`found` is a registry, or a list of what to make one from, which the steps in a file may complete."""
    from cenotaph.schema.registry import Registry
    from cenotaph.schema.steps import load_steps

    if not isinstance(found, Registry | list | tuple):
        raise InputError("the registry must be a Registry, or a list of models and steps")
    entries = found.entries if isinstance(found, Registry) else found
    declared = load_steps(upcasters) if upcasters else []
    return Registry(*entries, *(step for step in declared if step not in entries))


class Application:
    """What is given takes the place of what the settings name."""

    def __init__(self, home: Home, registry: "Registry | None", projections: Iterable["Projection"] | None) -> None:
        self._home, self._settings = home, home.settings
        if registry is not None:
            self.registry = registry
        if projections is not None:
            from cenotaph.projections.manager import checked

            self.projections = list(checked(projections).values())

    def _resolve(self, reference: str) -> Any:
        return resolve(reference, (self._home.path / folder for folder in self._settings.python_path))

    @cached_property
    def registry(self) -> "Registry | None":
        reference, upcasters = self._settings.registry, self._settings.upcasters
        if not (reference or upcasters):
            return None
        return load_registry(
            self._resolve(reference) if reference else [], self._home.path / upcasters if upcasters else None
        )

    @cached_property
    def projections(self) -> list["Projection"]:
        found = self._resolve(self._settings.projections) if self._settings.projections else []
        return list(found) if isinstance(found, Iterable) else [found]
