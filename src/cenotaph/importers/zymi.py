"""zymi's runs in the vocabulary of agent runs, one event for each of zymi's."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any
from uuid import UUID

from pydantic import ValidationError

from cenotaph.agents import vocabulary as v
from cenotaph.errors import InputError
from cenotaph.importers import zymi_source
from cenotaph.importers.formats import Format, Subject
from cenotaph.importers.subjects import Subjects
from cenotaph.log.drafts import Append, Draft
from cenotaph.log.events import NewEvent

# zymi records these in the run's stream, without saying which step's tool call they belong to.
_OF_A_CALL = ("Intention", "Approval", "Memory")


@dataclass(slots=True)
class _Lane:
    """A step, or the run's own line of events."""

    last: UUID | None = None
    ref: UUID | None = None
    agent: str | None = None
    model: UUID | None = None


@dataclass(slots=True)
class _Call:
    ref: UUID
    step: str
    name: str
    denied: bool = False


class _Run:
    def __init__(self, record: dict[str, Any], earlier: dict[str, "_Run"]) -> None:
        kinds = (event["kind"] for event in record["events"])
        self.fork = next((_fields(kind) for kind in kinds if kind["type"] == "ResumeForked"), {})
        self.parent = earlier.get(str(self.fork.get("parent_stream_id")))
        self.origin: str = self.parent.origin if self.parent else record["run"]
        self.id: UUID | None = None
        self.lanes: dict[str, _Lane] = {"": _Lane()}
        self.outcomes: dict[tuple[str, str], tuple[UUID, Any]] = {}
        """The last real call of each tool in each step, here or in an ancestor, and its status."""
        self.outcomes |= self.parent.outcomes if self.parent else {}
        self._open: dict[tuple[str, str], _Call] = {}

    def take(self, event: dict[str, Any], own: UUID) -> tuple[v.RunEvent | None, UUID | None]:
        """The event's counterpart, if it has one, and its cause. zymi records no causes, so order stands in."""
        kind, data = event["kind"]["type"], _fields(event["kind"])
        step = event["stream_id"].partition(zymi_source.STEP)[2] or str(data.get("node_id", ""))
        call = next(reversed(self._open.values()), None) if kind.startswith(_OF_A_CALL) else None
        if call:
            step = call.step
            call.denied |= kind == "ApprovalDenied" or str(data.get("verdict")).startswith("denied")
        main, self.id = self.lanes[""], self.id or own
        lane = self.lanes.setdefault(step, _Lane(main.last))
        cause, lane.last = lane.last, own
        if kind == "WorkflowNodeCompleted":
            main.last = own
        try:
            return self._counterpart(kind, data, own, step, lane), cause
        except ValidationError:
            return None, cause

    def _counterpart(self, kind: str, data: dict[str, Any], own: UUID, step: str, lane: _Lane) -> v.RunEvent | None:
        match kind, data:
            case "PipelineRequested", {"pipeline": program} if own == self.id:
                forked = self.parent and self.parent.lanes.get(str(self.fork.get("fork_at_step")))
                parent, from_step = self.parent.id if self.parent else None, forked.ref if forked else None
                return v.RunStarted(input=data.get("inputs"), program=program, parent=parent, from_step=from_step)
            case "PipelineCompleted", {"success": True}:
                return v.RunCompleted(result=data.get("final_output"))
            case "PipelineCompleted", _:
                return v.RunFailed(error=data.get("error"))
            case "WorkflowNodeStarted", {"node_id": name}:
                agent = re.match(r"agent=([^,]+)", str(data.get("description")))
                lane.ref, lane.agent = own, agent[1] if agent else step
                return v.StepStarted(ref=own, name=name, input=data.get("description"))
            case "WorkflowNodeCompleted", {"success": success} if lane.ref:
                return v.StepCompleted(ref=lane.ref) if success else v.StepFailed(ref=lane.ref)
            case "LlmCallStarted", _:
                lane.model = own
                return v.ModelCalled(ref=own, within=lane.ref, agent=lane.agent)
            case "LlmCallCompleted", {"response_message": {"Assistant": dict(answer)}} if lane.model:
                message, usage = _message(answer), data.get("usage")
                return v.ModelAnswered(ref=lane.model, within=lane.ref, agent=lane.agent, message=message, usage=usage)
            case "ToolCallRequested", {"tool_name": str(name), "call_id": str(call_id), "arguments": arguments}:
                self._open[step, call_id] = _Call(own, step, name)
                return v.ToolCalled(
                    ref=own, within=lane.ref, agent=lane.agent, name=name, arguments=arguments, call_id=call_id
                )
            case "ToolCallCompleted", {"call_id": str(call_id)} if (step, call_id) in self._open:
                return self._returned(self._open.pop((step, call_id)), data, lane)
            case "MemoryWritten", {"key": key, "value": value}:
                return v.Remembered(within=lane.ref, key=key, content=value)
        return None

    def _returned(self, call: _Call, data: dict[str, Any], lane: _Lane) -> v.ToolReturned:
        """zymi reports success for any call that a resume skipped. The status here is that of the real call."""
        status: Any = ("denied" if call.denied else "failed") if data.get("is_error") else "done"
        earlier = None
        if replayed := bool(data.get("replayed")):
            earlier, status = self.outcomes.get((call.step, call.name), (None, "failed"))
        else:
            self.outcomes[call.step, call.name] = call.ref, status
        result = data.get("result") or data.get("result_preview")
        return v.ToolReturned(
            ref=call.ref, within=lane.ref, status=status, result=result, replayed=replayed, earlier=earlier
        )


def _fields(kind: dict[str, Any]) -> dict[str, Any]:
    return data if isinstance(data := kind.get("data"), dict) else {}


def _message(answer: dict[str, Any]) -> dict[str, Any]:
    asked = [
        {"id": call.get("id"), "type": "function", "function": {key: call.get(key) for key in ("name", "arguments")}}
        for call in answer.get("tool_calls") or ()
        if isinstance(call, dict)
    ]
    return {"content": answer.get("content")} | ({"tool_calls": asked} if asked else {})


class Zymi(Format):
    """A record is a run with its steps. Each event keeps zymi's id, and zymi's own envelope as metadata."""

    name = "zymi"

    def __init__(self, stream: str | None, purpose: str, draft: Callable[[NewEvent], Draft]) -> None:
        if stream is not None:
            raise InputError("each zymi run needs a stream of its own, so --stream does not apply")
        super().__init__(stream, purpose, draft)
        self._runs: dict[str, _Run] = {}

    @staticmethod
    def records(file: Path) -> Iterator[tuple[str, dict[str, Any]]]:
        for number, (run, events) in enumerate(zymi_source.runs(file), 1):
            yield f"run {number:,}", {"run": run, "events": events}

    def read(self, record: dict[str, Any], subjects: Subjects) -> Append:
        """zymi has no field for a person. A run whose inputs name nobody is its own subject, so it can be erased."""
        self._runs[record["run"]] = run = _Run(record, self._runs)
        inputs = _fields(record["events"][0]["kind"]).get("inputs")
        inputs = inputs if isinstance(inputs, dict) else {}
        return self.convert(record, run.origin if subjects.silent_on(inputs) else subjects.of(inputs))

    def convert(self, record: dict[str, Any], subject: Subject) -> Append:
        run, drafts = self._runs[record["run"]], []
        for event in record["events"]:
            try:
                own, time = UUID(event["id"]), datetime.fromisoformat(event["timestamp"])
            except ValueError:
                raise InputError("an event's id is not a UUID, or its timestamp not a time") from None
            model, cause = run.take(event, own)
            # A type is stored in clear, and zymi's are the names of its own kinds of event.
            kind = event["kind"]["type"] if re.fullmatch(r"[A-Z][A-Za-z]{1,60}", event["kind"]["type"]) else "Event"
            new = NewEvent(
                model.event_name if model else f"zymi.{kind}",
                model or event["kind"].get("data"),
                subject=subject,
                purpose=self._purpose,
                id=own,
                correlation_id=run.id,
                causation_id=cause,
                source="zymi",
                metadata={"time": time.isoformat(), "zymi": event},
            )
            drafts.append(self._draft(new))
        return self._append(record["run"], drafts)
