"""Commands for agent runs."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cenotaph.cli import output
from cenotaph.cli.common import FAILED, NOT_DONE, Place, json_option
from cenotaph.cli.output import note, readable, say

if TYPE_CHECKING:
    from cenotaph.agents import Activity, Backend, Entry

_GIST = 160

code_option = click.option(
    "--code", metavar="MODULE:FUNCTION", help="Today's program, sync or async. It is called with the run."
)
name_option = click.option("--name", metavar="NAME", help="The new run's name.  [default: made from the parent's]")
actor_option = click.option("--actor", metavar="NAME", help="Who acts, and proposes gated calls.  [default: as before]")


def _line(entry: "Entry") -> str:
    text = " ".join(entry.text[: 2 * _GIST].split())
    return f"{entry.title}  {text[:_GIST]}{'…' * (len(text) > _GIST)}".rstrip()


@click.command()
@click.argument("run", required=False)
@click.option("--subject", metavar="ID", help="Only this person's runs.")
@click.option("--before", type=click.IntRange(1), metavar="POSITION", help="Only runs that began before this.")
@click.option("--limit", type=click.IntRange(1), default=20, show_default=True, help="How many runs.")
@json_option
@click.pass_obj
def runs(place: Place, run: str | None, subject: str | None, before: int | None, limit: int, as_json: bool) -> None:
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
    if past and as_json:
        output.json_lines(each.to_dict() | {"inherited": past.inherited(each)} for each in past.entries)
    elif past:
        events = (
            (
                each.position,
                output.when(each.time),
                "shared" * past.inherited(each),
                "  " * past.depth(each) + _line(each),
            )
            for each in past.entries
        )
        output.table(("Position", "Time", "", "Event"), events)
    elif as_json:
        output.json_lines(each.to_dict() for each in found)
    else:
        rows = (
            (
                each.position,
                each.name,
                each.status,
                output.when(each.started),
                each.events,
                readable(each.subjects) or "-",
                "fork" * bool(each.parent),
            )
            for each in found
        )
        output.table(("Position", "Run", "Status", "Started", "Events", "Subjects", ""), rows)


@click.command()
@click.argument("event")
@click.option("--all", "whole", is_flag=True, help="Go on past the user's message, to the very first cause.")
@json_option
@click.pass_obj
def trace(place: Place, event: str, whole: bool, as_json: bool) -> None:
    """Show why an event happened: its causes from the user's message on, and what else each led to.

    EVENT is a position or an id.

    \b
    Example:
      cenotaph trace 412
    """
    from cenotaph import agents

    with place.open(read_only=True) as store:
        links = agents.trace(store, event, whole=whole)
    if as_json:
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
@json_option
@click.pass_obj
def context(
    place: Place, /, run: str, at: int | None, agent: str | None, form: str | None, as_json: bool, **limits: Any
) -> None:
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
    if as_json:
        output.json_lines([built.to_dict(form)])
        return
    for message in built.openai():
        say(f"{message['role']}:")
        lines = shown(message.get("content") or "").splitlines()
        for line in (*lines, *(f"calls {shown(call)}" for call in message.get("tool_calls") or ())):
            say(f"  {line}".rstrip())


def _program(reference: str) -> Callable[[Any], Any]:
    from cenotaph.application import resolve

    if not callable(program := resolve(reference, [Path()])):
        raise click.BadParameter("it must name a function, as module:function", param_hint="--code")
    return program  # type: ignore[no-any-return]


def _execute(store: "Backend", name: str, program: Callable[[Any], Any], actor: str | None, as_json: bool) -> None:
    """Run a program to its end or its next pause."""
    import asyncio
    import inspect
    from contextlib import redirect_stdout

    from cenotaph import agents
    from cenotaph.errors import ApprovalPendingError, CenotaphError

    async def awaited() -> Any:
        async with agents.AsyncRun(store, name, actor=actor) as run:
            run.result = await program(run)
        return run.result

    def blocking() -> Any:
        with agents.Run(store, name, actor=actor) as run:
            run.result = program(run)
        return run.result

    report, code = dict[str, Any](run=name, status="completed"), NOT_DONE
    try:
        with redirect_stdout(sys.stderr):
            report["result"] = asyncio.run(awaited()) if inspect.iscoroutinefunction(program) else blocking()
        code = 0
    except ApprovalPendingError as error:
        report |= {"status": "waiting", "intent": str(error.intent)}
    except agents.InDoubtError as error:
        report |= {"status": "in_doubt", "call": error.position}
        note(f"Find out whether it happened, then: cenotaph settle {error.position} --happened or --not-happened")
    except Exception as error:
        if isinstance(error, CenotaphError) and not isinstance(error, agents.ToolError):
            note(f"The run {name} stopped.")
            raise
        note("The run has recorded what the error said.")
        report, code = report | {"status": "failed", "error": type(error).__name__}, FAILED
    _report(report, as_json)
    sys.exit(code)


def _report(report: dict[str, Any], as_json: bool) -> None:
    from cenotaph.agents.entries import shown

    if as_json:
        output.json_lines([report])
    else:
        output.facts({label.capitalize(): None if value is None else shown(value) for label, value in report.items()})


def _planned(activity: "Activity", action: str) -> dict[str, Any]:
    own = {"position": activity.start.position, "kind": activity.kind, "name": readable(activity.name)}
    return own | {"status": activity.status, "action": action}


@click.command()
@click.argument("run")
@click.option("--from-step", metavar="STEP", help="Run this step and its dependants again, in a new run.")
@code_option
@name_option
@actor_option
@click.option("--dry-run", is_flag=True, help="Only show what would be kept and what would run again.")
@json_option
@click.pass_obj
def resume(
    place: Place,
    run: str,
    from_step: str | None,
    code: str | None,
    name: str | None,
    actor: str | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Continue a run with today's code, after a crash or an approval, or again from one of its steps.

    STEP is a step's name or position. The exit code is 3 if the run waits for an approval or has a call in doubt.

    \b
    Examples:
      cenotaph resume brief-1 --code briefing:brief
      cenotaph resume brief-1 --from-step write --dry-run
      cenotaph resume brief-1 --from-step write --code briefing:brief
    """
    from cenotaph import agents

    if from_step is None and (dry_run or name):
        raise click.UsageError("--dry-run and --name go with --from-step.")
    if from_step is not None and dry_run:
        with place.open(read_only=True) as store:
            found = agents.plan(store, run, from_step=from_step)
        actions = {"keep": found.kept, "run again": found.again, "call again, unless no_resume": found.effects}
        rows = sorted((_planned(a, action) for action in actions for a in actions[action]), key=lambda r: r["position"])
        if as_json:
            output.json_lines(rows)
        else:
            output.table(("Position", "Kind", "Name", "Was", "Would"), (list(each.values()) for each in rows))
        return
    if code is None:
        raise click.UsageError("Name today's program with --code MODULE:FUNCTION. No code is ever taken from the log.")
    program = _program(code)
    with place.open() as store:
        if from_step is None:
            name = agents.history(store, run).name
        else:
            name = agents.resume(store, run, from_step=from_step, name=name, actor=actor)
        _execute(store, name, program, actor, as_json)


@click.command()
@click.argument("run")
@click.option("--at", required=True, metavar="EVENT", help="The position or id of the last event to share.")
@code_option
@name_option
@actor_option
@json_option
@click.pass_obj
def fork(place: Place, run: str, at: str, code: str | None, name: str | None, actor: str | None, as_json: bool) -> None:
    """Start a new run that shares another up to an event. With --code, run it from there.

    \b
    Example:
      cenotaph fork brief-1 --at 412 --name brief-1-terse --code briefing:terse
    """
    from cenotaph import agents

    program = None if code is None else _program(code)
    with place.open() as store:
        name = agents.fork(store, run, at=at, name=name, actor=actor)
        if program:
            _execute(store, name, program, actor, as_json)
    _report({"run": name, "status": "running"}, as_json)


@click.command()
@click.argument("call")
@click.option("--happened/--not-happened", default=None, help="What became of it. If it did not, it is made again.")
@click.option("--result", metavar="TEXT", help="What the agent is told that the tool gave.")
@click.option("--by", metavar="NAME", help="Who found that out, for the record.")
@click.pass_obj
def settle(place: Place, call: str, happened: bool | None, result: str | None, by: str | None) -> None:
    """Record what became of a tool call that is in doubt, so that its run can go on.

    \b
    Example:
      cenotaph settle 418 --happened --result "Sent, says the mail server's log"
    """
    from cenotaph import agents

    if happened is None:
        raise click.UsageError("Say whether it --happened or has --not-happened.")
    with place.open() as store:
        agents.settle(store, call, happened=happened, result=result, actor=by)
    say("Settled. Resume the run to go on.")


@click.command()
@click.argument("left")
@click.argument("right")
@json_option
@click.pass_obj
def diff(place: Place, left: str, right: str, as_json: bool) -> None:
    """Compare two runs: what one did that the other did not, or did otherwise.

    \b
    Example:
      cenotaph diff brief-1 brief-1-terse
    """
    from cenotaph import agents
    from cenotaph.agents.entries import shown

    with place.open(read_only=True) as store:
        found = agents.diff(store, left, right)
    if as_json:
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
