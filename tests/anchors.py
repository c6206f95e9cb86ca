"""A witness and a timestamp authority on loopback, each a context manager."""

import base64
import hashlib
import secrets
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from asn1crypto import cms, tsp
from asn1crypto import x509 as asn1_x509
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding

from cenotaph.errors import VerificationError
from cenotaph.proofs.merkle import EMPTY_ROOT, node_hash
from cenotaph.proofs.notes import COSIGNATURE, Checkpoint, VerifierKey, parse_decimal, parse_hash


def consistent(old, new, proof, old_root, new_root):
    """Whether the tree of `new` leaves extends that of `old`, by the steps of RFC 9162, 2.1.4.2."""
    if old in (0, new):
        return not proof and old_root == (new_root if old else EMPTY_ROOT)
    before, *path = [old_root, *proof] if old.bit_count() == 1 else proof or [b""]
    after, first, second = before, old - 1, new - 1
    while first & 1:
        first, second = first >> 1, second >> 1
    for node in path:
        if not second:
            return False
        if first & 1 or first == second:
            before, after = node_hash(node, before), node_hash(node, after)
            while first and not first & 1:
                first, second = first >> 1, second >> 1
        else:
            after = node_hash(after, node)
        first, second = first >> 1, second >> 1
    return (before, after, second) == (old_root, new_root, 0)


@dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict = field(default_factory=dict)


class Server:
    """Answers each POST with `answer(path, headers, body)`, one at a time. `requests` lists the bodies."""

    def __init__(self, answer):
        self.requests = []
        self._answer = answer
        self._lock = threading.Lock()

    def __enter__(self):
        server = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                with server._lock:
                    server.requests.append(body)
                    reply = server._answer(self.path, self.headers, body)
                # A client may hang up on an answer that is too long or too late.
                with suppress(ConnectionError):
                    self.send_response(reply.status)
                    for name, value in {"Content-Length": len(reply.body), **reply.headers}.items():
                        self.send_header(name, value)
                    self.end_headers()
                    self.wfile.write(reply.body)

            def log_message(self, *_):
                """Keep the access log out of the tests' output."""

        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        self._thread = threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()
        self._thread.join()


class Witness(Server):
    """c2sp.org/tlog-witness. `latest` maps an origin to the size and root last cosigned."""

    def __init__(self, name="witness.example/w1"):
        super().__init__(self._add_checkpoint)
        self._private = Ed25519PrivateKey.generate()
        self.key = VerifierKey(name, self._private.public_key().public_bytes_raw(), COSIGNATURE)
        self.latest = {}
        self._trusted = {}

    def trust(self, origin, log_key):
        """Accept checkpoints of `origin` under `log_key`, besides any keys trusted before."""
        self._trusted.setdefault(origin, []).append(VerifierKey.parse(str(log_key)))

    def cosignature(self, text):
        """Return a signature line for a checkpoint's text, with no checks."""
        now = int(time.time())
        signature = self._private.sign(f"cosignature/v1\ntime {now}\n{text}".encode())
        blob = self.key.id + now.to_bytes(8, "big") + signature
        return f"— {self.key.name} {base64.b64encode(blob).decode()}\n"

    def _add_checkpoint(self, path, _headers, body):
        if path != "/add-checkpoint":
            return Reply(404)
        try:
            head, _, note = body.decode().partition("\n\n")
            first, *lines = head.split("\n")
            word, number = first.split(" ")
            old = parse_decimal(number, "the old size")
            proof = [parse_hash(line, "a proof line") for line in lines]
            # The vectors spoil a signature's base64 and expect 403, so only the text is judged here.
            text = note.rpartition("\n\n")[0]
            origin = text.partition("\n")[0]
        except (ValueError, VerificationError):
            return Reply(400)
        if word != "old" or len(proof) > 63 or not origin:
            return Reply(400)
        if origin not in self._trusted:
            return Reply(404)
        checkpoint = self._open(note, self._trusted[origin])
        if checkpoint is None:
            return Reply(403)
        if old > checkpoint.size:
            return Reply(400)
        size, root = self.latest.get(origin, (0, EMPTY_ROOT))
        if old != size or (size == checkpoint.size and root != checkpoint.root):
            return Reply(409, f"{size}\n".encode(), {"Content-Type": "text/x.tlog.size"})
        if not consistent(old, checkpoint.size, proof, root, checkpoint.root):
            return Reply(422)
        self.latest[origin] = (checkpoint.size, checkpoint.root)
        return Reply(200, self.cosignature(checkpoint.note.text).encode())

    @staticmethod
    def _open(note, keys):
        for key in keys:
            with suppress(VerificationError):
                checkpoint = Checkpoint.parse(note)
                checkpoint.note.verify(key)
                return checkpoint
        return None


class TimestampAuthority(Server):
    """RFC 3161 over HTTP. `certificates_pem` is its own certificate and then `root_pem`.

    It stamps the present, or `now` where that is set.
    """

    def __init__(self):
        super().__init__(self._timestamp)
        self.now = None
        root_key, self._key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
        is_authority = x509.BasicConstraints(ca=True, path_length=0)
        stamps = x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.TIME_STAMPING])
        root = _certificate("Test root", root_key, root_key, is_authority)
        leaf = _certificate("Test timestamps", self._key, root_key, stamps)
        self._leaf = asn1_x509.Certificate.load(leaf.public_bytes(Encoding.DER))
        self.root_pem = root.public_bytes(Encoding.PEM)
        self.certificates_pem = leaf.public_bytes(Encoding.PEM) + self.root_pem

    def respond(self, request):
        """Return the DER response that grants a `tsp.TimeStampReq`."""
        info = tsp.TSTInfo(
            {
                "version": "v1",
                # The arc that X.660 sets aside for examples.
                "policy": "2.999.1",
                "message_imprint": request["message_imprint"],
                "serial_number": secrets.randbits(63),
                "gen_time": (self.now or datetime.now(UTC)).replace(microsecond=0),
                "nonce": request["nonce"].native,
            }
        )
        signed_data = {
            "version": "v3",
            "digest_algorithms": [{"algorithm": "sha256"}],
            "encap_content_info": {"content_type": "tst_info", "content": info},
            "certificates": [self._leaf] if request["cert_req"].native else None,
            "signer_infos": [self._signer_info(info)],
        }
        token = {"content_type": "signed_data", "content": signed_data}
        return tsp.TimeStampResp({"status": {"status": "granted"}, "time_stamp_token": token}).dump()

    def _signer_info(self, info):
        certificate = {"certs": [{"cert_hash": self._leaf.sha256}]}
        attributes = cms.CMSAttributes(
            [
                {"type": "content_type", "values": ["tst_info"]},
                {"type": "message_digest", "values": [hashlib.sha256(info.dump()).digest()]},
                {"type": "signing_certificate_v2", "values": [certificate]},
            ]
        )
        signer = {"issuer": self._leaf.issuer, "serial_number": self._leaf.serial_number}
        return {
            "version": "v1",
            "sid": {"issuer_and_serial_number": signer},
            "digest_algorithm": {"algorithm": "sha256"},
            "signed_attrs": attributes,
            "signature_algorithm": {"algorithm": "sha256_ecdsa"},
            "signature": self._key.sign(attributes.dump(), ec.ECDSA(hashes.SHA256())),
        }

    def _timestamp(self, _path, headers, body):
        if headers["Content-Type"] != "application/timestamp-query":
            return Reply(415)
        try:
            response = self.respond(tsp.TimeStampReq.load(body, strict=True))
        except ValueError:
            return Reply(400)
        return Reply(200, response, {"Content-Type": "application/timestamp-reply"})


def _certificate(name, key, root_key, extension):
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(x509.Name.from_rfc4514_string(f"CN={name}"))
        .issuer_name(x509.Name.from_rfc4514_string("CN=Test root"))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=365))
        .not_valid_after(now + timedelta(days=365))
        .add_extension(extension, critical=True)
        .sign(root_key, hashes.SHA256())
    )
