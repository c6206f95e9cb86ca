"""Commands that tell an intent's story, and decide those that wait."""

import sys
from typing import TYPE_CHECKING, Any

import click

from cenotaph.cli import output
from cenotaph.cli.common import FAILED, NOT_DONE, Place, by_option, confirm, reason_option, yes_option
from cenotaph.cli.output import note, readable, say

if TYPE_CHECKING:
    from cenotaph.client import Client
    from cenotaph.governance.evidence import Proposal
    from cenotaph.store import Store


def _summarise(store: "Store | Client", it: "Proposal", show: Any = say) -> None:
    from cenotaph.governance.declarations import OWN
    from cenotaph.privacy.legible import visible

    given = it.arguments if isinstance(it.arguments, dict) else None
    source = given.get("source") if given and it.action == "cenotaph.activate" else None
    arguments = (
        readable(it.arguments) if given is None else output.to_json({"digest": given["digest"]} if source else given)
    )
    waiting = it.status == "awaiting_approval"
    pairs = {
        "Intent": it.id,
        "Status": it.status.replace("_", " ") + (f" ({it.approvals} of {it.quorum})" if waiting else ""),
        "Action": it.action,
        "Actor": readable(it.actor),
        "Subject": readable(it.subjects),
        "Purpose": None if it.purpose == "default" or it.purpose.startswith("$") else it.purpose,
        "Resources": readable(it.resources),
        "Arguments": None if arguments == "{}" else arguments,
        "Reason": readable(it.reason),
        "Decision": it.why,
        "Policies": readable(it.policies),
        "Policy set": it.policy_set[:16],
        "Expires": f"{output.when(it.expires)} UTC"
        if it.expires and it.status in ("awaiting_approval", "approved", "allowed")
        else None,
    }
    output.facts({label: value and visible(str(value)) for label, value in pairs.items()}, show)
    if it.status in ("awaiting_approval", "approved") and given is not None and it.action.startswith(OWN):
        effects = store.privacy.effects(it)
        for line in effects and ["", *effects]:
            show(visible(line.expandtabs()))


def _tell(store: "Store | Client", it: "Proposal") -> None:
    if output.wants_json():
        output.json_lines([it])
        return
    _summarise(store, it)
    say("")
    for chapter in it.story:
        by = (
            f" by {readable(chapter.actor)}"
            if chapter.actor and chapter.kind in ("intent", "approval", "revocation")
            else ""
        )
        say(f"{chapter.position:>6}  {output.when(chapter.time)}  {chapter.kind}{by}: {chapter.summary}")
        details = chapter.details
        if chapter.kind == "decision" and isinstance(details, dict):
            details = (details["context"] or {}) | details["inputs"] or None
        if details is not None and chapter.kind != "intent":
            say(f"{'':>29}{output.to_json(details) if isinstance(details, dict | list) else readable(details)}")


@click.command()
@click.argument("intent")
@click.pass_obj
def explain(place: Place, intent: str) -> None:
    """Tell an intent's story, from proposal to outcome. INTENT is its id or its position.

    \b
    Examples:
      cenotaph explain 01a2d558-fbe1-7853-b04e-b0837a1f2ae9
      cenotaph approvals show 412 --json
    """
    with place.open(read_only=True) as store:
        _tell(store, store.governance.explain(intent))


@click.group()
def approvals() -> None:
    """Decide the intents that wait for a person.

    \b
    Examples:
      cenotaph approvals list
      cenotaph approvals grant 412 --reason "Checked with the customer"
    """


approvals.add_command(explain, "show")


@approvals.command("list")
@click.pass_obj
def list_(place: Place) -> None:
    """Show what awaits approval, oldest first.

    \b
    Example:
      cenotaph approvals list
    """
    with place.open(read_only=True) as store:
        found = store.governance.approvals()
    output.listing(found, ("Intent", "Action", "Actor", "About", "Approvals", "Expires (UTC)", "Why"), _row)
    if any(it.status == "approved" for it in found):
        note("An interrupted operation has its approvals. Grant it again to carry it out.")


def _row(it: "Proposal") -> tuple[object, ...]:
    about = readable(it.subjects) or readable(it.resources) or ""
    approved = "interrupted" if it.status == "approved" else f"{it.approvals} of {it.quorum}"
    return it.position, it.action, readable(it.actor), about, approved, it.expires and output.when(it.expires), it.why


@approvals.command()
@click.argument("intent")
@reason_option
@by_option
@yes_option
@click.pass_obj
def grant(place: Place, intent: str, reason: str, by: str, yes: bool) -> None:
    """Approve an intent. It shows the exact arguments, and asks first.

    An erasure or a policy change is carried out as soon as it has its quorum. If that is interrupted, run this again.

    \b
    Example:
      cenotaph approvals grant 412 --reason "Checked with the customer"
    """
    with place.open() as store:
        if not yes:
            it = store.governance.explain(intent)
            # Anything else is refused below, and is not worth a question.
            if it.status in ("awaiting_approval", "approved"):
                _summarise(store, it, note)
                confirm("Approve exactly this?")
        done = store.governance.grant(intent, actor=by, reason=reason)
        unfinished = [each for each in store.erasures() if each.intent == done.id and each.status == "pending"]
    _report(done)
    if unfinished:
        note("The erasure is recorded, and not complete: see `cenotaph erasures`.")
        sys.exit(NOT_DONE)
    if done.status == "denied":
        sys.exit(FAILED)


@approvals.command()
@click.argument("intent")
@reason_option
@by_option
@click.pass_obj
def deny(place: Place, intent: str, reason: str, by: str) -> None:
    """Refuse an intent. One refusal ends it.

    \b
    Example:
      cenotaph approvals deny 412 --reason "Wrong recipient"
    """
    with place.open() as store:
        _report(store.governance.deny(intent, actor=by, reason=reason))


def _report(it: "Proposal") -> None:
    words = {
        "awaiting_approval": f"Recorded. It has {it.approvals} of the {it.quorum} approvals that it needs.",
        "approved": "Approved. Its actor can now go ahead.",
        "succeeded": "Approved, and carried out.",
    }
    output.result(it, words.get(it.status) or f"The intent is {it.status}. {it.why}")


COMMANDS = (approvals, explain)
