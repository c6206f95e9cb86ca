"""Tables, migrations, and the statements that run on SQLite and PostgreSQL."""
