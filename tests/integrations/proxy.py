"""A loopback proxy that holds a write back, as a congested network does, and later delivers or drops it."""

import socket
import threading
from contextlib import suppress


class Proxy:
    def __init__(self, target_port):
        self._target, self._listener = ("127.0.0.1", target_port), socket.create_server(("127.0.0.1", 0))
        self.port, self.sent = self._listener.getsockname()[1], bytearray()
        self._marker, self._deliver = None, False
        self._holding, self._released = threading.Event(), threading.Event()

    def hold_next(self, marker):
        """Keep the next write with these bytes, and hang up on its sender, like a gateway timing out."""
        self._marker = marker

    def release(self, deliver):
        assert self._holding.is_set()
        self._deliver = deliver
        self._released.set()

    def __enter__(self):
        _in_background(self._accept)
        return self

    def __exit__(self, *exception):
        self._released.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        while True:
            client, server = self._listener.accept()[0], socket.create_connection(self._target)
            _in_background(self._forward_requests, client, server)
            _in_background(self._forward_replies, server, client)

    def _forward_requests(self, client, server):
        while data := client.recv(2**16):
            self.sent += data
            if self._marker and self._marker in data:
                self._marker = None
                self._holding.set()
                client.shutdown(socket.SHUT_RDWR)
                self._released.wait()
                if not self._deliver:
                    return server.shutdown(socket.SHUT_RDWR)
            server.sendall(data)
        return server.shutdown(socket.SHUT_WR)

    def _forward_replies(self, server, client):
        with server, client:
            while data := server.recv(2**16):
                with suppress(OSError):  # A late "100 Continue" must not cut off a held write.
                    client.sendall(data)
            client.shutdown(socket.SHUT_RDWR)


def _in_background(work, *arguments):
    def until_a_socket_closes():
        with suppress(OSError):
            work(*arguments)

    threading.Thread(target=until_a_socket_closes, daemon=True).start()
