"""Commands about legal holds."""

from typing import TYPE_CHECKING, Any

import click

from cenotaph.cli import output
from cenotaph.cli.common import Place, by_option, day, reason_option
from cenotaph.cli.output import readable

if TYPE_CHECKING:
    from cenotaph.governance.administration import ActiveHold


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
@click.pass_obj
def place_(place: Place, /, subject: str | None, reason: str, by: str | None, **terms: Any) -> None:
    """Place a hold.

    \b
    Example:
      cenotaph hold place ada@example.org --reason "Claim 2027/14"
    """
    with place.open() as store:
        position = store.governance.place_hold(subject, reason=reason, actor=by, **terms)
    output.result({"hold": position}, f"Placed hold {position}.")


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
        done = store.governance.release_hold(number, reason=reason, actor=by)
    output.result({"status": "released", "hold": number, "intent": done.id}, f"Released hold {number}.")


@hold.command("list")
@click.pass_obj
def list_holds(place: Place) -> None:
    """Show the holds in force.

    \b
    Example:
      cenotaph hold list
    """
    with place.open(read_only=True) as store:
        found = store.governance.holds()
    output.listing(found, ("Hold", "Placed (UTC)", "On", "Name", "Purpose", "Review", "By", "Reason"), _row)


def _row(it: "ActiveHold") -> tuple[object, ...]:
    terms = it.on, readable(it.name), it.purpose or "", it.review or ""
    return it.position, output.when(it.time), *terms, readable(it.actor) or "", readable(it.reason)


COMMANDS = (hold,)
