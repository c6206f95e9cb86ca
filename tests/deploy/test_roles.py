"""Each role of deploy/roles.sql, with its Vault policies, does its own work and is refused the rest."""

import io
import re
from contextlib import closing

import psycopg
import pytest
from sqlalchemy import Column, Integer, MetaData, Table, select

from cenotaph import AccessDeniedError, Fold, NewEvent, ReadModel, Store
from cenotaph.home import Home
from cenotaph.storage import tables
from tests.deploy.accounts import home_of
from tests.servers import CHECKOUT
from tests.service.running import running
from tests.stores import Site

VAULT = {
    "auditor": ["auditor"],
    "reader": ["reader"],
    "writer": ["writer"],
    "officer": ["writer", "eraser"],
    "service": ["writer", "eraser"],
}
WHY = {"reason": "asked", "actor": "olga"}


def said(subject):
    return [NewEvent("Said", "hello", subject=subject)]


class Count(Fold):
    name, snapshot_every = "count", 1

    def initial(self):
        return 0

    def apply(self, state, event):
        return state + 1


class Orders(ReadModel):
    name, tables = "orders", MetaData()
    rows = Table("rows", tables, Column("position", Integer))

    def apply(self, db, event):
        db.execute(self.rows.insert().values(position=event.position))

    def forget(self, db, tombstone):
        db.execute(self.rows.delete().where(self.rows.c.position.in_([each.position for each in tombstone.events()])))


@pytest.fixture(scope="module")
def homes(tmp_path_factory, postgres, vault):
    with (
        pytest.MonkeyPatch.context() as patch,
        closing(Site(tmp_path_factory.mktemp("roles"), postgres, vault)) as site,
    ):
        for name, value in vault.environ("writer", "eraser", "admin").items():
            patch.setenv(name, value)
        with site.create() as store:
            store.append("chat", said("ada") + said("zoe"))
            store.forget("zoe", **WHY)
        return {role: home_of(site, role) for role in VAULT}


@pytest.fixture
def acting(homes, vault, monkeypatch):
    def home(role, *policies):
        for name, value in vault.environ(*(policies or VAULT[role])).items():
            monkeypatch.setenv(name, value)
        return homes[role]

    return home


def test_an_auditor_verifies_and_reads_nothing(acting, tmp_path):
    with Store.open(acting("auditor"), read_only=True) as store:
        assert store.verify().complete
        assert store.export_audit(tmp_path / "bundle").size >= store.status().checkpoint > 0
        assert store.certificate(store.erasures()[0].position).statement.events == 1
        with pytest.raises(AccessDeniedError):
            list(store.read("chat"))


def test_a_reader_reads_and_follows_and_cannot_append_even_with_a_writer_s_keys(acting):
    with Store.open(acting("reader"), read_only=True) as store:
        assert [event.readable for event in store.read("chat", limit=2)] == [True, False]
        assert next(iter(store.subscribe(follow=False))).data == "hello"
    with Store.open(acting("reader", "writer")) as store, pytest.raises(AccessDeniedError, match="database account"):
        store.append("chat", said("ada"))


def test_a_writer_appends_consumes_and_checkpoints_and_cannot_forget_or_add_a_tenant(acting):
    with Store.open(acting("writer"), projections=[Count()]) as store:
        store.append("new", said("bob") * 300)
        assert len(list(store.subscribe("mailer", follow=False, stream="new"))) >= 300
        assert store.projections.get("count").state("new") == 300
        assert store.checkpoint().size == store.status().records
        with pytest.raises(AccessDeniedError):
            store.forget("bob", **WHY)
    with Store.open(acting("writer", "writer", "eraser", "admin"), tenant="north") as store:
        with pytest.raises(AccessDeniedError, match="database account"):
            store.add_tenant()
        assert store.tenants() == ["default"]


def test_an_officer_exports_corrects_forgets_and_readmits(acting):
    with Store.open(acting("officer")) as store:
        position = store.append("eve", said("eve")).position
        assert store.privacy.export("eve", io.BytesIO(), actor="olga").events == 1
        assert store.privacy.correct(position, {"": "bye"}, purge=True, **WHY).status == "completed"
        assert store.forget("eve", **WHY).status == "completed"
        store.readmit("eve", **WHY)
        assert store.verify(deep=True).complete


def test_an_officer_s_erasure_reaches_a_writer_s_read_model_under_the_documented_grants(acting, homes):
    grants = re.search(r"```sql\n(.*?)```", (CHECKOUT / "docs/operations.md").read_text(), re.DOTALL)[1]
    with psycopg.connect(Home.open(homes["writer"].parent / "home").url) as database:
        database.execute(grants)
    with Store.open(acting("writer"), projections=[Orders()]) as agent:
        position = agent.append("orders", said("ola")).position
        agent.projections.get("orders").catch_up()

        with Store.open(acting("officer"), projections=[Orders()]) as store:
            assert store.forget("ola", **WHY).status == "completed"

        with agent.projections.get("orders").connect() as db:
            kept = db.scalars(select(Orders.rows.c.position)).all()
        agent.projections.drop("orders")
    assert kept
    assert position not in kept


def test_the_service_takes_in_a_trace_erases_it_and_does_its_chores(acting):
    home = acting("service")
    user = [{"key": "user.id", "value": {"stringValue": "uma"}}]
    spans = [{"spanId": "2" * 16, "parentSpanId": "1" * 16}, {"spanId": "1" * 16, "attributes": user}]
    with running(home) as service, Store.open(home) as store:
        tokens = store.governance.tokens
        agent = service.http(tokens.issue("agent", ["writer"], actor="operator").secret)
        for span in spans:
            body = {"resourceSpans": [{"scopeSpans": [{"spans": [span | {"traceId": "a" * 32}]}]}]}
            assert agent.post("/v1/traces", json=body).json() == {}
        assert store.forget("uma", **WHY).events == 2
        for lane in service.app.state.chores.lanes:
            service.app.state.chores.round(lane, 10**10)
        metrics = agent.get("/metrics").text

        assert ('outcome="done"' in metrics, 'outcome="failed"' in metrics) == (True, False)
        assert agent.get("/readyz").status_code == 200


def test_no_role_has_a_right_beyond_its_work(homes):
    everything = [*tables.metadata.sorted_tables, *tables.scratch.sorted_tables]
    statements = {"own a table": "CREATE TABLE mine ()", "own a schema": "CREATE SCHEMA mine"}
    statements |= {"lift the guards": "ALTER TABLE events DISABLE TRIGGER USER"}
    for table in everything:
        statements |= {
            f"read {table}": f"SELECT FROM {table} LIMIT 0",
            f"add {table}": f"INSERT INTO {table} SELECT {', '.join(['NULL'] * len(table.c))} WHERE false",
            f"delete {table}": f"DELETE FROM {table} WHERE false",
            f"truncate {table}": f"TRUNCATE {table}",
        } | {f"change {column}": f"UPDATE {table} SET {column.name} = NULL WHERE false" for column in table.c}

    def rights(role):
        with psycopg.connect(Home.open(homes[role]).url) as connection:
            for right, statement in statements.items():
                try:
                    connection.execute(statement)
                    yield right
                except psycopg.errors.InsufficientPrivilege:
                    pass
                connection.rollback()

    def each(verbs, names):
        return {f"{verb} {name}" for verb in verbs.split() for name in names.split()}

    expected = set()
    for role, more in {
        "auditor": each("read", "store tenants events marks names nodes checkpoints"),
        "reader": each("read", "forgotten cursors parked snapshots"),
        "writer": each("add", "events marks names spent")
        | each("add delete", "nodes checkpoints cursors parked snapshots"),
        "officer": {"change events.parts", "delete names"} | each("add delete", "forgotten"),
        "service": each("read delete", "spent"),
    }.items():
        expected |= more
        assert set(rights(role)) == expected, role
