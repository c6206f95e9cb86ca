"""`python -m benchmarks [NAME ...]` prints the tables of docs/performance.md."""

import os
import sys
from contextlib import ExitStack
from importlib import import_module

from tests.servers import NotInstalledError, Postgres

NAMES = """
versus floors shapes verifying scale aged subjects delivery governance agents langgraph_savers service otlp console
"""

with ExitStack() as stack:
    databases = {"SQLite": lambda: None}
    try:
        databases["PostgreSQL"] = stack.enter_context(Postgres(fsync=True)).new_database
    except NotInstalledError as error:
        print(f"Leaving out PostgreSQL: {error}", file=sys.stderr)
    if only := os.environ.get("BENCH_DATABASE"):
        databases = {only: databases[only]}
    for name in sys.argv[1:] or NAMES.split():
        import_module(f"benchmarks.{name}").report(databases)
        print()
