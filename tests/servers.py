"""Real PostgreSQL and Vault servers on free loopback ports, for tests and benchmarks."""

import datetime
import ipaddress
import itertools
import os
import pwd
import re
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import hvac
import psycopg
import requests
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from cenotaph.keys.settings import VaultSettings
from cenotaph.keys.vault_setup import bootstrap

CHECKOUT = Path(__file__).resolve().parent.parent
AMBIENT = ("VAULT_", "PG", "CENOTAPH_")
"""Prefixes of the variables that could point a client at somebody's real server."""


class NotInstalledError(Exception):
    """The server's binaries are not on this machine."""


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting after {seconds} seconds")
        time.sleep(0.05)
    return result


def write_certificate(certificate, private_key):
    """Write a self-signed certificate for 127.0.0.1, which is its own authority."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string(f"CN=test-{secrets.token_hex(4)}")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    signed = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    certificate.write_bytes(signed.public_bytes(pem))
    private_key.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))


class _Server:
    """A child process with a temporary folder. Neither outlives the `with` block."""

    _process = None

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix=f"cenotaph-{type(self).__name__.lower()}-"))
        self._log = self.folder / "server.log"
        try:
            self._set_up()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def stop(self):
        process, self._process = self._process, None
        if process:
            # PostgreSQL answers SIGTERM by waiting for its clients to leave.
            process.send_signal(signal.SIGINT)
            try:
                process.wait(30)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()

    def _spawn(self, command, **account):
        environ = {name: value for name, value in os.environ.items() if not name.startswith(AMBIENT)}
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                env=environ,
                **account,
            )

    def _await_log(self, pattern):
        """Wait on the log, not the port: until our process has bound it, it may be somebody else's."""

        def found():
            if self._process.poll() is not None:
                raise RuntimeError(f"the server did not start:\n{self._log.read_text()}")
            return re.search(pattern, self._log.read_text())

        return wait_until(found)


class Postgres(_Server):
    def __init__(self, *, fsync=False):
        self._fsync = "on" if fsync else "off"
        self._binaries = self._find_binaries()
        self._numbers = itertools.count(1)
        self._account = {}
        if os.geteuid() == 0:
            # PostgreSQL refuses to run as root.
            try:
                user = pwd.getpwnam("postgres")
            except KeyError:
                user = pwd.getpwnam("nobody")
            self._account = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}

    @staticmethod
    def _find_binaries():
        # PATH may have links or wrappers for only some programs, and pg_dump must match the server.
        on_path = [Path(folder, "initdb").resolve().parent for folder in os.get_exec_path()]
        debian = Path("/usr/lib/postgresql").glob("[0-9]*/bin")
        for folder in [*on_path, *sorted(debian, key=lambda path: -float(path.parent.name))]:
            if all((folder / name).is_file() for name in ("initdb", "postgres", "pg_dump", "pg_restore")):
                return folder
        raise NotInstalledError("PostgreSQL's server is neither on PATH nor in /usr/lib/postgresql")

    def bin(self, name):
        return self._binaries / name

    def url(self, database="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        name = f"test_{next(self._numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def start(self):
        settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "fsync": self._fsync,
            "lc_messages": "C",
        }
        options = [f"--{name}={value}" for name, value in settings.items()]
        self._spawn([self.bin("postgres"), "-D", self.data_dir, *options], **self._account)
        self._await_log("ready to accept connections")

    def _set_up(self):
        self.data_dir = self.folder / "data"
        if self._account:
            os.chown(self.folder, self._account["user"], self._account["group"])
        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"]
        self._spawn([self.bin("initdb"), *options, self.data_dir], **self._account)
        if self._process.wait():
            raise RuntimeError(f"initdb failed:\n{self._log.read_text()}")
        [self.port] = free_ports(1)
        self.start()


class Vault(_Server):
    """An unsealed Vault, with Cenotaph's mounts and policies unless `bootstrap` is false.

    With `raft` or `tls` it runs the shipped server.hcl; otherwise it is a dev server.
    """

    def __init__(self, *, raft=False, tls=False, client_certificates=False, bootstrap=True):
        self._raft, self._tls, self._client_certificates = raft, tls, client_certificates
        self._bootstrap = bootstrap
        self._binary = shutil.which("vault") or shutil.which("vault", path=CHECKOUT / ".tools/vault/bin")
        if not self._binary:
            raise NotInstalledError("vault is neither on PATH nor in .tools/vault/bin")

    def token(self, *roles, **options):
        """Return a token with only the shipped policies of these roles."""
        policies = [f"cenotaph-{role}" for role in roles] or ["default"]
        return self.client.auth.token.create(policies=policies, **options)["auth"]["client_token"]

    def environ(self, *roles):
        """Return the variables that reach this server with these roles, or as root with none."""
        environ = {
            "VAULT_ADDR": self.address,
            "VAULT_TOKEN": self.token(*roles) if roles else self.root_token,
        }
        if self._tls:
            environ["VAULT_CACERT"] = str(self.certificate)
        if self._client_certificates:
            environ |= {"VAULT_CLIENT_CERT": str(self.certificate), "VAULT_CLIENT_KEY": str(self.private_key)}
        return environ

    def seal(self):
        self.client.sys.seal()
        wait_until(self.client.sys.is_sealed)

    def unseal(self):
        self.client.sys.submit_unseal_key(self._unseal_key)
        wait_until(lambda: self.client.sys.read_health_status(method="HEAD").status_code == 200)

    def stop(self):
        # Nothing of Vault's is kept, and an orderly shutdown waits for open connections.
        if self._process:
            self._process.kill()
        super().stop()

    def _set_up(self):
        port, cluster_port = free_ports(2)
        self.address = f"{'https' if self._tls else 'http'}://127.0.0.1:{port}"
        self.certificate, self.private_key = self.folder / "tls.crt", self.folder / "tls.key"
        session = requests.Session()
        session.trust_env = False
        if self._tls:
            write_certificate(self.certificate, self.private_key)
            session.verify = str(self.certificate)
            session.cert = (str(self.certificate), str(self.private_key))
        self.client = hvac.Client(self.address, token="", cert=(), session=session)

        if self._raft or self._tls:
            self._spawn([self._binary, "server", f"-config={self._configure(port, cluster_port)}"])
            self._await_log("Vault server started")
            made = self.client.sys.initialize(secret_shares=1, secret_threshold=1)
            self.root_token, [self._unseal_key] = made["root_token"], made["keys"]
            self.unseal()
        else:
            self._spawn(
                [
                    self._binary,
                    "server",
                    "-dev",
                    "-dev-no-store-token",
                    f"-dev-listen-address=127.0.0.1:{port}",
                ]
            )
            self._unseal_key, self.root_token = self._await_log(r"Unseal Key: (\S+)\nRoot Token: (\S+)\n").groups()
        self.client.token = self.root_token

        if self._bootstrap:
            bootstrap(VaultSettings(), self.environ())

    def _configure(self, port, cluster_port):
        config = (CHECKOUT / "keyvault/server.hcl").read_text()
        listener = []
        if not self._tls:
            listener.append("tls_disable = true")
        if self._client_certificates:
            listener += [
                "tls_require_and_verify_client_cert = true",
                f'tls_client_ca_file = "{self.certificate}"',
            ]
        for shipped, ours in {
            "https://127.0.0.1:8200": self.address,
            '127.0.0.1:8200"': f'127.0.0.1:{port}"',
            '127.0.0.1:8201"': f'127.0.0.1:{cluster_port}"',
            "/etc/vault.d": str(self.folder),
            "/var/lib/vault": str(self.folder),
            'listener "tcp" {': "\n".join(['listener "tcp" {', *listener]),
        }.items():
            if shipped not in config:
                raise RuntimeError(f"server.hcl no longer has {shipped}")
            config = config.replace(shipped, ours)
        if not self._raft:
            config = re.sub(r'storage "raft" \{.*?\}', 'storage "inmem" {}', config, flags=re.DOTALL)
        path = self.folder / "server.hcl"
        path.write_text(config)
        return path
