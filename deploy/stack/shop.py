"""A shop that knows nothing of Cotal: `web` takes orders, and the Celery task `pack` fills them."""

import json
import os
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from typing import Any
from wsgiref.types import StartResponse, WSGIEnvironment

from celery import Celery

RELEASE = Path(__file__).resolve().parent.name
SHOP_NAME = os.environ["SHOP_NAME"]

celery = Celery("shop", broker=os.environ["BROKER_URL"])


def query(sql: str, *values: object) -> list[Any]:
    with closing(sqlite3.connect(os.environ["DATABASE"], timeout=30)) as database, database:
        return database.execute(sql, values).fetchall()


@celery.task
def pack(order: int, items: int) -> None:
    time.sleep(items / 10)  # This stands for the real work.
    query("INSERT INTO parcels (order_id, release) VALUES (?, ?)", order, RELEASE)


def web(request: WSGIEnvironment, respond: StartResponse) -> list[bytes]:
    status, answer = route(request)
    body = json.dumps(answer).encode() + b"\n"
    respond(status, [("Content-Type", "application/json"), ("Content-Length", str(len(body)))])
    return [body]


def route(request: WSGIEnvironment) -> tuple[str, dict[str, object]]:
    match request["REQUEST_METHOD"], request["PATH_INFO"]:
        case "GET", "/health":
            query("SELECT 1 FROM orders LIMIT 1")
            return "200 OK", {"shop": SHOP_NAME, "release": RELEASE}
        case "POST", "/orders":
            items = request["wsgi.input"].read(4)
            if not items.isdigit() or len(items) > 3:
                return "400 Bad Request", {"error": "send the number of items, up to 999"}
            [(order,)] = query("INSERT INTO orders (items) VALUES (?) RETURNING id", int(items))
            pack.delay(order, int(items))
            return "201 Created", {"order": order}
        case _:
            return "404 Not Found", {"error": "no such page"}
