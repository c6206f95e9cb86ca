"""Scripted models, and tools that keep count."""

import json
from contextlib import contextmanager

import pytest

from cenotaph.agents import Run, history, tool

WHY = {"reason": "asked", "actor": "olga"}


class Crash(BaseException):
    """Nothing catches it, as nothing catches a kill."""


class Model:
    """Gives its replies in turn, and then numbered ones."""

    def __init__(self, *replies):
        self.replies, self.requests = list(replies), []

    def __call__(self, **request):
        self.requests.append(request)
        return self.replies.pop(0) if self.replies else f"answer {len(self.requests)}"

    @property
    def told(self):
        return [each["content"] for each in self.requests[-1]["messages"]]


def asks(*calls, same_id=False):
    """A model's message that asks for these `(name, arguments)`."""
    return {
        "content": None,
        "tool_calls": [
            {
                "id": "call" if same_id else f"call-{n}",
                "type": "function",
                "function": {"name": name, "arguments": given if isinstance(given, str) else json.dumps(given)},
            }
            for n, (name, given) in enumerate(calls)
        ],
    }


def mailer(then=lambda: None, **marks):
    sent = []

    @tool(**marks)
    def send(to: str):
        """Send it."""
        sent.append(to)
        then()
        return f"sent {len(sent)}"

    return send, sent


def crash(*_):
    raise Crash


def go(backend, name, program, **opening):
    with Run(backend, name, **opening) as run:
        run.result = program(run)
    return run.result


@contextmanager
def crashing(backend, name="run", **opening):
    """A run whose process dies at the end of the block, if not before."""
    with pytest.raises(Crash), Run(backend, name, **opening) as run:  # noqa: PT012
        yield run
        crash()


def found(backend, run, kind):
    return [each for each in history(backend, run).entries if each.is_a(kind)]
