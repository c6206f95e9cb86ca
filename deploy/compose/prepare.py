"""Unseal Vault, make or upgrade the store, and give the service its credentials. It is safe to run again."""

import os
import secrets
import subprocess
import sys
from pathlib import Path

import hvac
import psycopg
import requests
from psycopg import sql
from tenacity import retry, retry_if_exception_type, retry_if_result, stop_after_delay, wait_fixed

from cenotaph import files

ACCOUNT = "cenotaph"
DATABASE, CREDENTIALS = os.environ["DATABASE_URL"], Path(os.environ["SERVICE_CREDENTIALS"])
UNSEAL_KEY, ROOT_TOKEN = Path.home() / "unseal-key", Path.home() / ".vault-token"

patiently = retry(
    retry=retry_if_exception_type(requests.ConnectionError) | retry_if_result(lambda result: result is None),
    stop=stop_after_delay(120),
    wait=wait_fixed(0.2),
)


def open_vault() -> hvac.Client:
    vault = hvac.Client(os.environ["VAULT_ADDR"], token="")
    if not patiently(vault.sys.is_initialized)():
        if UNSEAL_KEY.exists():
            sys.exit("Vault is empty, and was not before. Restore its volume: without it no event can be read.")
        made = vault.sys.initialize(secret_shares=1, secret_threshold=1)
        files.write(UNSEAL_KEY, made["keys"][0].encode())
        files.write(ROOT_TOKEN, made["root_token"].encode())
    if vault.sys.is_sealed():
        vault.sys.submit_unseal_key(UNSEAL_KEY.read_text())
    patiently(lambda: vault.sys.read_health_status(method="HEAD").status_code == 200 or None)()
    vault.token = ROOT_TOKEN.read_text()
    return vault


def prepare_store() -> None:
    first = ["init", "--db", DATABASE, "--keys", "vault", "--ledger", os.environ["LEDGER"]]
    exists = Path(os.environ["CENOTAPH_HOME"], "cenotaph.toml").exists()
    if code := subprocess.call([sys.executable, "-m", "cenotaph", *(["upgrade"] if exists else first)]):
        sys.exit(code)


def provide_account() -> None:
    if not (file := CREDENTIALS / ".pgpass").exists():
        files.write(file, f"*:*:*:{ACCOUNT}:{secrets.token_hex(32)}".encode())
    with psycopg.connect(DATABASE, autocommit=True) as database:
        database.execute((Path(__file__).parents[1] / "roles.sql").read_text())
        if database.execute("SELECT to_regrole(%s)", [ACCOUNT]).fetchone() == (None,):
            database.execute(f"CREATE ROLE {ACCOUNT} LOGIN IN ROLE cenotaph_service")
        hashed = database.pgconn.encrypt_password(file.read_bytes().rpartition(b":")[2], ACCOUNT.encode())
        database.execute(sql.SQL("ALTER ROLE {} PASSWORD {}").format(sql.Identifier(ACCOUNT), hashed.decode()))


def provide_token(vault: hvac.Client) -> None:
    """The service renews it. It lapses only if the service is down for a whole period."""
    file = CREDENTIALS / ".vault-token"
    if not (file.exists() and hvac.Client(vault.url, token=file.read_text()).is_authenticated()):
        made = vault.auth.token.create(policies=["cenotaph-writer", "cenotaph-eraser"], period="72h", no_parent=True)
        files.write(file, made["auth"]["client_token"].encode())


if __name__ == "__main__":
    client = open_vault()
    prepare_store()
    provide_account()
    provide_token(client)
