"""Metrics and logs. Neither holds a path, a caller's text or the text of an exception."""

import json
import logging
import traceback
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

logger = logging.getLogger("cenotaph.service")
_encode = json.JSONEncoder(default=str, check_circular=False).encode


class Metrics:
    """Anyone who reaches the port can read them, so they do not name tenants. The log does."""

    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        requests = Counter("cenotaph_requests", "Requests answered.", ["method", "route", "status"], registry=registry)
        seconds = Histogram(
            "cenotaph_request_seconds", "Time to the start of the answer.", ["route"], registry=registry
        )
        self.open = 0
        gauge = Gauge("cenotaph_open_requests", "Requests in progress, live streams included.", registry=registry)
        gauge.set_function(lambda: self.open)
        self.chores = Counter(
            "cenotaph_chores", "Background jobs that this replica ran.", ["job", "outcome"], registry=registry
        )
        self.open_erasures = Gauge(
            "cenotaph_open_erasures", "Removals that are recorded and not yet complete.", registry=registry
        )
        self._requests, self._seconds = cache(requests.labels), cache(seconds.labels)

    def answered(self, method: str, route: str, status: int, seconds: float) -> None:
        self._requests(method, route, status).inc()
        self._seconds(route).observe(seconds)


def log(level: int, message: str, fields: dict[str, Any]) -> None:
    """As `logger.log`, without its search for the calling line."""
    logger.handle(logger.makeRecord(logger.name, level, "", 0, message, (), None, extra={"fields": fields}))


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
        return _encode(line)


def log_to_standard_error() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("cenotaph").setLevel(logging.INFO)
    logging.captureWarnings(True)
