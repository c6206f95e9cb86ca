"""Commands that continue agent runs."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cenotaph.cli import output
from cenotaph.cli.common import FAILED, NOT_DONE, Place, by_option
from cenotaph.cli.output import note, note_approval, readable

if TYPE_CHECKING:
    from cenotaph.agents import Activity, Backend

code_option = click.option(
    "--code", metavar="MODULE:FUNCTION", help="Today's program, sync or async. It is called with the run."
)
name_option = click.option("--name", metavar="NAME", help="The new run's name.  [default: made from the parent's]")
actor_option = click.option("--actor", metavar="NAME", help="Who acts, and proposes gated calls.  [default: as before]")


def _program(reference: str) -> Callable[[Any], Any]:
    from cenotaph.application import resolve

    if not callable(program := resolve(reference, [Path()])):
        raise click.BadParameter("it must name a function, as module:function", param_hint="--code")
    return program  # type: ignore[no-any-return]


def _execute(store: "Backend", name: str, program: Callable[[Any], Any], actor: str | None) -> None:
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
        note_approval(error.intent)
    except agents.InDoubtError as error:
        report |= {"status": "in_doubt", "call": error.position}
        note(f"Find out whether it happened, then: cenotaph settle {error.position} --happened or --not-happened")
    except Exception as error:
        if isinstance(error, CenotaphError) and not isinstance(error, agents.ToolError):
            note(f"The run {name} stopped.")
            raise
        note("The run has recorded what the error said.")
        report, code = report | {"status": "failed", "error": type(error).__name__}, FAILED
    _report(report)
    sys.exit(code)


def _report(report: dict[str, Any]) -> None:
    from cenotaph.agents.entries import shown

    if output.wants_json():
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
@click.pass_obj
def resume(
    place: Place,
    run: str,
    from_step: str | None,
    code: str | None,
    name: str | None,
    actor: str | None,
    dry_run: bool,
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
        output.listing(rows, ("Position", "Kind", "Name", "Was", "Would"), lambda each: [*each.values()])
        return
    if code is None:
        raise click.UsageError("Name today's program with --code MODULE:FUNCTION. No code is ever taken from the log.")
    program = _program(code)
    with place.open() as store:
        if from_step is None:
            name = agents.history(store, run).name
        else:
            name = agents.resume(store, run, from_step=from_step, name=name, actor=actor)
        _execute(store, name, program, actor)


@click.command()
@click.argument("run")
@click.option("--at", required=True, metavar="EVENT", help="The position or id of the last event to share.")
@code_option
@name_option
@actor_option
@click.pass_obj
def fork(place: Place, run: str, at: str, code: str | None, name: str | None, actor: str | None) -> None:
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
            _execute(store, name, program, actor)
    _report({"run": name, "status": "running"})


@click.command()
@click.argument("call")
@click.option("--happened/--not-happened", default=None, help="What became of it. If it did not, it is made again.")
@click.option("--result", metavar="TEXT", help="What the agent is told that the tool gave.")
@by_option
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
    output.result({"status": "settled", "happened": happened}, "Settled. Resume the run to go on.")
