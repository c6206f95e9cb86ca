"""The whole story in a few seconds, on generated conversations in a throwaway store."""

import json
import shlex
import shutil
import sqlite3
import sys
import tempfile
from contextlib import chdir, closing
from pathlib import Path
from threading import Thread

import click

from cenotaph.cli.output import say

_PEOPLE = {"ada": "Ghent", "bram": "Utrecht", "chiara": "Turin", "dev": "Leeds", "elin": "Umeå"}


def _conversations() -> str:
    lines = []
    for number, (name, city) in enumerate([*_PEOPLE.items()] * 2):
        order, tool = f"A-{1040 + 7 * number}", f"call_{number}"
        call = {
            "id": tool,
            "type": "function",
            "function": {"name": "track", "arguments": json.dumps({"order": order})},
        }
        messages = [
            {"role": "user", "content": f"I'm {name.title()}, in {city}. Where is order {order}?"},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": tool, "content": f"In transit to {city}"},
            {"role": "assistant", "content": f"It reaches {city} in {2 + number % 3} days, {name.title()}."},
        ]
        lines.append(
            json.dumps(
                {
                    "conversation_id": f"chat-{number + 1}",
                    "email": f"{name}@example.org",
                    "messages": messages,
                }
            )
        )
    return "\n".join(lines)


def _heading(text: str) -> None:
    click.echo()
    click.secho(text, bold=True)


def _run(command: str, *, expect: int = 0) -> None:
    """Run a command as a user would type it. The demo stops if it ends otherwise than the story says."""
    click.secho(f"$ cenotaph {command}", dim=True)
    root = click.get_current_context().find_root().command
    try:
        root.main(["--home", ".cenotaph", "--tenant", "default", *shlex.split(command)], "cenotaph")
    except SystemExit as end:
        sys.stdout.flush()
        if end.code != expect:
            raise click.ClickException(f"the demo expected exit code {expect}, and got {end.code}") from None


def _serve(port: int) -> None:
    from cenotaph.extras import extra
    from cenotaph.store import Store

    with extra("service"):
        from cenotaph.service.console import sample
        from cenotaph.service.server import Server

    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder) / "home"
        with Store.create(home, tenant=sample.TENANT) as store:
            tokens = sample.fill(store)
        server = Server(home, "127.0.0.1", port)
        say(f"The console is at {server.url}/console")
        say("Sign in with one of these tokens. Everyone in the data is invented, and Ctrl-C throws it all away.")
        for name, token in tokens.items():
            _heading(f"{name}: {', '.join(sample.STAFF[name])}")
            say(token)
        if sys.stdout.isatty():
            # Some systems wait for the browser to end.
            Thread(target=click.launch, args=[f"{server.url}/console"], daemon=True).start()
        server.run()


@click.command()
@click.option("--serve", is_flag=True, help="Open the web console on invented data instead.")
@click.option("--port", default=8400, show_default=True, type=click.IntRange(0, 65_535), help="With --serve.")
def demo(serve: bool, port: int) -> None:
    """Record, forget, verify and tamper, in a throwaway store.

    \b
    Examples:
      cenotaph demo
      cenotaph demo --serve
    """
    from cenotaph.store import Store

    if serve:
        _serve(port)
        return
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path("conversations.jsonl").write_text(_conversations())
        _heading("1. Record ten support conversations")
        _run("init")
        _run("import conversations.jsonl")
        _run("read chat-1")
        _run("backup --log before.db")
        with Store.open() as store:
            key = store.verifier_key()
            Path("before.note").write_bytes(str(store.checkpoint()).encode())
        say("An auditor keeps the verifier key, and today's checkpoint as before.note.")

        _heading("2. Ada asks to be forgotten")
        _run("forget ada@example.org --reason 'Art. 17 request' --by officer --yes --certificate certificate.json")
        _run("read chat-1")
        _run("read chat-2 --limit 1")

        _heading("3. The auditor's checkpoint from before still holds, and so does the certificate")
        _run(f"verify --checkpoint before.note --key {key}")
        _run(f"audit check certificate.json --key {key}")

        _heading("4. Someone with the database changes the type of one of Bram's events, in a copy")
        shutil.copy("before.db", "tampered.db")
        with closing(sqlite3.connect("tampered.db", isolation_level=None)) as database:
            database.execute("DROP TRIGGER events_update")
            database.execute(
                "UPDATE events SET type = 'SystemMessage' WHERE position = "
                "(SELECT position FROM events WHERE type = 'UserMessage' ORDER BY position LIMIT 1 OFFSET 1)"
            )
        _run("verify --db tampered.db", expect=1)

        _heading("5. A backup from before is restored, and Ada does not come back")
        _run("restore --log before.db --yes")
        _run("read chat-1", expect=1)
        _run("reconcile --by operator")
        _run("read chat-1 --limit 1")


COMMANDS = (demo,)
