"""Agent runs on the log: recording, durable steps, forks, context, memory and traces."""

from cenotaph.agents import vocabulary
from cenotaph.agents.backend import Backend
from cenotaph.agents.entries import Entry
from cenotaph.agents.histories import Activity, History, history
from cenotaph.agents.listing import RunInfo, runs
from cenotaph.agents.tracing import Link, trace
from cenotaph.agents.transcript import Transcript

__all__ = [
    "Activity",
    "Backend",
    "Entry",
    "History",
    "Link",
    "RunInfo",
    "Transcript",
    "history",
    "runs",
    "trace",
    "vocabulary",
]
