"""`cenotaph verify` beside `zymi verify`: whole commands, on logs with the same payloads."""

import hashlib
import json
import os
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import closing
from pathlib import Path

from benchmarks.contenders import Cenotaph
from benchmarks.versus import DATA, STREAM

SIZE = int(os.environ.get("BENCH_SIZES", "1000000").split()[-1])

_TABLES = """
CREATE TABLE events (
    id INTEGER PRIMARY KEY AUTOINCREMENT, event_id TEXT NOT NULL UNIQUE, stream_id TEXT NOT NULL,
    sequence INTEGER NOT NULL, timestamp TEXT NOT NULL, kind_tag TEXT NOT NULL, data TEXT NOT NULL,
    correlation_id TEXT, causation_id TEXT, source TEXT NOT NULL, prev_hash TEXT NOT NULL, hash TEXT NOT NULL
);
CREATE INDEX idx_events_stream_seq ON events(stream_id, sequence);
CREATE TABLE stream_heads (stream_id TEXT PRIMARY KEY, last_sequence INTEGER NOT NULL, last_hash TEXT NOT NULL);
"""

# A child starts with its parent's peak, so a small process goes in between.
_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def zymi_log(folder):
    """The rows that zymi would have written."""
    (folder / ".zymi").mkdir()
    with closing(sqlite3.connect(folder / ".zymi/events.db")) as database, database:
        database.executescript(_TABLES)
        for number in range(SIZE // STREAM):
            stream, previous, rows = f"chat-{number}", "", []
            for sequence, payload in enumerate(DATA, 1):
                own = str(uuid.UUID(int=number * STREAM + sequence))
                kind = {"type": "WorkflowStarted", "data": {"user_message": payload["content"], "node_count": 1}}
                envelope = {"id": own, "stream_id": stream, "sequence": 0, "timestamp": "2027-01-01T00:00:00Z"}
                data = json.dumps(envelope | {"kind": kind, "source": "engine"})
                hashed = b"v2" + own.encode() + sequence.to_bytes(8, "little") + data.encode() + previous.encode()
                link = f"v2:{hashlib.sha256(hashed).hexdigest()}"
                rows.append((own, stream, sequence, data, previous, link))
                previous = link
            row = "NULL, ?, ?, ?, '0', 'workflow_started', ?, NULL, NULL, 'engine', ?, ?"
            database.executemany(f"INSERT INTO events VALUES ({row})", rows)
            database.execute("INSERT INTO stream_heads VALUES (?, ?, ?)", (stream, STREAM, previous))


def run(*command):
    """Seconds, and the peak resident megabytes of the largest process."""
    start = time.perf_counter()
    kilobytes = subprocess.check_output([sys.executable, "-S", "-c", _PEAK, *command])
    return time.perf_counter() - start, int(kilobytes) / 1024


def report(databases, runs=3):
    with tempfile.TemporaryDirectory() as name:
        folder, commands = Path(name), {}
        for database, new_database in databases.items():
            store = Cenotaph(folder / database, new_database())
            for stream in range(SIZE // STREAM):
                store.append(stream, 0, DATA)
            store.close()
            commands[f"Cenotaph, {database}"] = sys.executable, "-m", "cenotaph", "--home", store.home, "verify"
        if zymi := shutil.which("zymi", path=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])):
            zymi_log(folder)
            commands["zymi, SQLite"] = zymi, "verify", "--dir", folder
        os.sync()
        rounds = [[run(*command) for command in commands.values()] for _ in range(runs)]
    print(f"| `verify` of {SIZE:,} events | Events/s | Largest process, MB |\n|---|--:|--:|")
    for who, results in zip(commands, zip(*rounds, strict=True), strict=True):
        seconds, memory = zip(*results, strict=True)
        print(f"| {who} | {SIZE / statistics.median(seconds):,.0f} | {max(memory):.0f} |")
