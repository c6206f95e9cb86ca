"""LangGraph's checkpointer interface, over one stream for each thread."""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    get_checkpoint_id,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from cenotaph.agents import Backend
from cenotaph.agents.cache import Cache
from cenotaph.agents.journal import Subject
from cenotaph.errors import InputError, StaleSourceError
from cenotaph.integrations.common import Given
from cenotaph.integrations.langgraph.awaiting import AwaitingSaver
from cenotaph.integrations.langgraph.threads import CHECKPOINT, DELETED, PRUNED, WRITES, Saved, Thread
from cenotaph.integrations.langgraph.values import change_of, to_json
from cenotaph.log.events import DEFAULT_PURPOSE, NewEvent


def _stream(thread_id: object) -> str:
    return f"langgraph/{thread_id}"


def _place(config: RunnableConfig) -> tuple[Any, str]:
    return config["configurable"]["thread_id"], config["configurable"].get("checkpoint_ns") or ""


def _run(config: RunnableConfig) -> object:
    """What one run of a graph shares with its subgraphs and with nothing else: its `RunControl`."""
    return getattr(config["configurable"].get("__pregel_runtime"), "control", None)


def _config(thread_id: Any, ns: str, checkpoint_id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread_id, "checkpoint_ns": ns, "checkpoint_id": checkpoint_id}}


class CenotaphSaver(AwaitingSaver):
    """Keeps checkpoints in a store or a service, sealed under the people whom each thread is about.

    `subject` is a function of the run's config, or one value for every thread: a person, several, or None.
    Reading a thread that is erased or restricted raises `UnreadableError`.
    """

    def __init__(
        self,
        store: Backend,
        *,
        subject: Subject | Callable[[RunnableConfig], Subject],
        purpose: str = DEFAULT_PURPOSE,
        serde: SerializerProtocol | None = None,
    ) -> None:
        super().__init__(serde=serde)
        self._store, self._subject, self._purpose = store, subject, purpose
        self._threads, self._given = Cache(Thread), Given()

    # Writing

    def _event(self, kind: str, data: Any, subject: Subject = None, run: object = None) -> NewEvent:
        correlation = str(run) if run else None
        return NewEvent(
            kind, data, subject=subject or None, purpose=self._purpose, source="langgraph", correlation_id=correlation
        )

    def _write(self, config: RunnableConfig, kind: str, make: Callable[[Thread], Any], run: object = None) -> None:
        """Append what is made of a thread, unless the graph holds state that has since been erased or revised."""
        stream = _stream(_place(config)[0])
        given = self._given.of(stream, _run(config))
        thread = self._threads.last_seen(self._store, stream)
        while True:
            if not (thread and thread.loaded) or thread.gap:
                thread = self._threads.shared(self._store, stream)
            thread.require_readable()
            thread.require_as(given)
            event = self._event(kind, make(thread), self._subjects(config, thread), run)
            try:
                version = self._store.append(stream, [event], derived_at=thread.horizon).version
            except StaleSourceError:
                thread = None
                continue
            thread.wrote(version, event)
            return

    def _subjects(self, config: RunnableConfig, thread: Thread) -> Subject:
        """State is made from earlier state, so earlier subjects count."""
        given = self._subject(config) if callable(self._subject) else self._subject
        named = [] if given is None else given if isinstance(given, list | tuple) else [given]
        subjects = [*thread.subjects, *named]
        if not subjects and self._subject is not None:
            raise InputError("the checkpointer's `subject` names nobody for this new thread: is it in the config?")
        return subjects

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        # `new_versions` is not consulted, since it misses a value that a node changed in place.
        thread_id, ns = _place(config)
        parent, metadata = get_checkpoint_id(config), get_checkpoint_metadata(config, metadata)

        def changes(thread: Thread) -> dict[str, Any]:
            base = thread.find(ns, parent)
            before = base.channels if base else {}
            return {
                "key": secrets.token_hex(8),
                "base": base.key if base else None,
                "thread": str(thread_id),
                "ns": ns,
                "id": checkpoint["id"],
                "parent": parent,
                "checkpoint": to_json(self.serde.dumps_typed({**checkpoint, "channel_values": {}})),
                "metadata": to_json(self.serde.dumps_typed(metadata)),
                "channels": [
                    [name, change_of(before.get(name), value, self.serde)]
                    for name, value in checkpoint["channel_values"].items()
                ],
            }

        self._write(config, CHECKPOINT, changes, metadata.get("run_id"))
        return _config(thread_id, ns, checkpoint["id"])

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        data = {
            "ns": _place(config)[1],
            "id": get_checkpoint_id(config),
            "task": task_id,
            "path": task_path,
            "writes": [
                [WRITES_IDX_MAP.get(channel, index), channel, to_json(self.serde.dumps_typed(value))]
                for index, (channel, value) in enumerate(writes)
            ],
        }
        self._write(config, WRITES, lambda _: data)

    # Reading

    def _current(self, thread_id: object) -> Thread:
        return self._threads.shared(self._store, _stream(thread_id))

    def _read(self, thread_id: object) -> Thread:
        thread = self._current(thread_id)
        thread.require_readable()
        return thread

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self._give(config, *self._load(config))

    def _give(self, config: RunnableConfig, thread: Thread, found: CheckpointTuple | None) -> CheckpointTuple | None:
        if (run := _run(config)) or not _place(config)[1]:
            self._given.note(thread.stream, thread.damage, run)
        return found

    def _load(self, config: RunnableConfig) -> tuple[Thread, CheckpointTuple | None]:
        thread_id, ns = _place(config)
        thread = self._read(thread_id)
        if (saved := thread.checkpoint(ns, get_checkpoint_id(config))) is None:
            return thread, None
        values = {name: channel.load(self.serde) for name, channel in saved.channels.items()}
        return thread, CheckpointTuple(
            _config(thread_id, ns, saved.id),
            saved.checkpoint.load(self.serde) | {"channel_values": values},
            saved.metadata.load(self.serde),
            _config(thread_id, ns, saved.parent) if saved.parent else None,
            [(task, channel, item.load(self.serde)) for task, channel, item in thread.writes(saved)],
        )

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,  # noqa: A002
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        bound = get_checkpoint_id(before) if before else None

        def wanted(saved: Saved) -> bool:
            metadata = saved.metadata.load(self.serde) if filter else {}
            return (not bound or saved.id < bound) and all(metadata.get(k) == v for k, v in (filter or {}).items())

        places = [_config(thread_id, saved.ns, saved.id) for thread_id, saved in self._within(config) if wanted(saved)]
        places.sort(key=lambda place: place["configurable"]["checkpoint_id"], reverse=True)
        # Each is read in its turn, so that a slow caller is not served across an erasure.
        yield from islice((found for place in places if (found := self.get_tuple(place))), limit)

    def _within(self, config: RunnableConfig | None) -> Iterator[tuple[Any, Saved]]:
        scope = config.get("configurable", {}) if config else {}
        if "thread_id" in scope:
            threads: Any = [(scope["thread_id"], self._read(scope["thread_id"]))]
        else:
            events = self._store.read_all(type=CHECKPOINT, raw=True)
            ids = {event.data["thread"] for event in events if event.readable}
            threads = ((thread_id, self._current(thread_id)) for thread_id in ids)
        for thread_id, thread in threads:
            if not thread.gap:
                for saved in thread.checkpoints(scope.get("checkpoint_ns"), scope.get("checkpoint_id")):
                    yield thread_id, saved

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        """Pruned ancestors count too, so no pruning can cut a `DeltaChannel` off from its snapshot."""
        thread_id, ns = _place(config)
        thread = self._read(thread_id)
        histories: dict[str, DeltaChannelHistory] = {name: {"writes": []} for name in channels}
        unseeded = set(channels)
        if target := thread.checkpoint(ns, get_checkpoint_id(config)):
            for saved in thread.ancestors(target):
                for task, name, item in reversed(thread.writes(saved)):
                    if name in unseeded:
                        histories[name]["writes"].append((task, name, item.load(self.serde)))
                for name in unseeded & saved.channels.keys():
                    histories[name]["seed"] = saved.channels[name].load(self.serde)
                    unseeded.remove(name)
                if not unseeded:
                    break
        for history in histories.values():
            history["writes"].reverse()
        return histories

    # Housekeeping. These append a marker, and remove nothing from the log.

    def delete_thread(self, thread_id: str) -> None:
        """Start the thread afresh, also when it is erased."""
        if self._store.version(stream := _stream(thread_id)):
            self._store.append(stream, [self._event(DELETED, {})])
            self._given.note(stream, None)
            self._current(thread_id)

    def _prune(self, versions: Mapping[str, Sequence[int]]) -> None:
        markers = {stream: [self._event(PRUNED, {"versions": each})] for stream, each in versions.items() if each}
        if markers:
            self._store.append_many(markers)

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        versions = defaultdict(list)
        for run in run_ids:
            for event in self._store.read_all(correlation_id=str(run), type=CHECKPOINT, raw=True):
                versions[event.stream].append(event.version)
        self._prune(versions)

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        if strategy not in ("keep_latest", "delete"):
            raise InputError("the strategy must be keep_latest or delete")
        for thread_id in thread_ids:
            if strategy == "delete":
                self.delete_thread(thread_id)
            elif not (thread := self._current(thread_id)).gap:
                checkpoints = thread.checkpoints()
                latest = {saved.ns: saved for saved in reversed(checkpoints)}
                self._prune({thread.stream: [each.version for each in checkpoints if each is not latest[each.ns]]})

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """The copy is sealed under the same people, and goes with them."""
        while True:
            source = self._read(source_thread_id)
            copies = self._copies(source, target_thread_id)
            with suppress(StaleSourceError):
                self._store.append(_stream(target_thread_id), copies, derived_at=source.horizon)
                self._current(target_thread_id)
                return

    def _copies(self, source: Thread, target_thread_id: str) -> Sequence[NewEvent]:
        needed, shown = source.needed(), {saved.key for saved in source.checkpoints()}
        copies = []
        for event in self._store.read(source.stream, before=source.version + 1, raw=True):
            data = event.data
            if event.type == CHECKPOINT and event.readable and data["key"] in needed:
                data = data | {"thread": str(target_thread_id), "pruned": data["key"] not in shown}
            elif event.type != WRITES or event.version < source.deleted_at:
                continue
            copies.append(self._event(event.type, data, [*source.subjects], event.correlation_id))
        return copies

    # These two note what was given in the caller's own task, where its next write looks.

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self._give(config, *await asyncio.to_thread(self._load, config))

    async def adelete_thread(self, thread_id: str) -> None:
        await asyncio.to_thread(self.delete_thread, thread_id)
        self._given.note(_stream(thread_id), None)
