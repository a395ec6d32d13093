import contextlib
import socket
import threading
from urllib.parse import urlsplit

import pytest

from kernelgate.client import Client
from tests import harness


class Cable:
    """A TCP relay to the test's server, which the test can cut."""

    def __init__(self, url):
        self.target = ("127.0.0.1", urlsplit(url).port)
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        self.sent = b""
        self.lose_reply_to = None
        """The next request that holds these bytes arrives, and its reply does not."""
        self._ends = []
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        ends, self._ends = self._ends, []
        for end in ends:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        with contextlib.suppress(OSError):
            self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
        self.cut()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self.listener.accept()[0]
                far, doomed = socket.create_connection(self.target), threading.Event()
                self._ends += (near, far)
                for carry in (self._requests, self._replies):
                    threading.Thread(target=carry, args=(near, far, doomed), daemon=True).start()

    def _requests(self, near, far, doomed):
        with contextlib.suppress(OSError), near:
            while data := near.recv(1 << 16):
                self.sent += data
                if self.lose_reply_to and self.lose_reply_to in data:
                    self.lose_reply_to = None
                    doomed.set()
                far.sendall(data)

    def _replies(self, near, far, doomed):
        with contextlib.suppress(OSError), far:
            while (data := far.recv(1 << 16)) and not doomed.is_set():
                near.sendall(data)
            near.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def cable(server):
    with contextlib.closing(Cable(server.url)) as laid:
        yield laid


@pytest.fixture(scope="module")
def shared_id(server):
    """A session for the tests of a module that leave it idle."""
    with harness.Client(server.url, server.client.token) as client:
        yield client.session().id
        client.purge_made()


@pytest.fixture
def sdk(server, client):
    with Client(server.url, client.token) as opened:
        yield opened
