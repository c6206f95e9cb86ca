"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager

from cenotaph.errors import InputError


class MissingExtraError(InputError, ImportError):
    """A feature's libraries are not installed."""


@contextmanager
def extra(name: str) -> Iterator[None]:
    """Around the imports of an extra's libraries, so that a missing one gives the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f'this needs {error.name}, from an optional extra; in the checkout, run: pip install ".[{name}]"'
        ) from None
