"""Commands that set up and look after a store."""

import os

import click

from cenotaph.cli import output
from cenotaph.cli.common import Place, by_option
from cenotaph.cli.output import counted, note
from cenotaph.errors import InputError


@click.command()
@click.option("--db", metavar="URL", help="A postgresql:// URL.  [default: SQLite in the home folder]")
@click.option("--keys", type=click.Choice(["local", "vault"]), help="Where keys are kept.  [default: local]")
@click.option("--ledger", type=click.Path(file_okay=False), help="The erasure ledger's folder.  [default: in the home]")
@click.option("--passphrase", "ask", is_flag=True, help="Ask for a passphrase to protect local keys with.")
@click.option("--policies", metavar="SET", help="embedded, four-eyes or a folder.  [default: the store's, or embedded]")
@click.option("--vault-mount", metavar="PREFIX", help="The prefix of the Vault mounts.  [default: cenotaph]")
@click.pass_obj
def init(
    place: Place,
    db: str | None,
    keys: str | None,
    ledger: str | None,
    ask: bool,
    policies: str | None,
    vault_mount: str | None,
) -> None:
    """Make a store, or add a tenant to one.

    Vault is reached through VAULT_ADDR, VAULT_TOKEN and the rest, as the vault command reads them.

    \b
    Examples:
      cenotaph init
      cenotaph init --db postgresql://cenotaph@db/cenotaph --keys vault --ledger /mnt/ledger
      cenotaph --tenant north init
    """
    from cenotaph.home import SETTINGS, without_secrets
    from cenotaph.keys.settings import VaultSettings
    from cenotaph.store import Store

    if (ask and keys == "vault") or (vault_mount and keys != "vault"):
        raise InputError("--passphrase is for local keys, and --vault-mount for --keys vault")
    if (place.home / SETTINGS).exists() and not (db or keys or ledger or ask):
        store, made = place.open_store(), f"Added the tenant {place.tenant} to the store"
    else:
        passphrase = (
            click.prompt("New passphrase", hide_input=True, confirmation_prompt=True, err=True) if ask else None
        )
        vault = VaultSettings(mount=vault_mount) if vault_mount else None
        store = Store.create(
            place.home,
            db=db,
            keys=keys or "local",
            tenant=place.tenant,
            ledger=ledger,
            vault=vault,
            policies=policies or "embedded",
            passphrase=passphrase,
        )
        made = None
    with store:
        if made and place.tenant in store.tenants():
            raise InputError(f"there is a store at {place.home} already, with the tenant {place.tenant}")
        store.add_tenant(policies)
        key = str(store.verifier_key())
    if db and db != without_secrets(db) and not os.environ.get("PGPASSWORD"):
        note("The database's password was not saved. Put it in PGPASSWORD or ~/.pgpass.")
    output.result(
        {"home": str(place.home.absolute()), "tenant": place.tenant, "verifier_key": key},
        f"{made or 'Made a store'} at {place.home}. Auditors will need its verifier key:",
        key,
    )


@click.command()
@click.pass_obj
def status(place: Place) -> None:
    """Show what the store holds, and whether anything is left to do.

    \b
    Example:
      cenotaph status --json
    """
    with place.open_store(read_only=True) as store:
        now, tenants = store.status(), store.tenants()
    unfinished = (
        f", {now.pending_erasures} unfinished: run `cenotaph erasures --finish`" if now.pending_erasures else ""
    )
    lines = output.labelled(
        {
            "Home": now.home,
            "Database": f"{now.db} (format {now.format})",
            "Keys": now.keys,
            "Tenant": now.tenant + (f" (of {', '.join(tenants)})" if len(tenants) > 1 else ""),
            "Events": now.events,
            "Streams": now.streams,
            "Subjects": now.subjects,
            "Erasures": f"{now.erasures:,}{unfinished}",
            "Checkpoint": f"covers {now.checkpoint:,} of {counted(now.records, 'record')}",
        }
    )
    output.result(now, *lines)


@click.command("rotate-keys")
@click.option(
    "--passphrase/--no-passphrase", "protect", default=None, help="With local keys: set a new one, or do without."
)
@by_option
@click.pass_obj
def rotate_keys(place: Place, protect: bool | None, by: str | None) -> None:
    """Give the tenant a new key, and a local key store a new master key. No record is rewritten.

    \b
    Example:
      cenotaph rotate-keys --passphrase
    """
    with place.open_store() as store:
        store.unlock()
        new = click.prompt("New passphrase", hide_input=True, confirmation_prompt=True, err=True) if protect else None
        store.rotate_keys(actor=by, passphrase="" if protect is False else new)
    output.result({"status": "rotated"}, "Rotated. Back up the keys now.")


@click.command("rotate-signers")
@by_option
@click.pass_obj
def rotate_signers(place: Place, by: str | None) -> None:
    """Retire the signing keys, and print the new verifier key. Older ones keep working.

    \b
    Example:
      cenotaph rotate-signers
    """
    with place.open_store() as store:
        key = str(store.rotate_signers(actor=by))
    output.result({"verifier_key": key}, key)
    note("Back up the keys now, and give the new verifier key to your witnesses.")


COMMANDS = (init, status, rotate_keys, rotate_signers)
