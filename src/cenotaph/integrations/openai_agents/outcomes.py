"""How each contract's tool ended. The SDK turns a failure into a message, which its hooks cannot tell from a result."""

from contextvars import ContextVar
from functools import wraps
from typing import Any, Self

from agents import Agent, FunctionTool, RunHooks, RunResult

from cenotaph.agents.backend import Redeemed

_returned: ContextVar[set[str]] = ContextVar("cenotaph_returned")
"""The ids of the calls whose own function has returned."""

_WATCHED = "_cenotaph_watched"


class ToolFailedError(Exception):
    """The outcome of a tool that raised, ran out of time or was stopped."""


def _watch(tool: FunctionTool) -> None:
    """Wrap the function beneath the SDK's handling of errors and timeouts. It notes only governed calls."""
    holder, name = tool.on_invoke_tool, "_invoke_tool_impl"
    if not hasattr(holder, name):
        holder, name = tool, "on_invoke_tool"  # type: ignore[assignment]
    if hasattr(invoke := getattr(holder, name), _WATCHED):
        return

    @wraps(invoke)
    async def watched(context: Any, arguments: str) -> Any:
        result = await invoke(context, arguments)
        _returned.get(set()).add(getattr(context, "tool_call_id", ""))
        return result

    setattr(watched, _WATCHED, True)
    setattr(holder, name, watched)


class Outcomes(RunHooks[Any]):
    """Records each outcome as its tool ends, and passes every hook on to the caller's own."""

    def __init__(self, hooks: RunHooks[Any] | None) -> None:
        self.tasks: dict[str, Redeemed] = {}
        self._hooks, self._returned = hooks or RunHooks(), set[str]()
        for name in dir(RunHooks):
            if name.startswith("on_") and name not in vars(Outcomes):
                setattr(self, name, getattr(self._hooks, name))

    async def on_tool_start(self, context: Any, agent: Agent[Any], tool: Any) -> None:
        if isinstance(tool, FunctionTool) and getattr(context, "tool_call_id", "") in self.tasks:
            _watch(tool)
        await self._hooks.on_tool_start(context, agent, tool)

    async def on_tool_end(self, context: Any, agent: Agent[Any], tool: Any, result: Any) -> None:
        if task := self.tasks.pop(call := getattr(context, "tool_call_id", ""), None):
            task.result = result
            failed = isinstance(tool, FunctionTool) and call not in self._returned
            await _finish(task, ToolFailedError() if failed else None)
        await self._hooks.on_tool_end(context, agent, tool, result)

    async def note_skipped(self, result: RunResult) -> None:
        """A function call that has an output and no end was answered by a guardrail, in the tool's place."""
        for item in result.new_items:
            match item.raw_item:
                case {"type": "function_call_output", "call_id": str(call)} if call in self.tasks:
                    await _finish(self.tasks.pop(call), ToolFailedError())

    async def __aenter__(self) -> Self:
        self._reset = _returned.set(self._returned)
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        _returned.reset(self._reset)
        while self.tasks:
            await _finish(self.tasks.popitem()[1], error)


async def _finish(task: Redeemed, error: BaseException | None) -> None:
    await task.__aexit__(type(error) if error else None, error, None)
