"""An HTTP server on loopback."""

import http.server
import socket
import ssl
import threading
from dataclasses import dataclass, field


@dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    file: object = None


def _failed(reply, failure):
    if failure != "cut":
        return Reply(failure)
    content = reply.file.read_bytes() if reply.file else reply.body
    return Reply(reply.status, content[: len(content) // 2], {**reply.headers, "Content-Length": len(content)})


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    def __init__(self, certificate=None):
        outer = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def handle_any(self):
                body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
                outer.requests.append((self.command, self.path))
                reply = outer.answer(self.command, self.path, self.headers, body)
                if outer.failures and (failure := outer.failures.pop(0)):
                    reply = _failed(reply, failure)
                size = reply.file.stat().st_size if reply.file else len(reply.body)
                self.send_response(reply.status)
                for name, value in {"Content-Length": size, **reply.headers}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                if self.command != "HEAD" and reply.file:
                    with reply.file.open("rb") as stream:
                        self.connection.sendfile(stream)
                elif self.command != "HEAD":
                    self.wfile.write(reply.body)

            do_GET = do_HEAD = do_POST = do_PATCH = handle_any

            def log_message(self, *arguments):
                pass

        self.requests = []
        # For the next requests: a status to answer with, "cut" to break the answer off half-way, or None.
        self.failures = []
        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *details):
        self._server.shutdown()
        self._server.server_close()
