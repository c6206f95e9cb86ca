"""Tokens, and what governance makes of them."""

import shutil
from pathlib import Path

import pytest

from cenotaph import ConflictError, DeniedError, InputError, NewEvent, NotFoundError, RestoredError, Rule, Store
from cenotaph.errors import AccessDeniedError, AuthenticationError, ForbiddenError
from cenotaph.governance.credentials import ROLES, digest_of
from cenotaph.governance.declarations import PERMISSIONS
from tests.audit.restores import by_command
from tests.deploy.accounts import home_of
from tests.governance.asking import ask, mail, verdict

pytestmark = pytest.mark.sampled


DAY = 86_400


@pytest.fixture
def store(local_site):
    return local_site.create()


def issue(store, name, *roles, actor="operator", **options):
    return store.governance.tokens.issue(name, roles, actor=actor, **options)


def holder(store, token):
    return store.governance.tokens.holder(digest_of(getattr(token, "secret", token)))


def works(store, token):
    try:
        return bool(holder(store, token))
    except AuthenticationError:
        return False


def allowed(store, token):
    return {each for each in PERMISSIONS if holder(store, token).answer(each).verdict == "allow"}


def test_the_commands_issue_list_and_revoke(local_site, store):
    token = local_site.cli("token", "create", "Ada@example.org", "--role", "officer", "--role", "reader").stdout.strip()
    [listed] = local_site.json("token", "list")

    assert token.startswith("cnt_default_")
    assert (listed["holder"], listed["kind"], listed["roles"]) == ("ada@example.org", "person", ["officer", "reader"])
    assert works(store, token)
    assert not local_site.holds(token.rpartition("_")[2])
    assert not local_site.holds("ada@example.org")

    local_site.cli("token", "revoke", listed["id"])

    assert not works(store, token)
    assert "revoked" in local_site.cli("token", "list").stdout
    local_site.cli("token", "revoke", "0123", code=5)
    assert "shipped roles" in local_site.cli("token", "create", "bob", "--role", "oficer", code=2).stderr
    local_site.cli("token", "create", "bob", "--role", "reader", "--days", 0, code=2)


def test_each_role_has_its_permissions_and_an_agent_only_some(store):
    assert {role: allowed(store, issue(store, role, role)) for role in ROLES} == {
        "writer": {"append", "propose"},
        "reader": {"read"},
        "officer": {"privacy", "read", "audit"},
        "approver": {"approve"},
        "auditor": {"audit"},
        "admin": {"administer", "declare", "audit"},
    }
    assert allowed(store, issue(store, "bot", *ROLES, kind="agent")) == {
        "append",
        "propose",
        "read",
        "audit",
        "declare",
    }
    assert allowed(store, issue(store, "officer", "auditor")) == {"audit"}


def test_a_policy_can_add_a_role_and_a_blanket_permit_adds_none(store, policies):
    rules = """
        @id("all") permit (principal, action, resource);
        @id("cmdb") permit (principal, action == Action::"cenotaph.service.declare", resource)
        when { principal.roles.contains("inventory") };
        @id("out") forbid (principal == Actor::"eve", action in Action::"cenotaph.service", resource);
    """
    eve = issue(store, "eve", "reader")
    assert allowed(store, eve) == {"read"}

    store.governance.activate(policies(rules), actor="olga")

    assert allowed(store, issue(store, "cmdb", "inventory")) == {"declare"}
    assert allowed(store, eve) == set()


def test_a_token_expires(store, later):
    token = issue(store, "bot", "writer", days=2)
    later(DAY)
    assert works(store, token)

    later(DAY + 1)

    assert not works(store, token)
    assert [each.status for each in store.governance.tokens.list()] == ["expired"]


def test_retention_leaves_a_token_its_holder(store, later):
    store.append("chat", [NewEvent("Said", {}, subject="ada")])
    token = issue(store, "ada", "reader")
    store.privacy.retention.set([Rule(keep_days=1)], reason="Policy", actor="olga")
    later(3 * DAY)

    assert store.privacy.retention.apply(actor=None).events == 1
    assert holder(store, token).actor.name == "ada"


@pytest.mark.parametrize("held", [False, True])
def test_forgetting_its_holder_ends_a_token(store, held):
    store.append("chat", [NewEvent("Said", {}, subject="ada")])
    token = issue(store, "ada", "officer")
    assert works(store, token)
    if held:
        store.governance.place_hold("ada", reason="Claim", actor="olga")

    store.forget("ada", reason="She left", actor="olga")
    if not held:
        store.readmit("ada", reason="She is back", actor="olga")

    assert not works(store, token)
    assert [each.status for each in store.governance.tokens.list()] == ["erased"]


def test_a_restore_revives_no_revoked_token_and_keeps_the_others(site):
    store = site.create()
    kept, revoked = issue(store, "bot", "writer"), issue(store, "eve", "admin")
    put_back = by_command(site, "monday")
    store.governance.tokens.revoke(revoked.id, actor="olga")
    put_back()
    site.cli("reconcile")

    store = site.open()
    assert (works(store, kept), works(store, revoked)) == (True, False)
    assert store.verify().complete


def test_a_database_that_is_quietly_put_back_behind_a_revocation_is_refused(local_site, store):
    token = issue(store, "eve", "admin")
    store.backup(log=local_site.folder / "copy")
    store.governance.tokens.revoke(token.id, actor="olga")
    with pytest.raises(NotFoundError):
        store.governance.tokens.revoke(token.secret, actor="olga")

    assert store.wiring().ledger.standing().checkpoint == str(store.checkpoint())
    store.close()
    shutil.copy(local_site.folder / "copy", local_site.db)
    with pytest.raises(RestoredError):
        holder(local_site.open(), token)


def test_authentication_costs_one_statement(store, monkeypatch):
    token, database, statements = issue(store, "bot", "writer"), store.wiring().log.records.database, []
    allowed(store, token)
    store.append("chat", [NewEvent("Said", {}, subject="ada")])
    read = database.read
    monkeypatch.setattr(database, "read", lambda *given, **values: statements.append(given) or read(*given, **values))

    assert holder(store, token).answer("append").verdict == "allow"
    assert len(statements) == 1


def test_decisions_see_the_kind_and_roles_of_live_tokens_and_replay(store, policies):
    rules = """
        @id("staff") forbid (principal, action == Action::"update", resource)
        unless { principal.roles.contains("deployer") && principal.kind == "agent" };
    """
    governance = store.governance
    governance.activate(policies(rules), actor="olga")
    assert verdict(ask(governance, "update")) == ("denied", "staff")
    token = issue(store, "bot", "deployer", kind="agent")
    assert ask(governance, "update").status == "allowed"
    governance.tokens.revoke(token.id, actor="olga")

    assert verdict(ask(governance, "update")) == ("denied", "staff")
    assert governance.replay().differences == []


def test_an_agent_cannot_approve_or_be_given_a_persons_token(store):
    issue(store, "other-bot", "approver", kind="agent")

    with pytest.raises(DeniedError, match="An agent may not"):
        store.governance.grant(mail(store.governance).id, actor="other-bot", reason="ok")
    with pytest.raises(ConflictError, match="known as an agent"):
        issue(store, "other-bot", "approver", kind="person")


@pytest.fixture
def shared(local_site):
    store = local_site.create(policies="four-eyes")
    store.append("chat", [NewEvent("Said", {}, subject="marta")])
    return store


def delegate(store, admin, name, *roles):
    """As the service issues a token, with an independent approver's consent."""
    token = issue(store, name, *roles, actor=admin, delegated=True)
    assert (token.status, works(store, token)) == ("awaiting_approval", False)
    store.governance.grant(token.intent, actor="ines", reason="ok")
    assert works(store, token)
    return token


@pytest.mark.parametrize(
    ("asks", "approves"),
    [("alice", "puppet"), ("puppet", "alice"), ("puppet", "other"), ("grandchild", "alice"), ("grandchild", "other")],
)
def test_an_admin_is_not_both_pairs_of_eyes_by_issuing_tokens(shared, asks, approves):
    governance = shared.governance
    tokens = [delegate(shared, "alice", name, "admin") for name in ("puppet", "other")]
    tokens.append(delegate(shared, "puppet", "grandchild", "officer"))
    intent = shared.forget("marta", reason="asked", actor=asks).intent
    for token in tokens:
        governance.tokens.revoke(token.id, actor="alice")

    with pytest.raises(DeniedError, match="no second pair of eyes"):
        governance.grant(intent, actor=approves, reason="ok")
    assert governance.grant(intent, actor="ines", reason="ok").status == "succeeded"


def test_tokens_from_the_operator_or_from_two_admins_are_independent(shared, later):
    issue(shared, "olga", "officer")
    issue(shared, "sam", "approver")
    ended = delegate(shared, "alice", "sam", "approver")
    shared.governance.tokens.revoke(ended.id, actor="alice")
    later(2 * DAY)
    delegate(shared, "alice", "olga", "officer")
    delegate(shared, "bob", "sam", "approver")

    asked = shared.forget("marta", reason="asked", actor="olga")

    assert shared.governance.grant(asked.intent, actor="sam", reason="ok").status == "succeeded"


def test_two_names_that_are_linked_are_one_pair_of_eyes(store):
    issue(store, "olga", "writer", kind="person")
    store.privacy.subjects.link("olga", "u-17", reason="Her login", actor="ines")

    with pytest.raises(DeniedError, match="their own intent"):
        store.governance.grant(mail(store.governance, actor="olga").id, actor="u-17", reason="ok")


def test_a_store_from_before_the_service_is_read_as_it_is_and_upgraded_to_write(local_site):
    shutil.unpack_archive(Path(__file__).parents[1] / "frozen" / "store.zip", local_site.home)
    with Store.open(local_site.home, read_only=True) as old:
        assert (old.verify(deep=True).complete, old.governance.tokens.list()) == (True, [])
    assert local_site.sql("SELECT * FROM alembic_version") == [("0001",)]

    store = local_site.open()
    with pytest.raises(ForbiddenError, match="policy activate"):
        issue(store, "bot", "writer")
    store.governance.activate("embedded", actor="olga")

    assert allowed(store, issue(store, "bot", "writer")) == {"append", "propose"}
    assert local_site.sql("SELECT * FROM alembic_version") == [("0002",)]
    assert store.verify(deep=True).complete


def test_only_writers_need_the_upgrade_and_the_owner_makes_it_once(site):
    site.create().close()
    homes = {role: home_of(site, role) for role in ("reader", "writer") if site.url}
    site.sql("DROP TABLE spent")
    site.sql("UPDATE alembic_version SET version_num = '0001'")
    site.cli("verify")
    if site.url:
        with Store.open(homes["writer"]) as writer, pytest.raises(AccessDeniedError, match="cenotaph upgrade"):
            writer.read_all()
        with Store.open(homes["reader"]) as reader:
            assert list(reader.read_all()) == []

    assert ["upgraded" in site.cli("upgrade").stdout for _ in range(2)] == [True, False]
    assert site.sql("SELECT * FROM spent") == []


def test_bad_requests_for_a_token_write_nothing(store):
    size = store.governance.position()
    for name, roles in (("", ["reader"]), ("ada", []), ("ada", "reader"), ("ada", ["a role"])):
        with pytest.raises(InputError):
            store.governance.tokens.issue(name, roles, actor="olga")
    assert store.governance.position() == size
