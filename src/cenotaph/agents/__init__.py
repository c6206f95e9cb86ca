"""Agent runs on the log: recording, durable steps, forks, context, memory and traces."""

from cenotaph.agents import vocabulary
from cenotaph.agents.backend import Backend
from cenotaph.agents.blocking import Run
from cenotaph.agents.contexts import Context, Window, context, request
from cenotaph.agents.diffs import Difference, diff
from cenotaph.agents.entries import Entry
from cenotaph.agents.errors import ChangedError, InDoubtError, RunTakenError, ToolError, UnreadableError
from cenotaph.agents.forks import Plan, fork, plan, resume, settle
from cenotaph.agents.histories import Activity, History, history
from cenotaph.agents.listing import RunInfo, runs
from cenotaph.agents.memory import Memory, Ranking
from cenotaph.agents.run import AsyncRun
from cenotaph.agents.tools import Tool, tool
from cenotaph.agents.tracing import Link, trace
from cenotaph.agents.transcript import Transcript

__all__ = [
    "Activity",
    "AsyncRun",
    "Backend",
    "ChangedError",
    "Context",
    "Difference",
    "Entry",
    "History",
    "InDoubtError",
    "Link",
    "Memory",
    "Plan",
    "Ranking",
    "Run",
    "RunInfo",
    "RunTakenError",
    "Tool",
    "ToolError",
    "Transcript",
    "UnreadableError",
    "Window",
    "context",
    "diff",
    "fork",
    "history",
    "plan",
    "request",
    "resume",
    "runs",
    "settle",
    "tool",
    "trace",
    "vocabulary",
]
