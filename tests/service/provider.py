"""An OpenID Connect provider on loopback, which checks what a real one checks."""

import json
import secrets
import threading
import time
from base64 import b64encode
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa
from jwt.utils import base64url_encode

CLIENT, SECRET, AUDIENCE = "console", "s3cret", "cenotaph"


class Provider:
    """`user` has the claims of whoever is at its login page."""

    def __init__(self):
        self.user, self.up, self.asked, self._codes = {}, True, 0, {}
        self.rotate()

    def rotate(self):
        self.key, self.key_id = rsa.generate_private_key(65537, 2048), secrets.token_hex(4)

    def token(self, **claims):
        usual = {"iss": self.url, "aud": AUDIENCE, "sub": "olga", "exp": int(time.time()) + 600}
        given = {name: value for name, value in (usual | claims).items() if value is not None}
        return jwt.encode(given, self.key, "RS256", {"kid": self.key_id})

    def _answer(self, path, given, headers):
        self.asked += 1
        match path if self.up else None:
            case "/.well-known/openid-configuration":
                ends = {"jwks_uri": "keys", "authorization_endpoint": "login", "token_endpoint": "token"}
                return 200, {"issuer": self.url} | {name: f"{self.url}/{end}" for name, end in ends.items()}
            case "/keys":
                public = jwt.algorithms.RSAAlgorithm.to_jwk(self.key.public_key(), as_dict=True)
                return 200, {"keys": [public | {"kid": self.key_id, "use": "sig"}]}
            case "/login":
                assert (given["response_type"], given["code_challenge_method"]) == ("code", "S256")
                assert (given["client_id"], "openid" in given["scope"].split()) == (CLIENT, True)
                self._codes[code := secrets.token_hex(8)] = given
                return 302, f"{given['redirect_uri']}?{urlencode({'code': code, 'state': given['state']})}"
            case "/token":
                asked = self._codes.pop(given["code"], {})
                challenge = base64url_encode(sha256(given["code_verifier"].encode()).digest()).decode()
                if headers["Authorization"] != f"Basic {b64encode(f'{CLIENT}:{SECRET}'.encode()).decode()}":
                    return 401, {"error": "invalid_client"}
                if (asked.get("code_challenge"), asked.get("redirect_uri")) != (challenge, given["redirect_uri"]):
                    return 400, {"error": "invalid_grant"}
                return 200, {"id_token": self.token(**{"aud": CLIENT, "nonce": asked["nonce"]} | self.user)}
        return 503, {}

    def __enter__(self):
        answer = self._answer

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                url, form = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
                status, content = answer(url.path, dict(parse_qsl(form or url.query)), self.headers)
                self.send_response(status)
                if status == 302:
                    self.send_header("Location", content)
                self.end_headers()
                self.wfile.write(json.dumps(content).encode())

            def do_POST(self):
                self.do_GET()

            def log_message(self, *_):
                """Keep the access log out of the tests' output."""

        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()
