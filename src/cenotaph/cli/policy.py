"""Commands about policy sets. SET is a folder, or one of the shipped sets: embedded or four-eyes."""

import sys
from collections.abc import Mapping

import click

from cenotaph.cli import output
from cenotaph.cli.common import FAILED, Place, by_option
from cenotaph.cli.governance import show_replay
from cenotaph.cli.output import say

set_argument = click.argument("where", metavar="SET")


def _document(about: Mapping[str, object], name: str, text: str, *heading: str) -> None:
    if output.wants_json():
        output.json_lines([{**about, name: text}])
    else:
        for line in (*heading, *text.splitlines()):
            say(line.expandtabs())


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
    from cenotaph.governance.policy_files import load_policies

    found = load_policies(where)
    summary = {"policies": list(found.policies), "digest": found.digest.hex()}
    if schema:
        _document(summary, "schema", found.schema)
    else:
        output.result(summary, f"OK: {len(found.policies)} policies, digest {found.digest.hex()}.")


@policy.command()
@set_argument
def test(where: str) -> None:
    """Run the cases in a set's tests.toml.

    \b
    Example:
      cenotaph policy test ./policies
    """
    from cenotaph.governance import policy_tests

    tried = policy_tests.run(where)
    failed = [each for each in tried if not each.passed]
    if output.wants_json():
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
@click.pass_obj
def simulate(place: Place, where: str) -> None:
    """Show which past decisions a draft would change. It writes nothing.

    \b
    Example:
      cenotaph policy simulate ./policies
    """
    with place.open_store(read_only=True) as store:
        store.unlock()
        with output.progress("Simulating") as progress:
            found = store.governance.simulate(where, progress=progress)
    show_replay(found, "Would change")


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
        done = store.governance.activate(where, actor=by, reason=reason)
        digest = store.governance.policies().digest.hex()
    output.result({"status": "active", "digest": digest, "intent": done.id}, f"The policy set {digest} is in force.")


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
    digest = active.digest.hex()
    _document({"policies": list(active.policies), "digest": digest}, "source", active.text, f"// Digest {digest}", "")


COMMANDS = (policy,)
