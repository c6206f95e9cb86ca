"""The Python examples in the documentation run.

A page's blocks run top to bottom as one program, in an empty folder, and show their results with `assert`.
To leave a block out, put an HTML comment on the line before it: `<!-- not run: needs a server -->`.
"""

import re
import subprocess
import sys
from textwrap import dedent

import pytest

from tests.servers import CHECKOUT

BLOCK = re.compile(r"(?P<comment>-->[ \t]*\n)?^(?P<indent> *)```python\n(?P<code>.*?)^(?P=indent)```", re.M | re.S)
FENCED = re.compile(r"```.*?```", re.S)
RUNNER = """
import sys

def stay_here(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in (None, "localhost", "127.0.0.1", "::1"):
        raise SystemExit(f"an example names the host {arguments[0]}: leave its block out")

sys.addaudithook(stay_here)
# Compiled under the page's name, so that a traceback quotes the page.
exec(compile(sys.stdin.read(), sys.argv.pop(), "exec"))
"""


def program(page):
    """The blocks to run, each on the lines that it has in the page."""
    lines = []
    for block in BLOCK.finditer(page):
        if not block["comment"]:
            lines += [""] * (page.count("\n", 0, block.start("code")) - len(lines))
            lines += dedent(block["code"]).splitlines()
    return "\n".join(lines)


PAGES = [page for page in [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/**/*.md"))] if program(page.read_text())]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    command = [sys.executable, "-c", RUNNER, page]
    done = subprocess.run(command, input=program(page.read_text()), cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr


def test_an_example_that_looks_up_another_host_is_stopped():
    announce = "sys.audit('socket.getaddrinfo', 'db', 5432, 0, 0, 0)"
    done = subprocess.run([sys.executable, "-c", RUNNER, "page"], input=announce, capture_output=True, text=True)

    assert "names the host db" in done.stderr


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_its_heading():
    broken = []
    for page in [*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/**/*.md")]:
        for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", FENCED.sub("", page.read_text())):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")

    assert broken == []


def test_blocks_keep_their_lines_and_a_comment_leaves_one_out():
    page = "Text\n```python\na\n```\n<!-- not run -->\n```python\nb\n```\n- Item\n  ```python\n  c\n  ```\n"

    assert program(page).split("\n") == ["", "", "a", *[""] * 7, "c"]
