"""Marked personal data goes in by every door. It rests nowhere in clear, and after a forget it comes out nowhere."""

import base64
import hashlib
import logging
import re
import tempfile
from collections import Counter
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace

import pytest
from fastapi.routing import iter_route_contexts
from requests.adapters import HTTPAdapter

from cenotaph import CenotaphError, Fold, NewEvent
from cenotaph.client import Client
from cenotaph.importers import spool
from cenotaph.service import console
from tests.faults import doors, office_doors
from tests.faults.doors import ADA, AGENT, ALIAS, OFFICER, marked
from tests.faults.fields import MARK, Fields
from tests.faults.scale import times
from tests.inputs import SOAK
from tests.service.console.visiting import Visitor
from tests.service.provider import AUDIENCE, CLIENT, SECRET, Provider
from tests.service.running import configure, running


def disguises():
    mark = MARK.encode()
    yield from (mark, mark.hex().encode(), MARK.encode("utf-16-le"))
    yield from (base64.b64encode(bytes(shift) + mark + b"-")[skip:10] for shift, skip in ((0, 0), (1, 2), (2, 3)))
    for name in (ADA, ALIAS, AGENT, OFFICER, marked("library-stream"), marked("library-id")):
        for digest in (hashlib.new(each, name.encode()).digest() for each in ("sha256", "sha1", "md5")):
            yield from (digest[:12], digest[:12].hex().encode())


def sightings(places):
    return sorted(
        {
            (place, found[0])
            for place, content in places.items()
            for each in disguises()
            if each in content
            for found in re.finditer(re.escape(each) + rb"[\w@.-]{0,40}", content)
        }
    )


class Everything(Fold[list]):
    name, snapshot_every = "everything", 1

    def initial(self):
        return []

    def apply(self, state, event):
        return [*state, str(event.to_dict())]


@pytest.fixture
def world(site, tmp_path_factory, monkeypatch, caplog, capfd):
    """A store behind a service, with all that it leaves behind kept for inspection."""
    (scratch := site.home.with_name("scratch")).mkdir()
    to_vault, send = [], HTTPAdapter.send
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setattr(tempfile, "TemporaryFile", partial(tempfile.NamedTemporaryFile, delete=False))
    monkeypatch.setattr(spool, "_IN_MEMORY", 1)

    def overhear(adapter, request, **options):
        if site.vault and request.url.startswith(site.vault.address):
            to_vault.append(f"{request.url} {request.body}")
        return send(adapter, request, **options)

    monkeypatch.setattr(HTTPAdapter, "send", overhear)
    for name in ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2"):
        monkeypatch.setenv(name, "false")
    caplog.set_level(logging.DEBUG, "cenotaph")
    [(first_wal,)] = site.sql("SELECT pg_walfile_name(pg_current_wal_lsn())") if site.url else [("",)]
    site.create().close()
    monkeypatch.setenv("CENOTAPH_OIDC_SECRET", SECRET)
    fields = Fields(monkeypatch)
    printed = []

    def left_behind():
        files = [path for path in site.folder.rglob("*") if path.is_file()]
        if site.url:
            site.sql("CHECKPOINT")
            [(database,)] = site.sql("SELECT oid FROM pg_database WHERE datname = current_database()")
            data = site.postgres.data_dir
            files += [*(data / "base" / str(database)).iterdir(), site.postgres.folder / "server.log"]
            [(last_wal,)] = site.sql("SELECT pg_walfile_name(pg_current_wal_lsn())")
            files += [path for path in (data / "pg_wal").glob("0*") if first_wal <= path.name <= last_wal]
        printed.extend(capfd.readouterr())
        texts = {"vault": to_vault, "errors": made.errors, "output": printed, "names": [*map(str, files)]}
        texts["logs"] = [caplog.text, *(str(getattr(record, "fields", "")) for record in caplog.records)]
        texts["metrics"] = [made.http.get("/metrics").raise_for_status().text]
        places = {name: "\n".join(each).encode() for name, each in texts.items()}
        return places | {str(path): path.read_bytes() for path in files} | {"dump": site.raw_bytes()}

    with ExitStack() as stack:
        provider = stack.enter_context(Provider())
        oidc = f"issuer = '{provider.url}'\naudience = '{AUDIENCE}'\nclient_id = '{CLIENT}'"
        configure(site.home, f"[service.oidc]\n{oidc}")
        service = stack.enter_context(running(site.home))
        tenant = service.tenant(name="north")
        agent = tenant.token("writer", "reader", name=AGENT)
        officer = tenant.token("officer", "reader", "approver", "auditor", name=OFFICER)
        made = SimpleNamespace(service=service, tenant=tenant, store=tenant.store, provider=provider, fields=fields)
        made.agent, made.officer, made.admin = (
            stack.enter_context(Client(service.url, each))
            for each in (agent, officer, tenant.token("admin", name=OFFICER))
        )
        made.http, made.visitor = service.http(agent), Visitor(service, officer)
        made.cli, made.left_behind = partial(site.cli, "--tenant", "north"), left_behind
        made.errors, made.readers, made.people, made.outside = [], [], [ADA], tmp_path_factory.mktemp("outside")
        yield made


def what_comes_out(world, pages=0):
    """By every way of reading. `pages` is how many to open of the console's pages that differ only in a number."""
    store, token = world.store, world.tenant.token("officer", "reader", "approver", "auditor", name="sam")
    log, visitor = store.wiring().log, Visitor(world.service, token)
    view, events = log.view(), list(store.read_all(control=True))
    found = {
        "records": [view.open(record) for record in log.records.scan()],
        "events": [event.to_dict() for event in events],
        "intents": [store.governance.explain(event.id).story for event in events if event.type == "$intent"],
        "snapshot": store.projections.get(Everything()).state(),
    }
    with Client(world.service.url, token) as client:
        found["api"] = [[event.to_dict() for event in client.read_all(control=True)], [*client.streams()]]
    for command in ("read --control", "streams", "runs", "erasures", "requests list", "approvals list", "token list"):
        found[command] = world.cli(*command.split(), "--json").stdout
    for number, reader in enumerate(world.readers):
        try:
            found[f"integration {number}"] = reader()
        except CenotaphError as error:
            found[f"integration {number}"] = error
    waiting, kinds = [visitor.page.path], Counter()
    while waiting:
        page = visitor.open(waiting.pop())
        found[page.path] = page.response.text
        for link in (link for link in page.links if link.startswith(visitor.root) and link not in found):
            kind = re.sub(r"[0-9a-f-]{36}|\d+", "N", link)
            kinds[kind] += 1
            if kinds[kind] <= pages:
                waiting.append(link)
    return {place: str(each).encode("utf-8", "backslashreplace") for place, each in found.items()}


def without(marks, places):
    return {place: re.sub(f"{MARK}-(?:{marks})".encode(), b"", each) for place, each in places.items()}


@pytest.mark.timeout(times(240, 1200))
def test_no_mark_rests_in_clear_and_none_comes_out_after_a_forget(site, world):
    # A field is treated alike on both databases, so on the second a quick run takes only the application's doors.
    every_door = SOAK or not site.url
    for door in (*doors.DOORS, *(office_doors.DOORS if every_door else ())):
        door(world)
    if every_door:
        forms = [route.path for route in iter_route_contexts(console.router.routes) if "POST" in route.methods]
        unmarked = world.fields.unmarked(world.service.app.openapi(), forms)
        assert not unmarked, "\n".join(["Fill these in a door, or list them in fields.py:", *unmarked])

    readable = {place for place, _ in sightings(what_comes_out(world))}
    assert readable >= {"records", "events", "intents", "snapshot", "api", "streams", "runs", "integration 0"}
    assert sightings(world.left_behind()) == []

    outcomes = world.officer.privacy.forget_all(world.people, reason=marked("forget-reason"), actor=None)
    assert {each.status for each in outcomes} <= {"completed", "already_erased"}

    assert sightings(without("office-|agent@|officer@", what_comes_out(world, pages=times(1, 100)))) == []
    for actor in (AGENT, OFFICER):
        assert world.store.forget(actor, reason=marked("left"), actor="sam").status == "completed"
    assert sightings(without("office-", what_comes_out(world))) == []
    assert sightings(world.left_behind()) == []
    assert world.store.verify(deep=True).complete

    # A type is stored in clear, which shows that the search looks in the right places.
    world.store.append("proof", [NewEvent(marked("type"), 1, subject=None)])
    seen = " ".join(place for place, _ in sightings(world.left_behind()))
    assert all(each in seen for each in (("dump", "/pg_wal/", "/base/") if site.url else ("log.db-wal",)))
