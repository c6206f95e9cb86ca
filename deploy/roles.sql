-- Least-privilege roles for a Cenotaph database. Run this in it after `cenotaph init`, and after every
-- `cenotaph upgrade`, as an account that owns the database and its tables and may create roles.
--
-- None of them can log in. Give each account one: CREATE ROLE agents LOGIN IN ROLE cenotaph_writer;
-- Roles belong to the whole cluster, so an account has its role in every Cenotaph database there.

BEGIN;

DO $$
DECLARE
    role text;
BEGIN
    EXECUTE format('REVOKE ALL ON DATABASE %I FROM PUBLIC', current_database());
    EXECUTE format('REVOKE CREATE ON SCHEMA %I FROM PUBLIC', current_schema());
    FOREACH role IN ARRAY '{cenotaph_auditor, cenotaph_reader, cenotaph_writer, cenotaph_officer, cenotaph_service}'::text[]
    LOOP
        IF to_regrole(role) IS NULL THEN
            EXECUTE format('CREATE ROLE %I NOLOGIN', role);
        END IF;
    END LOOP;
    EXECUTE format('GRANT CONNECT ON DATABASE %I TO cenotaph_auditor', current_database());
    EXECUTE format('GRANT USAGE ON SCHEMA %I TO cenotaph_auditor', current_schema());
END
$$;

-- An auditor reads all that `verify` checks.
GRANT SELECT ON store, alembic_version, tenants, events, marks, names, nodes, checkpoints TO cenotaph_auditor;

-- A reader also sees consumers, snapshots and the markers of forgotten identifiers. Plaintext comes from Vault's role.
GRANT cenotaph_auditor TO cenotaph_reader;
GRANT SELECT ON forgotten, cursors, parked, snapshots TO cenotaph_reader;

-- A writer adds records and can never change one. What it may delete is derived, and is made again.
GRANT cenotaph_reader TO cenotaph_writer;
GRANT INSERT ON events, marks, names, spent TO cenotaph_writer;
GRANT INSERT, DELETE ON nodes, checkpoints, cursors, parked, snapshots TO cenotaph_writer;

-- An officer carries out erasures. A trigger lets `parts` only shrink.
GRANT cenotaph_writer TO cenotaph_officer;
GRANT UPDATE (parts) ON events TO cenotaph_officer;
GRANT DELETE ON names TO cenotaph_officer;
GRANT INSERT, DELETE ON forgotten TO cenotaph_officer;

-- The service does all of that for its callers, and keeps track of what has been done once.
GRANT cenotaph_officer TO cenotaph_service;
GRANT SELECT, DELETE ON spent TO cenotaph_service;

COMMIT;
