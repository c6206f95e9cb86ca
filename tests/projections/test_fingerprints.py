"""A fingerprint changes with what the code does, and with nothing else."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SOURCE = """
import functools, logging, re
from datetime import date
from enum import Enum
from pathlib import Path
from pydantic import field_validator
from sqlalchemy import Column, Integer, MetaData, Table
import helpers
from cenotaph import *

HERE, log = Path(__file__), logging.getLogger(__name__)
WORDS = {"a", "b", "c", "d", "e"}
SIZES = {word: 1 for word in WORDS}
FIELDS = ["list"]
_CACHE = {}

class Colour(Enum):
    RED = "enum"

class Said(EventModel):
    text: Personal[str]
    tags: frozenset[str] = frozenset(WORDS)
    weight: int = 11

    @field_validator("text")
    @classmethod
    def _checked(cls, text):
        return text + "validator"

@functools.cache
def cached():
    return "cached"

class Mixin:
    def mixed(self, *, option="keyword"):
        return "mixin"

class Tally(Mixin, ReadModel):
    name = "tally"
    types = {Said, "Other", "Third"}
    tables = MetaData()
    Table("tally", tables, Column("n", Integer, nullable=True, index=True))

    def __init__(self, since):
        self.since = since

    def apply(self, db, event):
        _CACHE[event] = HERE, log, SIZES, FIELDS, Colour.RED
        return later(), cached(), helpers.scale(), LATE

    @staticmethod
    def static():
        return "static"

    @property
    def derived(self):
        return "property"

    @functools.singledispatchmethod
    def on(self, data): ...

    @on.register
    def _(self, data: str):
        return "dispatched"

    @on.register
    def _(self, data: int): ...

def later():
    return "later"

LATE = re.compile("pattern")
registry = Registry(Said, Step("Other", 1, compute={"text": lambda text: upcast(text)}))

def upcast(text):
    return "upcaster"

tally = Tally(date(2027, 1, 2))
"""
HELPERS = 'def scale():\n    return "helper"\n'
LABELS = "list enum validator cached keyword mixin static property dispatched later pattern upcaster helper"
CHANGES = [
    *((f'"{label}"', '"changed"') for label in LABELS.split()),
    ("= 11", "= 12"),
    ("2027", "2028"),
    ("nullable=True", "nullable=False"),
]


@pytest.fixture
def fingerprint(tmp_path, monkeypatch):
    """Of the source as it is after a replacement."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(old="", new="", then=""):
        for name, source in (("helpers", HELPERS), ("tallying", SOURCE + then)):
            (tmp_path / f"{name}.py").write_text(source.replace(old, new))
        sys.path_importer_cache.clear()
        try:
            module = __import__("tallying")
            return module.tally.fingerprint(module.registry)
        finally:
            del sys.modules["helpers"], sys.modules["tallying"]

    return load


@pytest.mark.parametrize(("old", "new"), CHANGES)
def test_it_changes_with_behaviour(fingerprint, old, new):
    assert fingerprint(old, new) != fingerprint()


def test_it_ignores_comments_and_what_has_run(fingerprint):
    assert fingerprint("\nclass ", "\n# Moved.\n\nclass ") == fingerprint(then="tally.apply(None, 1)") == fingerprint()


def test_it_is_equal_in_other_processes_and_folders(tmp_path):
    def elsewhere(folder: Path, seed):
        folder.mkdir(parents=True)
        (folder / "helpers.py").write_text(HELPERS)
        (folder / "tallying.py").write_text(SOURCE + "print(tally.fingerprint(registry))")
        command = [sys.executable, *(["tallying.py"] if seed == "1" else ["-c", "import tallying"])]
        return subprocess.check_output(command, cwd=folder, env=os.environ | {"PYTHONHASHSEED": seed})

    assert elsewhere(tmp_path / "a", "1") == elsewhere(tmp_path / "b", "2")
