"""Passes connections on from a loopback port: in front of the engine's socket, or as an HTTP proxy."""

import contextlib
import socket
import threading


class Relay:
    def __init__(self, connect):
        """`connect(client)` gives the socket to pass a client on to."""
        self._connect, self._sockets = connect, []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        for connection in (self._listener, *self._sockets):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            connection.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                server = self._connect(client)
                self._sockets += [client, server]
                for ends in ((client, server), (server, client)):
                    threading.Thread(target=_pump, args=ends, daemon=True).start()


def _pump(source, target):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


def to_unix_socket(path):
    def connect(client):
        server = socket.socket(socket.AF_UNIX)
        server.connect(path)
        return server

    return Relay(connect)


def proxy_to(address, requests):
    """An HTTP proxy that tunnels to one address alone, and notes the requests."""

    def connect(client):
        request = b""
        while not request.endswith(b"\r\n\r\n"):
            request += client.recv(1) or b"\r\n\r\n"
        requests.append(request.decode())
        client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        return socket.create_connection(address)

    return Relay(connect)
