"""The MCP server and the live view."""

import sys

import click

from cenotaph.cli.common import Place
from cenotaph.errors import InputError


@click.command()
@click.option("--actor", metavar="NAME", help="The agent. All is done in its name. With --url, the token's name.")
@click.option("--subject", metavar="ID", help="Act for this person: read all that is about them, and nothing else.")
@click.option("--read-all", is_flag=True, help="Let the agent read everybody's events.")
@click.option("--purpose", default="default", metavar="NAME", help="Why what it records is kept.")
@click.pass_obj
def mcp(place: Place, actor: str | None, subject: str | None, read_all: bool, purpose: str) -> None:
    """Serve the log to an agent over MCP, on standard input and output.

    The agent can record, read, trace, rebuild a context and propose an action. It cannot approve one,
    and by default it reads only what it recorded itself.

    \b
    Examples:
      cenotaph mcp --actor support-bot
      cenotaph mcp --actor support-bot --subject ada@example.org
    """
    from cenotaph.integrations.mcp import create_server

    with place.open_to_write() as store:
        if not (actor := actor or getattr(store, "actor", None)):
            raise InputError("name the agent with --actor")
        create_server(store, actor=actor, subject=subject, read_all=read_all, purpose=purpose).run()


@click.command()
@click.option("--limit", type=click.IntRange(1), default=50, show_default=True, help="How many runs to show.")
@click.pass_obj
def observe(place: Place, limit: int) -> None:
    """Watch runs, their steps and the waiting approvals, live. It only reads.

    \b
    Example:
      cenotaph observe
    """
    from cenotaph.extras import extra

    with extra("observe"):
        from cenotaph.cli.observer import Observer

    if not sys.stdout.isatty():
        raise InputError("observe needs a terminal; for a script, use `runs --json`")
    with place.open(read_only=True) as store:
        # A wrong tenant or token is an ordinary error, and a passphrase is asked for before the screen is taken.
        next(store.read_all(limit=1), None)
        Observer(store, limit).run()


COMMANDS: list[click.Command] = [mcp, observe]
