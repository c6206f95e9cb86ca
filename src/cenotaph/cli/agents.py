"""Commands that read agent runs."""

from typing import TYPE_CHECKING, Any

import click

from cenotaph.cli import output
from cenotaph.cli.common import Place
from cenotaph.cli.output import note, readable, say
from cenotaph.cli.resuming import fork, resume, settle

if TYPE_CHECKING:
    from cenotaph.agents import Entry, History, RunInfo

_GIST = 160


def _line(entry: "Entry") -> str:
    text = " ".join(entry.text[: 2 * _GIST].split())
    return f"{entry.title}  {text[:_GIST]}{'…' * (len(text) > _GIST)}".rstrip()


def _event(past: "History", entry: "Entry") -> tuple[object, ...]:
    text = "  " * past.depth(entry) + _line(entry)
    return entry.position, output.when(entry.time), "shared" * past.inherited(entry), text


def _run(run: "RunInfo") -> tuple[object, ...]:
    about, started = readable(run.subjects) or "-", output.when(run.started)
    return run.position, run.name, run.status, started, run.events, about, "fork" * bool(run.parent)


@click.command()
@click.argument("run", required=False)
@click.option("--subject", metavar="ID", help="Only this person's runs.")
@click.option("--before", type=click.IntRange(1), metavar="POSITION", help="Only runs that began before this.")
@click.option("--limit", type=click.IntRange(1), default=20, show_default=True, help="How many runs.")
@click.pass_obj
def runs(place: Place, run: str | None, subject: str | None, before: int | None, limit: int) -> None:
    """List agent runs, newest first, or show all that happened in one.

    RUN is a run's name, or the id or position of any event in it.

    \b
    Examples:
      cenotaph runs --subject ada@example.org
      cenotaph runs brief-1
    """
    from cenotaph import agents

    with place.open(read_only=True) as store:
        past = None if run is None else agents.history(store, run)
        found = [] if past else agents.runs(store, limit=limit, before=before, subject=subject)
    if output.wants_json():
        shown = (each.to_dict() | {"inherited": past.inherited(each)} for each in past.entries) if past else None
        output.json_lines(shown or (each.to_dict() for each in found))
    elif past:
        output.table(("Position", "Time", "", "Event"), (_event(past, each) for each in past.entries))
    else:
        output.table(("Position", "Run", "Status", "Started", "Events", "Subjects", ""), map(_run, found))


@click.command()
@click.argument("event")
@click.option("--all", "whole", is_flag=True, help="Go on past the user's message, to the very first cause.")
@click.pass_obj
def trace(place: Place, event: str, whole: bool) -> None:
    """Show why an event happened: its causes from the user's message on, and what else each led to.

    EVENT is a position or an id.

    \b
    Example:
      cenotaph trace 412
    """
    from cenotaph import agents

    with place.open(read_only=True) as store:
        links = agents.trace(store, event, whole=whole)
    if output.wants_json():
        output.json_lines(each.to_dict() for each in links)
        return
    width = len(str(max(each.entry.position for each in links))) + 1
    for link in links:
        say(f"{link.entry.position:>{width}} ● {_line(link.entry)}")
        asides = [(each.position, _line(each)) for each in link.branches]
        for chapter in link.intent.story if link.intent else ():
            asides.append((chapter.position, f"{readable(chapter.actor) or 'Someone'}: {chapter.summary}"))
        for position, text in sorted(asides):
            say(f"{'':>{width}} ├─ {position} {text}")


@click.command()
@click.argument("run")
@click.option("--at", type=click.IntRange(0), metavar="POSITION", help="As of this position.  [default: the end]")
@click.option("--agent", metavar="NAME", help="Only what this agent sees.")
@click.option("--turns", type=click.IntRange(1), metavar="N", help="Only the latest turns.")
@click.option("--budget", type=click.IntRange(1), metavar="N", help="At most this many characters.")
@click.option("--results", type=click.IntRange(0), metavar="N", help="Mask all but the latest tool results.")
@click.option("--form", type=click.Choice(["openai", "anthropic"]), help="The form of the messages in JSON.")
@click.pass_obj
def context(place: Place, /, run: str, at: int | None, agent: str | None, form: str | None, **limits: Any) -> None:
    """Show what a model is given for a run or an imported conversation.

    At the position of a model call, and with no option that shapes it, this is that call's exact request.

    \b
    Examples:
      cenotaph context brief-1 --at 412
      cenotaph context brief-1 --agent writer --turns 5 --form anthropic --json
    """
    from cenotaph import agents
    from cenotaph.agents.contexts import project
    from cenotaph.agents.entries import shown

    with place.open(read_only=True) as store:
        past = agents.history(store, run)
        exact = agent is None and set(limits.values()) == {None}
        if exact and at in past.index and (entry := past.entries[past.index[at]]).known("context"):
            built = agents.request(store, entry.position)
            note(f"The request of the model call at position {at}.")
        else:
            built = project(past, at, agent, agents.Window(**limits))
    if not built.intact:
        note(f"Not as it was recorded: some of it was revised, or cannot be read ({len(built.withheld):,} events).")
    if output.wants_json():
        output.json_lines([built.to_dict(form)])
        return
    for message in built.openai():
        say(f"{message['role']}:")
        lines = shown(message.get("content") or "").splitlines()
        for line in (*lines, *(f"calls {shown(call)}" for call in message.get("tool_calls") or ())):
            say(f"  {line}".rstrip())


@click.command()
@click.argument("left")
@click.argument("right")
@click.pass_obj
def diff(place: Place, left: str, right: str) -> None:
    """Compare two runs: what one did that the other did not, or did otherwise.

    \b
    Example:
      cenotaph diff brief-1 brief-1-terse
    """
    from cenotaph import agents
    from cenotaph.agents.entries import shown

    with place.open(read_only=True) as store:
        found = agents.diff(store, left, right)
    if output.wants_json():
        output.json_lines(each.to_dict() for each in found)
        return
    if not found:
        say("The runs do not differ.")
    for each in found:
        sides = [side for side in (each.left, each.right) if side]
        where = f" in {shown(each.step)}" if each.step else ""
        say(f"{each.change} at {' and '.join(str(side.position) for side in sides)}{where}: {sides[-1].title}")
        for field, (old, new) in each.fields.items():
            say(f"  - {field}: {shown(old)}")
            say(f"  + {field}: {shown(new)}")
        if len(sides) == 1 and sides[0].text:
            say(f"  {'-' if each.left else '+'} {sides[0].text}")


COMMANDS = (runs, trace, context, resume, fork, settle, diff)
