"""Commands that back a store up, and bring it back without undoing an erasure."""

from pathlib import Path

import click

from cenotaph.cli import output
from cenotaph.cli.common import FILE, NEW_FILE, Place, by_option, confirm, yes_option
from cenotaph.cli.output import note


def _name_those_left_out(place: Place) -> None:
    from cenotaph.home import Home

    for tenant in Home.open(place.home).of(place.tenant).settings.placement:
        note(f"The tenant {tenant} is placed in another store, and is left out. Run this again with --tenant {tenant}.")


@click.command()
@click.option("--log", type=NEW_FILE, help="Write the log here, as a SQLite file. It holds no key.")
@click.option("--keys", type=NEW_FILE, help="Write the keys here. With Vault, this is a raft snapshot.")
@click.pass_obj
def backup(place: Place, log: Path | None, keys: Path | None) -> None:
    """Back up the log, the keys or both, for all tenants.

    Keep the two apart, and keep key backups briefly: together they still hold those forgotten since.

    \b
    Example:
      cenotaph backup --log /mnt/logs/monday.db --keys /mnt/safe/monday.keys
    """
    with place.open_store(read_only=True) as store, output.progress("Backing up"):
        store.backup(log=log, keys=keys)
    written = {what: str(file) for what, file in (("log", log), ("keys", keys)) if file}
    output.result(written, *(f"Wrote the {what} to {file}." for what, file in written.items()))
    _name_those_left_out(place)


@click.command()
@click.option("--log", type=FILE, help="A backup of the log.")
@click.option("--keys", type=FILE, help="A backup of the keys.")
@yes_option
@click.pass_obj
def restore(place: Place, log: Path | None, keys: Path | None, yes: bool) -> None:
    """Replace the log, the keys or both with backups, for all tenants.

    Stop everything that uses the store first. It serves nothing afterwards until `reconcile` has run.

    \b
    Example:
      cenotaph restore --log /mnt/logs/monday.db && cenotaph reconcile --all
    """
    from cenotaph.home import Home
    from cenotaph.store import Store

    home = Home.open(place.home).of(place.tenant)
    if (log or keys) and not yes:
        if keys and home.settings.keys == "vault":
            note("This replaces ALL of Vault, with every other application's secrets and tokens.")
        note(f"{'Events' if log else 'Keys'}{' and keys' if log and keys else ''} newer than the backup will be lost.")
        confirm("Restore?")
    with output.progress("Restoring"):
        Store.restore(home.path, log=log, keys=keys)
    there = "" if place.tenant == "default" else f" --tenant {place.tenant}"
    advice = f"Now run `cenotaph{there} reconcile --all`, which applies the erasures made since."
    output.result({"status": "restored"}, f"Restored. {advice}")


@click.command()
@click.option("--all", "every", is_flag=True, help="Every tenant.")
@click.option(
    "--accept-lost-keys",
    is_flag=True,
    help="Go on although keys are missing. What they sealed reads as lost.",
)
@by_option
@click.pass_obj
def reconcile(place: Place, every: bool, accept_lost_keys: bool, by: str | None) -> None:
    """After a restore, apply the ledger's erasures again and put the restore on the record.

    \b
    Example:
      cenotaph reconcile --all
    """
    with place.open_store() as store:
        tenants = store.tenants(vanished=True) if every else [place.tenant]
    for tenant in tenants:
        with place._replace(tenant=tenant).open_store() as store:
            store.unlock()
            with output.progress(f"Reconciling {tenant}") as progress:
                done = store.reconcile(actor=by, accept_lost_keys=accept_lost_keys, progress=progress)
        counts: dict[str, object] = {
            "  Size of the abandoned checkpoint": done.abandoned,
            "  Erasures applied again": done.erasures,
            "  Keys destroyed again": done.keys_destroyed,
            "  Keys lost": done.keys_lost,
        }
        recorded = f"Tenant {tenant} is reconciled, and the restore is recorded at position {done.position}."
        lines = (
            [recorded, *output.labelled(counts)] if done.restored else [f"Tenant {tenant} has nothing to reconcile."]
        )
        output.result(output.fields(done, tenant=tenant), *lines)
    if every:
        _name_those_left_out(place)


COMMANDS = (backup, restore, reconcile)
