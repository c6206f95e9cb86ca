"""Commands about how long data is kept, and who it was passed to."""

import sys
from collections.abc import Iterable
from pathlib import Path

import click

from cenotaph.cli import output
from cenotaph.cli.common import FILE, NOT_DONE, Place, by_option, confirm, reason_option, yes_option
from cenotaph.cli.erasures import conclude
from cenotaph.cli.output import counted, note


@click.group()
def retention() -> None:
    """Set how long data is kept, and expire what is past its time.

    \b
    Examples:
      cenotaph retention set retention.toml --reason "Policy of 2027"
      cenotaph retention plan
    """


@retention.command("set")
@click.argument("file", type=FILE)
@reason_option
@by_option
@click.pass_obj
def set_(place: Place, file: Path, reason: str, by: str | None) -> None:
    """Put the rules in a TOML file in place of all earlier ones. Nothing expires until `apply`.

    Each [[rule]] has keep_days, minimum_days or both, and may name a purpose and a type.

    \b
    Example:
      cenotaph retention set retention.toml --reason "Policy of 2027"
    """
    from cenotaph.privacy.retention import load_rules

    rules = load_rules(file)
    with place.open() as store:
        done = store.privacy.retention.set(rules, reason=reason, actor=by)
    output.result(
        {"status": "in_force", "rules": len(rules), "intent": done.id},
        f"In force: {counted(len(rules), 'rule')}. `cenotaph retention plan` shows what would expire.",
    )


@retention.command()
@click.pass_obj
def show(place: Place) -> None:
    """Show the rules in force.

    \b
    Example:
      cenotaph retention show
    """
    with place.open(read_only=True) as store:
        rules = store.privacy.retention.rules()
    output.listing(
        rules,
        ("Purpose", "Type", "At least (days)", "At most (days)"),
        lambda it: (it.purpose or "any", it.type or "any", str(it.minimum_days or "-"), str(it.keep_days or "-")),
    )


@retention.command()
@click.pass_obj
def plan(place: Place) -> None:
    """Show what is past its time.

    \b
    Example:
      cenotaph retention plan
    """
    with place.open(read_only=True) as store, output.progress("Planning") as progress:
        due = store.privacy.retention.plan(progress=progress)
    headings = "Purpose", "Type", "Would go", "Kept"
    output.listing(due, headings, lambda it: (it.purpose or "-", it.type, it.records, it.kept))


@retention.command()
@by_option
@yes_option
@click.pass_obj
def apply(place: Place, by: str | None, yes: bool) -> None:
    """Purge what is past its time, and destroy the keys that then protect nothing.

    The service does this daily. Without it, schedule this command.

    \b
    Example:
      cenotaph retention apply --yes
    """
    with place.open() as store:
        store.unlock()
        if not yes and (count := sum(each.records for each in store.privacy.retention.plan())):
            note(f"This purges {counted(count, 'record')}, and cannot be undone.")
            confirm("Expire them?")
        with output.progress("Expiring") as progress:
            done = store.privacy.retention.apply(actor=by, progress=progress)
    conclude(done)


@click.group()
def recipients() -> None:
    """Keep the register of those who get the data, and tell them of erasures.

    \b
    Example:
      cenotaph recipients add crm --url https://crm.example.org/erasures --purpose marketing
    """


@recipients.command()
@click.argument("name")
@click.option("--url", metavar="URL", help="Where to send signed notices. Without it, you tell them yourself.")
@click.option("--purpose", "purposes", multiple=True, metavar="CODE", help="Of the data that they get.  [default: all]")
@by_option
@click.pass_obj
def add(place: Place, name: str, url: str | None, purposes: tuple[str, ...], by: str | None) -> None:
    """Register a recipient, or change one. NAME is a short code, and appears on certificates.

    \b
    Example:
      cenotaph recipients add crm --url https://crm.example.org/erasures
    """
    with place.open_store() as store:
        done = store.privacy.recipients.add(name, url=url, purposes=purposes, actor=by)
    output.result({"status": "registered", "intent": done.id}, f"Registered {name}.")


@recipients.command()
@click.argument("name")
@by_option
@click.pass_obj
def remove(place: Place, name: str, by: str | None) -> None:
    """Stop telling a recipient.

    \b
    Example:
      cenotaph recipients remove crm
    """
    with place.open_store() as store:
        done = store.privacy.recipients.remove(name, actor=by)
    output.result({"status": "removed", "intent": done.id}, f"Removed {name}.")


@recipients.command("list")
@click.pass_obj
def list_(place: Place) -> None:
    """Show the recipients, and the erasures that each has not acknowledged.

    \b
    Example:
      cenotaph recipients list
    """
    with place.open(read_only=True) as store:
        found, owed = store.privacy.recipients.list(), store.privacy.recipients.outstanding()
    owes = {it.name: [each.erasure for each in owed if each.recipient == it.name] for it in found}
    output.listing(
        (output.fields(it) | {"unacknowledged": owes[it.name]} for it in found),
        ("Name", "Purposes", "Unacknowledged", "URL"),
        lambda it: (
            it["name"],
            _listed(it["purposes"]) or "all",
            _listed(it["unacknowledged"]) or "-",
            it["url"] or "-",
        ),
    )


def _listed(values: Iterable[object]) -> str:
    return ", ".join(map(str, values))


@recipients.command()
@click.pass_obj
def notify(place: Place) -> None:
    """Send again the notices that were not acknowledged.

    The service does this by itself. Without it, schedule this command daily.

    \b
    Example:
      cenotaph recipients notify
    """
    with place.open() as store:
        store.privacy.recipients.notify()
        owed = store.privacy.recipients.outstanding()
    lines = [f"{each.recipient} has not acknowledged erasure {each.erasure}." for each in owed]
    output.result({"unacknowledged": owed}, *(lines or ["Every notice is acknowledged."]))
    if owed:
        sys.exit(NOT_DONE)


@recipients.command()
@click.argument("erasure", type=int)
@click.argument("name")
@by_option
@click.pass_obj
def acknowledge(place: Place, erasure: int, name: str, by: str | None) -> None:
    """Record that a recipient confirmed an erasure by other means.

    \b
    Example:
      cenotaph recipients acknowledge 5547 printers
    """
    with place.open() as store:
        store.privacy.recipients.acknowledge(erasure, name, actor=by)
    output.result({"status": "acknowledged"}, "Recorded. A certificate that is issued from now on shows it.")


COMMANDS = (retention, recipients)
