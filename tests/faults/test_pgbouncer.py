"""Through PgBouncer the store works, or is refused before it has run anything."""

import os
import shutil
from contextlib import closing

import pytest

from cenotaph import ConflictError, InputError
from tests.faults import workload
from tests.servers import NotInstalledError, _Server, free_ports
from tests.stores import Site

BINARY = shutil.which("pgbouncer", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))


class PgBouncer(_Server):
    def __init__(self, postgres, mode):
        if not BINARY:
            raise NotInstalledError("pgbouncer is neither on PATH nor in /usr/sbin")
        self._postgres, self._mode = postgres, mode

    def new_database(self):
        return self._postgres.new_database().replace(f":{self._postgres.port}/", f":{self._port}/")

    def _set_up(self):
        [self._port] = free_ports(1)
        self.folder.chmod(0o755)
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self._postgres.port} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self._port}\nunix_socket_dir =\n"
            f"auth_type = any\npool_mode = {self._mode}\n"
        )
        self._spawn([BINARY, "pgbouncer.ini"], **self._postgres._account)
        self._await_log("process up")


def test_session_pooling_works(installed, tmp_path, postgres):
    with installed(PgBouncer, postgres=postgres, mode="session") as pooler, closing(Site(tmp_path, pooler)) as site:
        step = workload.finish(site.create(), 0)
        site.close()

        store = site.open()
        with store.subscribe("mailer", after=store.checkpoint().size) as events:
            with pytest.raises(ConflictError):
                site.open().subscribe("mailer")
            workload.finish(site.open(), step)
            assert next(iter(events)).type == "Step"


@pytest.mark.parametrize("mode", ["transaction", "statement"])
def test_other_pooling_is_refused_and_leaves_no_setting_behind(installed, tmp_path, postgres, mode):
    with installed(PgBouncer, postgres=postgres, mode=mode) as pooler, closing(Site(tmp_path, pooler)) as site:
        with pytest.raises(InputError, match="session"):
            site.create()

        assert site.sql("SHOW enable_seqscan") == [("on",)]
        assert site.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == []
