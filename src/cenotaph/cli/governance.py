"""Commands about actors, contracts and past decisions."""

import sys
from typing import TYPE_CHECKING, Any

import click

from cenotaph.cli import output
from cenotaph.cli.common import FAILED, Place, by_option, reason_option
from cenotaph.cli.output import counted, say

if TYPE_CHECKING:
    from cenotaph.governance.evidence import Replay


@click.group()
def governance() -> None:
    """Register actors, revoke contracts, and check past decisions.

    \b
    Example:
      cenotaph governance replay
    """


def show_replay(found: "Replay", heading: str) -> None:
    if output.wants_json():
        output.json_lines([found])
        return
    say(f"{counted(found.decisions, 'decision')} decided again. {heading}: {len(found.differences):,}.")
    if found.differences:
        rows = ((each.position, each.action, each.recorded, each.now, each.why) for each in found.differences)
        output.table(("Decision", "Action", "Was", "Now", "Why"), rows)
    if found.erased:
        say(f"Left out, because their inputs were erased: {counted(len(found.erased), 'intent')}.")
    if found.lost:
        say(f"Left out, because a key was lost in a restore: {counted(len(found.lost), 'intent')}.")


@governance.command()
@click.pass_obj
def replay(place: Place) -> None:
    """Decide every intent again from the log, and fail if a recorded decision differs.

    \b
    Example:
      cenotaph governance replay --json
    """
    with place.open_store(read_only=True) as store:
        store.unlock()
        with output.progress("Replaying") as progress:
            found = store.governance.replay(progress=progress)
    show_replay(found, "Differences")
    if found.differences:
        sys.exit(FAILED)


@governance.command()
@click.argument("name")
@click.option("--kind", type=click.Choice(["person", "agent"]), required=True, help="People outrank agents.")
@click.option("--trust", type=click.IntRange(0, 100), default=0, help="Among equals, the higher wins.")
@click.option("--role", "roles", multiple=True, metavar="CODE", help="For policies to test. May be repeated.")
@by_option
@click.pass_obj
def register(place: Place, name: str, kind: Any, trust: int, roles: tuple[str, ...], by: str | None) -> None:
    """Say what an actor is.

    \b
    Example:
      cenotaph governance register deploy-bot --kind agent --trust 40 --role deployer
    """
    with place.open() as store:
        done = store.governance.register(name, kind, trust=trust, roles=roles, actor=by)
    output.result({"status": "registered", "intent": done.id}, f"Registered {name}.")


@governance.command()
@click.argument("intent")
@reason_option
@by_option
@click.pass_obj
def revoke(place: Place, intent: str, reason: str, by: str | None) -> None:
    """End an unused contract, an intent that is waiting, or a task that outlived its contract.

    \b
    Example:
      cenotaph governance revoke 412 --reason "No longer needed"
    """
    with place.open() as store:
        output.result(store.governance.revoke(intent, actor=by, reason=reason), "Revoked.")


COMMANDS = (governance,)
