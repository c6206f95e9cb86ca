"""Commands about policy sets. SET is a folder, or one of the shipped sets: embedded or four-eyes."""

import sys

import click

from cenotaph.cli import output
from cenotaph.cli.common import FAILED, Place, by_option, json_option
from cenotaph.cli.governance import show_replay
from cenotaph.cli.output import say

set_argument = click.argument("where", metavar="SET")


@click.group()
def policy() -> None:
    """Check, try out and activate Cedar policies.

    SET is a folder, or one of the shipped sets: embedded or four-eyes.

    \b
    Examples:
      cenotaph policy test ./policies && cenotaph policy simulate ./policies
      cenotaph policy activate four-eyes
    """


@policy.command()
@set_argument
@click.option("--schema", is_flag=True, help="Print the Cedar schema that the set was checked against.")
def check(where: str, schema: bool) -> None:
    """Parse a set, and validate it against its schema.

    \b
    Example:
      cenotaph policy check ./policies
    """
    from cenotaph.governance.policy import load_policies

    found = load_policies(where)
    for line in (
        found.schema.splitlines() if schema else [f"OK: {len(found.ids)} policies, digest {found.digest.hex()}."]
    ):
        say(line)


@policy.command()
@set_argument
@json_option
def test(where: str, as_json: bool) -> None:
    """Run the cases in a set's tests.toml.

    \b
    Example:
      cenotaph policy test ./policies
    """
    from cenotaph.governance import policy_tests

    tried = policy_tests.run(where)
    failed = [each for each in tried if not each.passed]
    if as_json:
        output.json_lines({"name": each.name, "ok": each.passed, **each.answer._asdict()} for each in tried)
    else:
        for each in failed:
            got = f"{each.answer.verdict} ({', '.join((each.answer.cause, *each.answer.policies))})"
            say(f"FAILED: {each.name}: expected {each.expected}, got {got}")
        say(f"{len(tried) - len(failed)} of {len(tried)} cases hold.")
    if failed:
        sys.exit(FAILED)


@policy.command()
@set_argument
@json_option
@click.pass_obj
def simulate(place: Place, where: str, as_json: bool) -> None:
    """Show which past decisions a draft would change. It writes nothing.

    \b
    Example:
      cenotaph policy simulate ./policies
    """
    with place.open_store(read_only=True) as store:
        store.unlock()
        with output.progress("Simulating") as progress:
            found = store.governance.simulate(where, progress=progress)
    show_replay(found, as_json, "Would change")


@policy.command()
@set_argument
@click.option("--reason", metavar="TEXT", help="Why, for the record.")
@by_option
@click.pass_obj
def activate(place: Place, where: str, reason: str | None, by: str | None) -> None:
    """Put a set in force. The set that is in force decides whether that may be done.

    \b
    Example:
      cenotaph policy activate ./policies --reason "Cap refunds"
    """
    with place.open_store() as store:
        store.governance.activate(where, actor=by, reason=reason)
        say(f"The policy set {store.governance.policies().digest.hex()} is in force.")


@policy.command()
@click.pass_obj
def show(place: Place) -> None:
    """Print the policies in force.

    \b
    Example:
      cenotaph policy show
    """
    with place.open_store(read_only=True) as store:
        active = store.governance.policies()
    for line in (f"// Digest {active.digest.hex()}", "", *active.text.splitlines()):
        say(line)


COMMANDS = (policy,)
