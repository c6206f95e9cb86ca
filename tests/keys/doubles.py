"""Loopback stand-ins for what surrounds Vault: an unreliable proxy and the Kubernetes API."""

import base64
import http.client
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa


class _Handler(BaseHTTPRequestHandler):
    def respond(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if answer := self.server.answer(self, body):
            status, content = answer
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_POST = do_PUT = respond  # noqa: N815

    def log_message(self, *_):
        pass


class _Double(ThreadingHTTPServer):
    request_queue_size = 32

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01]).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Proxy(_Double):
    """Each of `faults` handles one request: it gets a function that forwards it, and returns the answer."""

    def __init__(self, target):
        super().__init__()
        self._target = urlsplit(target).netloc
        self.faults = []
        self.requests = []

    def answer(self, request, body):
        def forward():
            connection = http.client.HTTPConnection(self._target)
            try:
                headers = {name: value for name, value in request.headers.items() if name.startswith("X-")}
                connection.request(request.command, request.path, body, headers)
                response = connection.getresponse()
                return response.status, response.read()
            finally:
                connection.close()

        self.requests.append(request)
        return self.faults.pop(0)(forward) if self.faults else forward()


def refuse(status, content=b'{"errors": ["try again"]}'):
    return lambda forward: (status, content)


def let_through(forward):
    return forward()


def lose_answer(forward):
    forward()


class Kubernetes(_Double):
    """Issues service account tokens and answers TokenReviews for them."""

    def __init__(self):
        super().__init__()
        self._key = rsa.generate_private_key(65537, 2048)
        self.valid = set()

    def issue(self, serial):
        claims = {
            "iss": "kubernetes/serviceaccount",
            "sub": "system:serviceaccount:agents:cenotaph",
            "jti": str(serial),
            "kubernetes.io": {"namespace": "agents", "serviceaccount": {"name": "cenotaph", "uid": "uid-1"}},
        }
        signed = b".".join(_base64(json.dumps(part).encode()) for part in ({"alg": "RS256"}, claims))
        token = (signed + b"." + _base64(self._key.sign(signed, padding.PKCS1v15(), hashes.SHA256()))).decode()
        self.valid.add(token)
        return token

    def answer(self, request, body):
        review = json.loads(body)
        review["status"] = {
            "authenticated": review["spec"]["token"] in self.valid,
            "user": {"username": "system:serviceaccount:agents:cenotaph", "uid": "uid-1"},
            "audiences": review["spec"].get("audiences"),
        }
        return 201, json.dumps(review).encode()


def _base64(content):
    return base64.urlsafe_b64encode(content).rstrip(b"=")
