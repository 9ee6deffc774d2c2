"""Customers of the shop, and ways to keep its requests and tasks under way at a chosen moment."""

import contextlib
import http.client
import json
import threading
import time

from smoke.rig.processes import PATIENCE_S, until

WEB = ("web-1", "web-2")
WORKERS = ("worker-1", "worker-2")

_CUSTOMERS = 3
_ITEMS = b"2"
_FULL_HANDS = 10
"""A worker runs two tasks, and fetches eight more ahead."""
_MAX_BACKLOG = 2 * _FULL_HANDS + 2


class Load:
    """Customers who send one request after another, and never try one again."""

    def __init__(self, shop):
        self.shop = shop
        self.orders, self.pages, self.failures = [], [], []
        self._done = threading.Event()
        self._threads = [threading.Thread(target=self._keep_asking) for _ in range(_CUSTOMERS)]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        for thread in self._threads:
            thread.join()

    def _keep_asking(self):
        while not self._done.wait(0.02):
            try:
                if len(self.shop.unpacked()) < _MAX_BACKLOG:
                    with self.unfinished_order():
                        time.sleep(0.05)  # A slow network.
                else:
                    self.pages.append(self.health())
            except Exception as error:
                self.failures.append(repr(error))

    @contextlib.contextmanager
    def _connection(self):
        connection = http.client.HTTPConnection("127.0.0.1", self.shop.port, timeout=PATIENCE_S)
        try:
            yield connection
        except (OSError, http.client.HTTPException) as error:
            raise AssertionError(f"a request was lost: {error!r}") from error
        finally:
            connection.close()

    def health(self):
        with self._connection() as connection:
            connection.request("GET", "/health")
            return _answer(connection, 200)

    def order(self):
        with self._connection() as connection:
            connection.request("POST", "/orders", _ITEMS)
            return _answer(connection, 201)["order"]

    @contextlib.contextmanager
    def unfinished_order(self):
        """Begin an order, wait until gunicorn has accepted it, and send its body afterwards."""
        with self._connection() as connection:
            headers = {"Content-Length": len(_ITEMS), "Expect": "100-continue"}
            connection.request("POST", "/orders", headers=headers)
            assert connection.sock.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
            yield
            connection.send(_ITEMS)
            self.orders.append(_answer(connection, 201)["order"])

    @contextlib.contextmanager
    def requests_held(self):
        """Occupy three of gunicorn's four workers, and so at least one of each replica."""
        with self.unfinished_order(), self.unfinished_order(), self.unfinished_order():
            yield

    @contextlib.contextmanager
    def tasks_held(self):
        """Keep every child of Celery in the middle of a task, and yield the gates by worker.

        Celery itself repeats a task that begins at the instant of its SIGTERM, because it has not
        sent the acknowledgement yet. A worker whose hands are full has sent them all.
        """
        with contextlib.ExitStack() as stack:
            gates = {name: stack.enter_context(self.shop.shut_gate(name)) for name in WORKERS}
            until(
                lambda: all(self.shop.tasks_in_hand(name) == _FULL_HANDS for name in WORKERS),
                "each worker has all the tasks that it can take",
            )
            yield gates


def _answer(connection, status):
    response = connection.getresponse()
    body = response.read()
    assert response.status == status, (response.status, body)
    return json.loads(body)
