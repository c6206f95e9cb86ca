"""The start of a tenant's log."""

from cenotaph.keys.base import KeyStore
from cenotaph.log.chain import Chain
from cenotaph.proofs.control import Genesis, KeyAdded, Signer
from cenotaph.proofs.keyid import Scope
from cenotaph.proofs.record import FORMAT, first_link
from cenotaph.storage import schema, tables
from cenotaph.storage.database import Database
from cenotaph.storage.records import Head, Records

TENANT_PURPOSE = "$tenant"


def create_tenant(database: Database, keys: KeyStore, store: bytes, tenant: str) -> int:
    """Return the tenant's number. Of several processes that try at once, one makes it and all use it."""
    with database.transaction(schema.SCHEMA_LOCK) as connection:
        existing = schema.tenants(database)
        if tenant in existing:
            return existing[tenant]
        records = Records(database, max(existing.values(), default=0) + 1)
        naming_key, tenant_key = keys.create(tenant, Scope.TENANT, 2)
        authority = Signer(*keys.create_signer(tenant, "authority"))
        checkpoint = Signer(*keys.create_signer(tenant, "checkpoint"))
        chain = Chain(
            records,
            Head(0, first_link(store, tenant), 0),
            lambda message: keys.sign(tenant, "authority", authority.id, message),
        )
        chain.control(Genesis(authority, checkpoint, FORMAT, store, tenant, naming_key))
        chain.control(KeyAdded(tenant_key, 0, TENANT_PURPOSE))
        connection.insert(tables.tenants, [(records.tenant, tenant)])
        records.write(connection, chain.writes)
    return records.tenant
