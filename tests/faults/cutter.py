"""A loopback TCP proxy that loses a connection at a chosen moment."""

import select
import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer


class _Line(BaseRequestHandler):
    def handle(self):
        cutter, client = self.server, self.request
        with socket.create_connection(("127.0.0.1", cutter.target)) as server, suppress(OSError):
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                for source in select.select([client, server], [], [])[0]:
                    if not (data := source.recv(2**16)) or cutter.cuts(data, answer=source is server):
                        return
                    (server if source is client else client).sendall(data)


class Cutter(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _Line)
        self.target, self.port = target, self.server_address[1]
        self._words, self._answer, self.left = (), False, 0

    def cut(self, nth, words, *, answer):
        """Drop the `nth` request, or answer, that holds one of the words, and hang up on both ends."""
        self._words, self._answer, self.left = words, answer, nth

    def cuts(self, data, *, answer):
        if not (self.left and answer == self._answer and any(word in data for word in self._words)):
            return False
        self.left -= 1
        return not self.left

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01]).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
