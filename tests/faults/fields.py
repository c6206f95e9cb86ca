"""Which text fields the interfaces have, and which of them have carried a mark in a call that succeeded.

The fields are read from the signatures, the commands, the OpenAPI description and the console's pages. So a new one
fails the canary test until a door fills it, or it is listed here as one that is never personal.
"""

import functools
import inspect
import json
import re
import typing
from itertools import chain
from urllib.parse import parse_qsl

import click
from fastapi import FastAPI

import cenotaph
from cenotaph import agents, importers
from cenotaph.cli import main
from cenotaph.governance.credentials import Tokens
from cenotaph.governance.front import Governance
from cenotaph.integrations import langgraph, mcp, openai_agents
from cenotaph.privacy import desk, editing, recipients, requests, retention, subjects

MARK = "kanarie"

EXEMPT = {
    "documented as a code, and stored in clear": (
        r"\b(action|error|format|grounds|kinds?|purposes?|roles|source|strategy|tenant|type|what)$",
        r"(?i)(recipients|acknowledge|projection|subscribe).*: names?$",
    ),
    "a position, an id, a digest or a key that a program made": (
        r"\b(at|call|checkpoint|contract|event|intent|key|new_versions|timestamp_roots|token|token_id|witnesses)$",
        r"fingerprint$",
    ),
    "the operator's setting, or a place in the application's code": (
        r"\b(channels|code|db|gate|host|passphrase|policies|registry|vault_mount|where)$",
    ),
    "handed as it is to a function that is watched": (r"^CenotaphSaver\.a", r"^cenotaph mcp:"),
    "shows a form again or ends a session, and reads no field": (r"(/redact|/forget|/sign-out): the form$",),
}
"""Patterns for the fields that need no mark, by the reason why."""

_CLASSES = (
    *(cenotaph.Store, cenotaph.NewEvent, cenotaph.Intent, Governance, Tokens, desk.Desk, editing.Editor),
    *(requests.Register, subjects.Subjects, recipients.Recipients, retention.Retention, agents.Run),
    *(langgraph.CenotaphSaver, openai_agents.CenotaphSession),
)


def _hints(function):
    """Its parameters' annotations as text, with those that a TypedDict stands for."""
    for each in inspect.signature(function).parameters.values():
        if typing.get_origin(each.annotation) is typing.Unpack:
            yield from typing.get_args(each.annotation)[0].__annotations__.items()
        else:
            yield each.name, each.annotation


def _is_text(hint):
    return re.search(r"\b(str|Any)\b", hint) and not re.search(r"\b(Callable|Path)\b", hint)


def _leaves(schema, schemas, path=()):
    """The paths to a JSON schema's free text, and to the values that may be anything."""
    schema = schemas[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
    if "properties" in schema:
        for name, each in schema["properties"].items():
            yield from _leaves(each, schemas, (*path, name))
    elif inner := schema.get("anyOf") or ("items" in schema and [schema["items"]]):
        for each in inner:
            yield from _leaves(each, schemas, path)
    elif schema.get("type", "string") in ("string", "object") and not schema.keys() & {"enum", "format", "pattern"}:
        yield path


def _marked(value, path=()):
    if MARK in json.dumps(value):
        yield path
        for name, each in value.items() if isinstance(value, dict) else ():
            yield from _marked(each, (*path, name))
        for each in value if isinstance(value, list) else ():
            yield from _marked(each, path)


class Fields:
    def __init__(self, monkeypatch):
        self._patch, self._known, self._filled, self._exchanges = monkeypatch.setattr, set(), set(), []
        for owner in (*_CLASSES, agents, importers, mcp):
            for name in getattr(owner, "__all__", None) or vars(owner):
                if inspect.isfunction(getattr(owner, name)) and (name[0] != "_" or name == "__init__"):
                    self._watch_function(owner, name)
        self._watch_commands(main, "cenotaph")
        self._watch_http()

    def _watch(self, owner, attribute, place, names, arguments):
        real = getattr(owner, attribute)

        def note(args, kwargs):
            given = arguments(args, kwargs)
            self._filled |= {(place, name) for name in names if MARK in repr(given.get(name))}

        def call(*args, **kwargs):
            try:
                result = real(*args, **kwargs)
            except SystemExit as end:
                if not end.code:
                    note(args, kwargs)
                raise
            note(args, kwargs)
            return result

        async def wait(*args, **kwargs):
            result = await real(*args, **kwargs)
            note(args, kwargs)
            return result

        self._known |= {(place, name) for name in names}
        self._patch(owner, attribute, functools.wraps(real)(wait if inspect.iscoroutinefunction(real) else call))

    def _watch_function(self, owner, name):
        function = getattr(owner, name)
        names = [each for each, hint in _hints(function) if _is_text(str(hint))]
        if names and not isinstance(inspect.getattr_static(owner, name), staticmethod):
            bind = inspect.signature(function).bind
            place = f"{owner.__name__.rpartition('.')[2]}.{name}"
            self._watch(owner, name, place, names, lambda args, kwargs: kwargs | bind(*args, **kwargs).arguments)

    def _watch_commands(self, command, place):
        if isinstance(command, click.Group):
            for name in command.list_commands(None):
                self._watch_commands(command.get_command(None, name), f"{place} {name}")
        elif names := [each.name for each in command.params if each.type is click.STRING]:
            self._watch(command, "callback", place, names, lambda _, kwargs: kwargs)

    def _watch_http(self):
        serve = FastAPI.__call__

        async def overhear(app, scope, receive, send):
            exchange = {"asked": b"", "answered": b""}

            async def receiving():
                message = await receive()
                exchange["asked"] += message.get("body", b"")
                return message

            async def sending(message):
                if "status" in message:
                    exchange["status"] = message["status"]
                    self._exchanges.append((scope, exchange))
                exchange["answered"] += message.get("body", b"")
                await send(message)

            await serve(app, scope, receiving, sending)

        self._patch(FastAPI, "__call__", overhear)

    def _over_http(self, description, posts):
        """`posts` are the console's paths that take a form. Each has to be sent once, so that its fields are seen."""
        schemas, known, filled = description["components"]["schemas"], set(), set()
        routes = {path: re.compile(re.sub(r"{\w+}", "[^/]+", path)) for path in (*description["paths"], *posts)}

        def route(path):
            return min(
                (each for each in routes if routes[each].fullmatch(path)), key=lambda it: it.count("{"), default=""
            )

        for path, methods in description["paths"].items():
            for method, operation in methods.items():
                body = operation.get("requestBody", {}).get("content", {}).get("application/json")
                leaves = [*_leaves(body["schema"], schemas)] if body else []
                queried = (each for each in operation.get("parameters", ()) if each["in"] == "query")
                leaves += [leaf for each in queried for leaf in _leaves(each["schema"], schemas, (each["name"],))]
                known |= {(f"{method.upper()} {path}", ".".join(leaf)) for leaf in leaves}
        known |= {(f"POST {path}", "the form") for path in posts}
        for scope, exchange in self._exchanges:
            place, asked = f"{scope['method']} {route(scope['path'])}", exchange["asked"]
            if exchange["status"] < 400 and scope["path"].startswith("/console"):
                filled |= {
                    (place, "the form"),
                    *((place, name) for name, it in parse_qsl(asked.decode()) if MARK in it),
                }
                known |= {(f"POST {route(action)}", name) for action, name in _typed_into(exchange["answered"])}
            elif exchange["status"] < 400 and asked.startswith(b"{"):
                filled |= {(place, ".".join(path)) for path in _marked(json.loads(asked))}
        return known, filled

    def unmarked(self, description, posts):
        known, filled = self._over_http(description, posts)
        left = (f"{place}: {name}" for place, name in (known | self._known) - filled - self._filled)
        return sorted(each for each in left if not any(re.search(it, each) for it in chain(*EXEMPT.values())))


def _typed_into(page):
    """The address of each form on a page, with each of its fields that takes any text."""
    for action, form in re.findall(r'<form[^>]* action="([^"]*)"(.*?)</form>', page.decode(errors="replace"), re.S):
        for tag in re.findall(r"<textarea[^>]*>|<input[^>]*>", form):
            if not re.search(r'type="(hidden|radio|checkbox|date|password)"', tag):
                yield action, re.search(r'name="([^"]*)"', tag)[1]
