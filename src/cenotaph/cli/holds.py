"""Commands about legal holds."""

from typing import Any

import click

from cenotaph.cli import output
from cenotaph.cli.common import Place, by_option, day, json_option, reason_option
from cenotaph.cli.output import readable, say


@click.group()
def hold() -> None:
    """Keep data from being removed, or a resource from being changed.

    \b
    Example:
      cenotaph hold place ada@example.org --reason "Claim 2027/14"
    """


@hold.command("place")
@click.argument("subject", required=False)
@click.option("--resource", metavar="NAME", help="Hold a resource in place of a subject.")
@click.option("--stream", metavar="NAME", help="Hold all that a stream has, whoever it is about.")
@click.option("--purpose", metavar="CODE", help="Hold one purpose: the subject's, or everyone's.")
@click.option("--review", type=day, metavar="DATE", help="When to look at it again. No hold ends by itself.")
@reason_option
@by_option
@json_option
@click.pass_obj
def place_(place: Place, /, subject: str | None, reason: str, by: str | None, as_json: bool, **terms: Any) -> None:
    """Place a hold.

    \b
    Example:
      cenotaph hold place ada@example.org --reason "Claim 2027/14"
    """
    with place.open() as store:
        position = store.governance.place_hold(subject, reason=reason, actor=by, **terms)
    if as_json:
        output.json_lines([{"hold": position}])
    else:
        say(f"Placed hold {position}.")


@hold.command()
@click.argument("number", metavar="HOLD", type=int)
@reason_option
@by_option
@click.pass_obj
def release(place: Place, number: int, reason: str, by: str | None) -> None:
    """Release a hold. An erasure that it kept then finishes by itself.

    \b
    Example:
      cenotaph hold release 318 --reason "Settled"
    """
    with place.open() as store:
        store.governance.release_hold(number, reason=reason, actor=by)
    say(f"Released hold {number}.")


@hold.command("list")
@json_option
@click.pass_obj
def list_holds(place: Place, as_json: bool) -> None:
    """Show the holds in force.

    \b
    Example:
      cenotaph hold list
    """
    with place.open(read_only=True) as store:
        found = store.governance.holds()
    if as_json:
        output.json_lines(found)
    else:
        rows = (
            (
                it.position,
                output.when(it.time),
                it.on,
                readable(it.name),
                it.purpose or "",
                it.review or "",
                readable(it.actor) or "",
                readable(it.reason),
            )
            for it in found
        )
        output.table(("Hold", "Placed (UTC)", "On", "Name", "Purpose", "Review", "By", "Reason"), rows)


COMMANDS = (hold,)
