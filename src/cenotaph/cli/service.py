"""Commands that run the service and manage its tokens."""

import sys
from contextlib import closing
from functools import cache
from typing import Literal

import click

from cenotaph.cli import output
from cenotaph.cli.common import NOT_DONE, Place, ask_passphrase, by_option
from cenotaph.cli.output import note, readable, say


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", default=8400, show_default=True, type=click.IntRange(0, 65_535), help="0 takes a free one.")
@click.pass_obj
def serve(place: Place, host: str, port: int) -> None:
    """Serve every tenant over HTTP: the API, OpenTelemetry intake and the console.

    It prints its URL, and logs to standard error. Every request needs a token: see `cenotaph token create`.

    \b
    Examples:
      cenotaph serve
      cenotaph serve --host 0.0.0.0 --port 8400
    """
    from cenotaph.home import Home
    from cenotaph.service import server

    server.serve(Home.open(place.home, cache(ask_passphrase)), host, port, say)


@click.group()
def token() -> None:
    """Issue, list and revoke the service's API tokens.

    \b
    Example:
      cenotaph token create support-bot --role writer --role reader
    """


@token.command()
@click.argument("name")
@click.option(
    "--role",
    "roles",
    required=True,
    multiple=True,
    metavar="ROLE",
    help="writer, reader, officer, approver, auditor or admin. Repeat it for several.",
)
@click.option(
    "--kind",
    type=click.Choice(["person", "agent"]),
    help="What the holder is.  [default: agent if they write and at most read besides, else person]",
)
@click.option("--days", default=90, show_default=True, help="How long it lasts.")
@by_option
@click.pass_obj
def create(
    place: Place,
    name: str,
    roles: tuple[str, ...],
    kind: Literal["person", "agent"] | None,
    days: int,
    by: str | None,
) -> None:
    """Print a new token, with which NAME acts in this tenant. It cannot be shown again.

    \b
    Examples:
      cenotaph token create support-bot --role writer --role reader
      cenotaph --tenant north token create olga@example.org --role officer --days 30
    """
    with place.open() as store:
        issued = store.governance.tokens.issue(name, roles, actor=by, kind=kind, days=days)
    output.result(issued, issued.secret)
    note(f"Its id is {issued.id}. Keep the token now: only its digest is stored.")
    if issued.status != "active":
        note(f"It works once it is approved: cenotaph approvals grant {issued.intent}")
        sys.exit(NOT_DONE)


@token.command("list")
@click.pass_obj
def list_tokens(place: Place) -> None:
    """Show every token that was issued in this tenant.

    \b
    Example:
      cenotaph token list
    """
    with place.open(read_only=True) as store:
        tokens = store.governance.tokens.list()
    output.listing(
        tokens,
        ("Id", "Status", "Expires", "Kind", "Roles", "Holder"),
        lambda it: (it.id, it.status, it.expires.date(), it.kind, ", ".join(it.roles), readable(it.holder)),
    )


@token.command()
@click.argument("token_id", metavar="ID")
@by_option
@click.pass_obj
def revoke(place: Place, token_id: str, by: str | None) -> None:
    """End a token, and its console sessions, on every replica at once.

    \b
    Example:
      cenotaph token revoke 5c0e7a3f91d2b846
    """
    with place.open() as store:
        store.governance.tokens.revoke(token_id, actor=by)
    output.result({"id": token_id.strip(), "status": "revoked"}, "The token is revoked.")


@click.command()
@click.pass_obj
def upgrade(place: Place) -> None:
    """Bring the store's tables up to this release.

    Opening it to write does so too. Run this as the tables' owner if writers' accounts may not change them.

    \b
    Example:
      PGUSER=cenotaph_owner cenotaph upgrade
    """
    from cenotaph.home import Home
    from cenotaph.storage import schema

    with closing(Home.open(place.home).of(place.tenant).database()) as database:
        schema.identify(database)
        upgraded = schema.upgrade(database)
    output.result({"upgraded": upgraded}, "The tables are upgraded." if upgraded else "The tables are up to date.")


COMMANDS: list[click.Command] = [serve, token, upgrade]
