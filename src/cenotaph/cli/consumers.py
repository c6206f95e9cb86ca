"""Commands about what reads the log: projections and subscriptions."""

import sys
from typing import TYPE_CHECKING

import click

from cenotaph.cli import output
from cenotaph.cli.common import FAILED, Place, confirm, yes_option
from cenotaph.cli.output import note

if TYPE_CHECKING:
    from cenotaph.projections.manager import Listed
    from cenotaph.store import Store


def _chosen(store: "Store", names: tuple[str, ...]) -> tuple[str, ...]:
    if not (chosen := names or tuple(store.projections.names())):
        note("The settings name no projection.")
    return chosen


@click.group()
def projection() -> None:
    """List, rebuild, verify and drop the projections that the settings name.

    \b
    Example:
      cenotaph projection verify
    """


@projection.command("list")
@click.pass_obj
def list_(place: Place) -> None:
    """Show each projection, and whether an erasure is waiting for it.

    \b
    Example:
      cenotaph projection list
    """
    with place.open_store(read_only=True) as store:
        found = list(store.projections.describe())
    output.listing(found, ("Name", "Kind", "Version", "Position", "Note"), _projection_row)


def _projection_row(it: "Listed") -> tuple[object, ...]:
    return it.name, it.kind, it.version or "no code here", it.position or "-", "an erasure waits for it" * it.holding_up


@projection.command()
@click.argument("names", nargs=-1)
@click.pass_obj
def rebuild(place: Place, names: tuple[str, ...]) -> None:
    """Replay projections from the start: those named, or all.

    \b
    Example:
      cenotaph projection rebuild orders
    """
    with place.open_store() as store:
        store.unlock()
        for name in _chosen(store, names):
            with output.progress(f"Rebuilding {name}"):
                store.projections.get(name).rebuild()
            output.result({"status": "rebuilt", "name": name}, f"Rebuilt {name}.")


@projection.command()
@click.argument("names", nargs=-1)
@click.pass_obj
def verify(place: Place, names: tuple[str, ...]) -> None:
    """Replay projections, and compare a hash of the result with one of the state that they keep.

    \b
    Example:
      cenotaph projection verify orders
    """
    with place.open_store() as store:
        store.unlock()
        with output.progress("Replaying"):
            results = [store.projections.get(name).verify() for name in _chosen(store, names)]
    for each in results:
        output.result(
            output.fields(each, ok=each.matches),
            f"OK: {each.name} at position {each.position:,} has the hash {each.kept}."
            if each.matches
            else f"FAILED: {each.name} has the hash {each.kept}, and a replay gives {each.replayed}. Rebuild it.",
        )
    if not all(each.matches for each in results):
        sys.exit(FAILED)


@projection.command()
@click.argument("name")
@yes_option
@click.pass_obj
def drop(place: Place, name: str, yes: bool) -> None:
    """Delete a retired projection's tables or snapshots, so that erasures stop waiting for it.

    \b
    Example:
      cenotaph projection drop orders
    """
    if not yes:
        confirm(f"Delete the state of {output.inert(name)}?")
    with place.open_store() as store:
        store.projections.drop(name)
    output.result({"status": "dropped", "name": name}, f"Dropped {name}.")


@click.command()
@click.pass_obj
def subscriptions(place: Place) -> None:
    """List the named subscriptions, how far behind they are, and what they have parked.

    \b
    Example:
      cenotaph subscriptions --json
    """
    with place.open_store(read_only=True) as store:
        found = store.subscriptions()
    output.listing(
        found,
        ("Name", "Position", "Behind", "Parked"),
        lambda it: (it.name, it.position, it.behind, ", ".join(f"{one.position} ({one.error})" for one in it.parked)),
    )


COMMANDS = (projection, subscriptions)
