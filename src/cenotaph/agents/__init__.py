"""Agent runs on the log: recording, durable steps, forks, context, memory and traces."""

from cenotaph.agents import vocabulary
from cenotaph.agents.backend import Backend
from cenotaph.agents.contexts import Context, Window, context, request
from cenotaph.agents.entries import Entry
from cenotaph.agents.errors import ChangedError, InDoubtError, RunTakenError, ToolError, UnreadableError
from cenotaph.agents.histories import Activity, History, history
from cenotaph.agents.listing import RunInfo, runs
from cenotaph.agents.tracing import Link, trace
from cenotaph.agents.transcript import Transcript

__all__ = [
    "Activity",
    "Backend",
    "ChangedError",
    "Context",
    "Entry",
    "History",
    "InDoubtError",
    "Link",
    "RunInfo",
    "RunTakenError",
    "ToolError",
    "Transcript",
    "UnreadableError",
    "Window",
    "context",
    "history",
    "request",
    "runs",
    "trace",
    "vocabulary",
]
