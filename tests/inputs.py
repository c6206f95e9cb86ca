"""Real inputs, such as published test vectors, which are kept outside the repository."""

import os
from pathlib import Path

import pytest

# Read at import, before any fixture clears the environment.
_DATA = Path(os.environ.get("CENOTAPH_TEST_DATA") or Path(__file__).resolve().parents[2] / "shared" / "data")
SOAK = bool(os.environ.get("CENOTAPH_SOAK"))
"""Set by `make soak`, for the long versions of tests."""


def real_input(relative) -> Path:
    """Return the path of a real input, or skip the test where it is absent."""
    path = _DATA / relative
    if not path.exists():
        pytest.skip(f"the real input {relative} is absent; set CENOTAPH_TEST_DATA to the folder that has it")
    return path
