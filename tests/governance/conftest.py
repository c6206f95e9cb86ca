import itertools

import pytest


@pytest.fixture
def governance(store):
    return store.governance


@pytest.fixture
def policies(tmp_path):
    """Write a policy set that extends the default one, and return its folder."""
    numbers = itertools.count()

    def write(cedar="", schema="", extends="embedded"):
        folder = tmp_path / f"policies-{next(numbers)}"
        folder.mkdir()
        (folder / "schema.toml").write_text((f'extends = "{extends}"\n' if extends else "") + schema)
        if cedar:
            (folder / "own.cedar").write_text(cedar)
        return folder

    return write
