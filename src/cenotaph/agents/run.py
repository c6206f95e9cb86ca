"""`AsyncRun`: record what an agent does, or give back what is recorded."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from typing import Any, Literal, Self, TypeVar, Unpack, get_args

from cenotaph.agents import asking, forms, memory
from cenotaph.agents import vocabulary as v
from cenotaph.agents.asking import Question
from cenotaph.agents.backend import Backend
from cenotaph.agents.calling import HALTS, Calling, Outcome, current, described
from cenotaph.agents.contexts import WHOLE, Window
from cenotaph.agents.drivers import Awaiting, Blocking
from cenotaph.agents.entries import Entry, shown, tool_calls
from cenotaph.agents.errors import InDoubtError, ToolError
from cenotaph.agents.forms import Chat
from cenotaph.agents.journal import Scope, Subject, new_ref, people_of, plain
from cenotaph.agents.memory import Memory, Ranking
from cenotaph.agents.session import Opening, Session
from cenotaph.agents.tools import Tool, as_tool
from cenotaph.errors import CenotaphError, DeniedError, InputError
from cenotaph.log import names

T = TypeVar("T")

Function = Callable[..., Any]
Form = Literal["openai", "anthropic"]

SUMMARIZE = "Summarise the conversation so far. Keep every fact, decision and open question that a later turn may need."
_RANKING = Ranking()


class AsyncRun:
    """`async with AsyncRun(store, name, subject=...) as run`. Opening a name again replays its record, and goes on.

    `wait` is the seconds that a call waits for an approval before the run pauses, or None for no limit.
    Functions that are not async run in threads.
    """

    _driver: Blocking
    _session: Session
    _home: Scope

    def __init__(self, backend: Backend, name: str, *, wait: float | None = 0, **opening: Unpack[Opening]) -> None:
        if unknown := opening.keys() - Opening.__optional_keys__:
            raise TypeError(f"a run has no option {min(unknown)}")
        self.name, self._backend, self._wait, self._opening = names.text(name, "run's name"), backend, wait, opening
        self.input: Any = None
        self.result: Any = None
        """Set it to have it recorded when the run completes."""
        self._front: Callable[[AsyncRun], object] = lambda run: run

    async def __aenter__(self) -> Self:
        return await self._open(Awaiting())

    async def _open(self, driver: Blocking) -> Self:
        self._driver, self._strand = driver, driver.strand()
        self._session = await driver.log(Session, self._backend, self.name, self._opening)
        self.input, self._home = self._session.input, self._session.scope
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        await self._driver.log(self._session.close, error, self.result)

    @property
    def _scope(self) -> Scope:
        if not hasattr(self, "_home"):
            raise InputError("open the run first, in a `with` or `async with` block")
        # A step may use the run from outside it, and a thread that it starts does not get its context.
        inner = current.get()
        return inner if inner and inner.journal is self._home.journal else self._home

    async def step(
        self, name: str, function: Function, /, *args: Any, needs: Sequence[str] | None = None, subject: Subject = None
    ) -> Any:
        """Call `function(run, *args)` unless the step has a recorded result. Arguments and result are JSON values.

        `needs` names the steps that it depends on, by default all before it. `subject` adds whom it is about.
        """
        outer = self._scope
        with self._session.alone(outer, names.text(name, "step's name")):
            return await self._step(outer, name, function, plain(args), needs, _people(subject))

    async def _step(
        self,
        outer: Scope,
        name: str,
        function: Function,
        args: Any,
        needs: Sequence[str] | None,
        people: set[str] | None,
    ) -> Any:
        own, journal, log = copy(outer), outer.journal, self._driver.log
        ref, end = await log(self._session.begin_step, own, name, args, needs, people)
        if end:
            outer.cause = own.cause
            return plain(end["result"])
        inside = copy(self)
        inside._home = inner = Scope(journal, str(ref), own.cause)
        reset = current.set(inner)
        try:
            result = plain(await self._driver.call(function, self._front(inside), *plain(args)))
        except HALTS:
            raise
        except Exception as error:
            own.cause = inner.cause
            with suppress(CenotaphError):
                await log(journal.record, own, v.StepFailed(ref=ref, error=described(error)))
            raise
        finally:
            current.reset(reset)
        own.cause = inner.cause
        await log(journal.record, own, v.StepCompleted(ref=ref, result=result))
        outer.cause = own.cause
        return result

    async def say(
        self, /, content: Any, *, role: v.Role = "user", agent: str | None = None, subject: Subject = None
    ) -> int:
        """Add a message to the conversation, for all agents or for one, and return its position."""
        _require(role, ("system", "developer", "user", "assistant"), "role")
        scope, message = self._scope, v.Message(role=role, message={"content": plain(content)}, agent=_agent(agent))
        return await self._driver.log(asking.say, scope, message, _people(subject))

    async def ask(
        self,
        client: Function,
        /,
        *,
        agent: str | None = None,
        instructions: str | None = None,
        tools: Sequence[Tool | Function] = (),
        window: Window = WHOLE,
        memories: Sequence[Memory] = (),
        form: Form = "openai",
        **options: Any,
    ) -> Chat:
        """Call `client(messages=..., **options)` with the agent's context, and return its message in OpenAI's form."""
        scope = self._scope
        options |= {"tools": [as_tool(each).schema(form) for each in tools]} if tools else {}
        limits = [window.turns, window.budget, window.results, window.summaries]
        setup = _setup(form, options, instructions=instructions, window=limits)
        asked = await self._driver.log(asking.ask, scope, _agent(agent), window, [m.position for m in memories], setup)
        if isinstance(asked, Entry):
            return {"role": "assistant", **plain(asked["message"])}
        message, usage = await self._consult(scope, client, asked)
        answered = v.ModelAnswered(ref=asked.ref, agent=agent, message=message, usage=usage)
        await self._driver.log(scope.journal.record, scope, answered)
        return {"role": "assistant", **message}

    async def _consult(self, scope: Scope, client: Function, asked: Question) -> tuple[Chat, Any]:
        try:
            message, usage = plain(forms.answer(await self._driver.call(client, **asked.context.request())))
        except Exception as error:
            with suppress(CenotaphError):
                await self._driver.log(
                    scope.journal.record, scope, v.ModelFailed(ref=asked.ref, error=described(error))
                )
            raise
        return message, usage

    async def act(
        self, client: Function, /, *, tools: Sequence[Tool | Function] = (), rounds: int = 20, **options: Any
    ) -> Any:
        """`ask`, call the tools that the model asks for, and ask again until it asks for none. Return its text.

        The model is told of each failure and denial.
        """
        scope, offered = self._scope, {each.name: each for each in map(as_tool, tools)}
        if len(offered) < len(tools):
            raise InputError("two tools have one name")
        for _ in range(rounds):
            message = await self.ask(client, tools=list(offered.values()), **options)
            if not (calls := tool_calls(message)):
                return message.get("content")
            answer = scope.cause
            for call in calls:
                name, scope.cause = shown(call["function"].get("name")), answer
                chosen, arguments = offered.get(name), forms.arguments_of(call)
                await self._use(scope, chosen, name, arguments, agent=options.get("agent"), call_id=call.get("id"))
        raise InputError(f"the model still asks for tools after {rounds} rounds: allow more with `rounds`")

    async def call(self, tool: Tool | Function, /, **arguments: Any) -> Any:
        """Call a tool from the program itself, once, and return its result.

        Raises:
            DeniedError, ToolError: It was denied or it failed, now or when the run recorded it.
        """
        chosen = as_tool(tool)
        outcome = await self._use(self._scope, chosen, chosen.name, plain(chosen.bind(arguments)))
        if outcome.status == "denied":
            raise DeniedError(shown(outcome.result), outcome.intent)
        if outcome.status != "done":
            raise ToolError(outcome.position, outcome.result)
        return outcome.result

    async def _use(self, scope: Scope, tool: Tool | None, name: str, arguments: Any, **asker: Any) -> Outcome:
        driver, session, people = self._driver, self._session, set[str]()
        if tool:
            driver.check(tool.function)
            if tool.gate and scope.journal.actor is None:
                raise InputError("a gated tool needs a run with an `actor`: nobody can approve an intent that has none")
        try:
            if tool is None:
                raise InputError("there is no tool with that name")
            arguments, mistake = plain(tool.bind(arguments)), None
            people = people_of(tool.subject(plain(arguments)))
        except InputError as error:
            arguments, mistake = shown(arguments), str(error)
        own, called = copy(scope), v.ToolCalled(ref=new_ref(), name=name, arguments=arguments, **asker)
        in_order = driver.strand() is self._strand
        begun = await driver.log(session.begin_call, own, called, people, in_order=in_order)
        if begun.last and begun.last.is_a(v.ToolReturned):
            outcome = Outcome.of(begun.last)
        elif tool and not mistake:
            try:
                outcome = await Calling(own, driver, session.family, tool, begun).finish(self._wait)
            except BaseException:
                session.abandoned += [] if tool.idempotent else [str(begun.called.ref)]
                raise
        elif begun.last and begun.last.is_a(v.ToolStarted):
            raise InDoubtError(begun.last.position)
        else:
            refused = v.ToolReturned(ref=begun.called.ref, status="failed", result=mistake)
            outcome = Outcome(await driver.log(own.journal.record, own, refused), "failed", mistake, None)
        scope.cause = own.cause
        return outcome

    async def summarize(
        self,
        client: Function,
        /,
        *,
        agent: str | None = None,
        keep: int = 2,
        prompt: str = SUMMARIZE,
        form: Form = "openai",
        **options: Any,
    ) -> Any:
        """Have a model summarise all but the latest `keep` turns, and use that in their place from now on.

        Return the summary, or None if there was nothing new to summarise.
        """
        scope, setup = self._scope, _setup(form, options, prompt=prompt, keep=keep)
        asked = await self._driver.log(asking.summarize, scope, _agent(agent), keep, setup)
        if not isinstance(asked, Question):
            return asked and plain(asked["text"])
        message, usage = await self._consult(scope, client, asked)
        text, through = message["content"], asked.context.citation.last or 0
        summary = v.Summarized(ref=asked.ref, agent=agent, text=text, through=through, usage=usage, seen=asked.seen)
        await self._driver.log(scope.journal.record, scope, summary)
        return text

    async def remember(
        self,
        /,
        content: Any,
        *,
        kind: v.Kind = "working",
        key: str | None = None,
        importance: float = 0.5,
        sources: Sequence[int] | None = None,
        subject: Subject = None,
    ) -> int:
        """Keep something for this run, or with another `kind` for the person's later runs too. Return its position.

        It replaces an earlier memory of its kind and key. `sources` are positions: by default, the user's last message.
        """
        _require(kind, get_args(v.Kind), "kind")
        if not (isinstance(importance, int | float) and 0 <= importance <= 1):
            raise InputError("a memory's importance is from 0 to 1")
        key = None if key is None else names.text(key, "memory's key")
        scope, kept = self._scope, v.Remembered(content=plain(content), kind=kind, key=key, importance=importance)
        return await self._driver.log(memory.remember, scope, kept, sources, _people(subject))

    async def recall(
        self,
        /,
        query: str | None = None,
        *,
        kind: v.Kind | None = None,
        limit: int = 5,
        ranking: Ranking = _RANKING,
        subject: Subject = None,
    ) -> list[Memory]:
        """The memories that come to mind, best first. Those of other runs are about `subject`, by default the run's."""
        kinds = get_args(v.Kind) if kind is None else [_require(kind, get_args(v.Kind), "kind")]
        scope = self._scope
        return await self._driver.log(memory.recall, scope, query, kinds, limit, ranking, _people(subject))


def _require(value: T, allowed: Sequence[str], what: str) -> T:
    if value not in allowed:
        raise InputError(f"the {what} must be one of {', '.join(allowed)}")
    return value


def _people(subject: Subject) -> set[str] | None:
    return None if subject is None else people_of(subject)


def _agent(name: str | None) -> str | None:
    return None if name is None else names.text(name, "agent's name")


def _setup(form: str, options: dict[str, Any], **rest: Any) -> dict[str, Any]:
    if not options.keys().isdisjoint(("messages", "system", "stream")):
        raise InputError(
            "the run builds `messages` and `system`, and records whole answers: leave those and `stream` out"
        )
    return dict(plain({"form": _require(form, get_args(Form), "form"), "options": options, **rest}))
