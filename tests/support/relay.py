"""A TCP relay on loopback that slows down after a given number of bytes, so that a test can interrupt a copy."""

import contextlib
import socket
import threading
import time

# The bytes per second that still pass after the limit. If nothing passed, ssh would give up on the connection.
THROTTLED_BYTES_PER_SECOND = 1024


class ThrottlingRelay:
    """Forwards connections to `server_port`, and sets the event `reached` once `limit` bytes have passed.

    It counts the bytes that go to the server if `direction` is "in", and otherwise the bytes that come from the server.
    """

    def __init__(self, server_port, direction, limit):
        self.server_port = server_port
        self.direction = direction
        self.left = limit
        self.reached = threading.Event()
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.sockets = [self.listener]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                server = socket.create_connection(("127.0.0.1", self.server_port))
                self.sockets += [client, server]
                for source, sink, direction in ((client, server, "in"), (server, client, "out")):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pass, args=(source, sink, direction), daemon=True).start()

    def _pass(self, source, sink, direction):
        with contextlib.suppress(OSError):
            is_counted = direction == self.direction
            while data := source.recv(min(self.left or THROTTLED_BYTES_PER_SECOND, 1 << 16) if is_counted else 1 << 16):
                sink.sendall(data)
                if is_counted:
                    self.left = max(self.left - len(data), 0)
                    if self.left == 0:
                        self.reached.set()
                        time.sleep(1)
            sink.shutdown(socket.SHUT_WR)

    def cut(self):
        """Closes every connection and the listening socket, as a failed network would."""
        for end in self.sockets:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()
