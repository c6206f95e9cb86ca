"""Tables on a terminal."""

import sys

import click
import pytest
from rich.cells import cell_len

from cenotaph.cli import output


@pytest.mark.parametrize(("columns", "lines_a_row"), [(100, 1), (50, 2)])
def test_the_last_column_is_shown_however_narrow_the_terminal(capsys, monkeypatch, columns, lines_a_row):
    monkeypatch.setenv("COLUMNS", str(columns))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)

    output.table(("Position", "Stream", "Data"), [(1, "s" * 36, "東京に住んでいます" * 50), (2, "s", "short")])

    lines = click.unstyle(capsys.readouterr().out).splitlines()
    assert len(lines) == 3 * lines_a_row
    assert max(map(cell_len, lines)) == columns
    assert "s" * 36 in lines[lines_a_row]
    assert "東京に住んでいます" in lines[2 * lines_a_row - 1]


def test_a_column_of_long_names_stays_in_line(capsys):
    output.table(("Run", "Status"), [("a" * 53, "done"), ("b" * 53, "done")])

    assert {len(line.rpartition(" ")[0]) for line in capsys.readouterr().out.splitlines()} == {54}
