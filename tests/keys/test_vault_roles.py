"""Each shipped policy allows what its role needs and nothing else."""

import pytest
from hvac.exceptions import Forbidden

from cenotaph.errors import AccessDeniedError
from cenotaph.keys.settings import VaultSettings
from cenotaph.keys.vault_setup import ROLES, bootstrap
from cenotaph.proofs.keyid import Scope

READER = {"fetch subject", "fetch tenant", "read anchor"}
WRITER = READER | {"create subject", "sign checkpoint", "swap anchor"}
ERASER = {"destroy", "fetch tenant", "sign authority", "sign checkpoint", "read anchor", "swap anchor"}
ALLOWED = {
    "reader": READER,
    "writer": WRITER,
    "eraser": ERASER,
    "writer+eraser": WRITER | ERASER,
    "auditor": {"read anchor"},
    "admin": {"create tenant", "create signer"},
    "backup": set(),
}


@pytest.mark.parametrize("roles", ALLOWED)
def test_a_role_can_do_exactly_its_job(vault, connect, roles):
    root, keys = connect(vault.environ()), connect(vault.environ(*roles.split("+")))
    subject, tenant = root.create("north", Scope.SUBJECT, 1), root.create("north", Scope.TENANT, 1)
    authority, checkpoint = (root.create_signer("north", role)[0] for role in ("authority", "checkpoint"))
    calls = {
        "create subject": lambda: keys.create("north", Scope.SUBJECT, 1),
        "create tenant": lambda: keys.create("north", Scope.TENANT, 1),
        "create signer": lambda: keys.create_signer("north", "authority"),
        "fetch subject": lambda: keys.fetch("north", subject),
        "fetch tenant": lambda: keys.fetch("north", tenant),
        "destroy": lambda: keys.destroy("north", subject),
        "sign authority": lambda: keys.sign("north", "authority", authority, b"message"),
        "sign checkpoint": lambda: keys.sign("north", "checkpoint", checkpoint, b"message"),
        "read anchor": lambda: keys.anchor("north"),
        "swap anchor": lambda: (keys.swap_anchor("north", "a", 0), keys.swap_anchor("north", "b", 1)),
    }

    for name, call in calls.items():
        if name in ALLOWED[roles]:
            call()
        else:
            with pytest.raises(AccessDeniedError, match="does not let this token"):
                call()
    assert bootstrap(VaultSettings(), vault.environ(*roles.split("+"))) is False


def test_all_roles_together_cannot_overwrite_export_or_unrecord(vault, connect, store_id):
    keys = connect(vault.environ(*ROLES))
    [subject], [tenant] = keys.create("north", Scope.SUBJECT, 1), keys.create("north", Scope.TENANT, 1)
    keys.swap_anchor("north", "note", 0)
    signer = f"authority-{store_id}-north-{keys.create_signer('north', 'authority')[0].hex()}"
    subject = f"subjects/{store_id}/north/{subject.hex()[-2:]}/{subject.hex()}"
    tenant = f"tenants/{store_id}/north/{tenant.hex()}"
    client = type(vault.client)(vault.address, vault.token(*ROLES), session=vault.client.session)
    body = {"data": {"key": ""}, "options": {"cas": 1}, "versions": [1]}

    assert client.read(f"cenotaph-keys/data/{subject}")
    assert client.read(f"cenotaph-keys/data/{tenant}")
    assert client.read(f"cenotaph-transit/keys/{signer}")
    for method, path in [
        ("post", f"cenotaph-keys/data/{subject}"),
        ("post", f"cenotaph-keys/data/{tenant}"),
        ("post", f"cenotaph-keys/destroy/{tenant}"),
        ("delete", f"cenotaph-keys/data/{subject}"),
        ("delete", f"cenotaph-keys/metadata/{subject}"),
        ("post", "cenotaph-keys/config"),
        ("delete", f"cenotaph-anchors/data/{store_id}/north"),
        ("delete", f"cenotaph-anchors/metadata/{store_id}/north"),
        ("post", f"cenotaph-transit/keys/{signer}/config"),
        ("get", f"cenotaph-transit/export/signing-key/{signer}"),
        ("delete", f"cenotaph-transit/keys/{signer}"),
        ("delete", "sys/mounts/cenotaph-keys"),
    ]:
        with pytest.raises(Forbidden):
            client.adapter.request(method, f"/v1/{path}", json=body)
