"""Fixtures for stores. A test that uses `site` or `store` runs on both databases and both key stores."""

import json
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import psycopg
import pytest
from click.testing import CliRunner

from cenotaph import Store
from cenotaph.cli import main


class Site:
    """Where one store lives, with the means to get at it as a user and as someone with database access."""

    def __init__(self, folder, postgres=None, vault=None):
        self.folder, self.home = folder, folder / "home"
        self.postgres, self.vault = postgres, vault
        self.url = postgres.new_database() if postgres else None
        self.db = self.url or str(self.home / "log.db")
        self.keys = "vault" if vault else "local"
        self._opened = []

    def create(self, **options):
        return self._keep(Store.create(self.home, db=self.url, keys=self.keys, **options))

    def open(self, **options):
        """Another `Store` on the same log, which shares no cache or connection with the first."""
        return self._keep(Store.open(self.home, **options))

    def _keep(self, store):
        self._opened.append(store)
        return store

    def close(self):
        while self._opened:
            self._opened.pop().close()

    def sql(self, statement, *values):
        """Run a statement with `?` placeholders, and return its rows."""
        if self.url:
            with psycopg.connect(self.url, autocommit=True) as connection:
                cursor = connection.execute(statement.replace("?", "%s"), values or None)
                return cursor.fetchall() if cursor.description else []
        with closing(sqlite3.connect(self.db, isolation_level=None)) as connection:
            return connection.execute(statement, values).fetchall()

    def drop_guards(self):
        """What anyone who owns the database can do."""
        if self.url:
            self.sql("DROP FUNCTION cenotaph_refuse CASCADE")
        else:
            for (name,) in self.sql("SELECT name FROM sqlite_master WHERE type = 'trigger'"):
                self.sql(f"DROP TRIGGER {name}")

    def raw_bytes(self):
        """Every file under the home folder, and a dump of the database if it is a server."""
        found = [path.read_bytes() for path in self.home.rglob("*") if path.is_file()]
        if self.url:
            found.append(subprocess.check_output([self.postgres.bin("pg_dump"), self.url]))
        return b"\n".join(found)

    def holds(self, text):
        raw = self.raw_bytes()
        return text.encode() in raw or text.encode().hex().encode() in raw

    def cli(self, *arguments, input=None, code=0):  # noqa: A002
        """Run a command in this process, and check its exit code."""
        arguments = ["--home", str(self.home), *map(str, arguments)]
        result = CliRunner().invoke(main, arguments, input=input, env={"CENOTAPH_DEBUG": "1"}, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    def json(self, *arguments, **options):
        """Run a command with --json, and return its lines."""
        return [json.loads(line) for line in self.cli(*arguments, "--json", **options).stdout.splitlines()]

    def spawn(self, code, *arguments, **options):
        """Start a Python process that has `Store`, `NewEvent`, `sys` and `home`."""
        prelude = f"import sys\nfrom cenotaph import NewEvent, Store\nhome = {str(self.home)!r}\n"
        return subprocess.Popen([sys.executable, "-c", prelude + code, *map(str, arguments)], text=True, **options)


@pytest.fixture(params=["sqlite", "postgres"])
def site(request, tmp_path, monkeypatch):
    """SQLite with local keys, or PostgreSQL with Vault under the shipped policies. Nothing is created yet."""
    if request.param == "sqlite":
        made = Site(tmp_path)
    else:
        made = Site(tmp_path, request.getfixturevalue("postgres"), request.getfixturevalue("vault"))
        for name, value in made.vault.environ("writer", "eraser", "admin").items():
            monkeypatch.setenv(name, value)
    with closing(made):
        yield made


sqlite_only = pytest.mark.parametrize("site", ["sqlite"], indirect=True)
"""For a test that takes `site` or `store`, and does not depend on the database."""


@pytest.fixture
def store(site):
    return site.create()


@pytest.fixture
def local_site(tmp_path):
    """For what does not depend on the database."""
    with closing(Site(tmp_path)) as made:
        yield made


@pytest.fixture
def later(monkeypatch):
    """Move the clock that the log records on."""
    real, ahead = time.time_ns, [0]
    monkeypatch.setattr(time, "time_ns", lambda: real() + sum(ahead) * 10**9)
    return ahead.append
