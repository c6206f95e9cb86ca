"""Commands about event types and their versions."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cenotaph.cli import output
from cenotaph.cli.common import FAILED, FILE, NEW_FILE, Place, require_folder
from cenotaph.cli.output import counted, note
from cenotaph.errors import InputError

if TYPE_CHECKING:
    from cenotaph.schema.registry import Registry

registry_option = click.option(
    "--registry", metavar="MODULE:NAME", help="Load this from the current folder, in place of what the settings name."
)
upcasters_option = click.option("--upcasters", type=FILE, help="With --registry: a TOML file of further steps.")


def _registry(place: Place, reference: str | None, upcasters: Path | None) -> "Registry":
    from cenotaph.application import Application, load_registry, resolve
    from cenotaph.home import Home

    if reference or upcasters:
        return load_registry(resolve(reference, [Path()]) if reference else [], upcasters)
    registry = Application(Home.open(place.home), None, None).registry
    if registry is None:
        raise InputError("the settings name no registry: set `registry` in cenotaph.toml, or pass --registry")
    return registry


@click.group()
def schema() -> None:
    """List, export and check event types.

    \b
    Examples:
      cenotaph schema export --out schemas.json
      cenotaph schema check --against schemas.json
    """


@schema.command("list")
@click.pass_obj
def list_(place: Place) -> None:
    """Show each type and version that the log holds or the registry knows.

    \b
    Example:
      cenotaph schema list
    """
    with place.open_store(read_only=True) as store:
        stored, registry = store.stored_types(), store.registry
    rows = []
    for name, version in sorted({*stored, *(registry.current.items() if registry else ())}):
        if registry is None or name not in registry.known:
            state = "not registered"
        elif registry.current.get(name) == version:
            state = "current"
        else:
            state = "upcast" if registry.reads(name, version) else "no path"
        rows.append({"type": name, "version": version, "events": stored.get((name, version), 0), "state": state})
    output.listing(rows, ("Type", "Version", "Events", "State"), lambda row: tuple(row.values()))


@schema.command()
@click.option("--out", type=NEW_FILE, help="Write it here.  [default: print it]")
@registry_option
@upcasters_option
@click.pass_obj
def export(place: Place, out: Path | None, registry: str | None, upcasters: Path | None) -> None:
    """Write each type's JSON Schema, and a map of which fields are personal under which purpose.

    \b
    Example:
      cenotaph schema export --out schemas.json
    """
    import msgspec

    from cenotaph import files
    from cenotaph.schema import checking

    exported = checking.export(_registry(place, registry, upcasters))
    text = msgspec.json.format(msgspec.json.encode(exported)) + b"\n"
    if out:
        require_folder(out)
        files.write(out, text)
        output.result({"file": str(out), "types": len(exported.types)}, f"Wrote the schemas to {out}.")
    elif output.wants_json():
        output.json_lines([exported])
    else:
        sys.stdout.buffer.write(text)


@schema.command()
@click.option("--against", type=FILE, help="An earlier export.  [default: schemas.json, if it is here]")
@registry_option
@upcasters_option
@click.pass_obj
def check(place: Place, against: Path | None, registry: str | None, upcasters: Path | None) -> None:
    """Fail if a model changed without a new version, or a stored version has no path to today's.

    \b
    Example:
      cenotaph schema check --registry shop.events:registry --against schemas.json
    """
    from cenotaph.errors import SchemaError
    from cenotaph.home import SETTINGS
    from cenotaph.schema import checking

    against = against or next(Path().glob("schemas.json"), None)
    stored: set[tuple[str, int]] = set()
    if has_store := (place.home / SETTINGS).exists():
        with place.open_store(read_only=True) as store:
            tenants = store.tenants()
        for tenant in tenants:
            with place._replace(tenant=tenant).open_store(read_only=True) as store:
                stored |= store.stored_types().keys()
    elif not against:
        raise InputError("there is neither a store nor an export to check against: pass --against FILE")
    earlier = checking.load(against) if against else None
    try:
        today = _registry(place, registry, upcasters)
        problems = list(checking.problems(today, earlier, sorted(stored)))
    except SchemaError as error:
        problems = [str(error)]
    if earlier is None:
        note("Without an earlier export, a model that changed cannot be noticed: pass --against FILE.")
    elif not problems and (new := checking.unrecorded(today, earlier)):
        note(f"{against} does not have today's {', '.join(new)}: export again, or changes to them will pass.")
    compared = " and ".join([*([str(against)] if against else []), *(["the log"] if has_store else [])])
    lines = [f"FAILED: {each}" for each in problems] or [
        f"OK: {counted(len(today.current), 'type')} checked against {compared}."
    ]
    output.result({"ok": not problems, "problems": problems}, *lines)
    if problems:
        sys.exit(FAILED)


COMMANDS = (schema,)
