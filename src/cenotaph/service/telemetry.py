"""Metrics and logs. Neither holds a path, a caller's text or the text of an exception."""

import json
import logging
import traceback
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

logger = logging.getLogger("cenotaph.service")


class Metrics:
    """Anyone who reaches the port can read them, so they do not name tenants. The log does."""

    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "cenotaph_requests", "Requests answered.", ["method", "route", "status"], registry=registry
        )
        self.seconds = Histogram(
            "cenotaph_request_seconds", "Time to the start of the answer.", ["route"], registry=registry
        )
        self.open = Gauge("cenotaph_open_requests", "Requests in progress, live streams included.", registry=registry)
        self.chores = Counter(
            "cenotaph_chores", "Background jobs that this replica ran.", ["job", "outcome"], registry=registry
        )
        self.open_erasures = Gauge(
            "cenotaph_open_erasures", "Removals that are recorded and not yet complete.", registry=registry
        )


def about(error: BaseException) -> dict[str, Any]:
    """An exception's class, and where it came from."""
    frames = list(traceback.walk_tb(error.__traceback__))[-8:]
    places = [f"{'/'.join(Path(frame.f_code.co_filename).parts[-2:])}:{line}" for frame, line in frames]
    return {"error": type(error).__name__, "at": places[::-1]}


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
        }
        # Other libraries, and users' own projections, put whatever they have into their messages.
        if record.name.partition(".")[0] == "cenotaph":
            values = [type(each).__name__ if isinstance(each, BaseException) else each for each in record.args or ()]
            line |= {"message": record.msg % tuple(values) if values else record.msg, **getattr(record, "fields", {})}
        else:
            line["from"] = f"{record.module}:{record.lineno}"
        if record.exc_info and record.exc_info[1]:
            line |= about(record.exc_info[1])
        return json.dumps(line, default=str)


def log_to_standard_error() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("cenotaph").setLevel(logging.INFO)
    logging.captureWarnings(True)
