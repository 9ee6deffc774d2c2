"""The shop's commands that run to an end: `manage.py migrate` and `manage.py report`."""

import os
import sqlite3
import sys
from pathlib import Path


def migrate(database: sqlite3.Connection) -> None:
    """Run each migration that the database lacks, in a transaction of its own."""
    database.execute("PRAGMA journal_mode = WAL")
    [applied] = database.execute("PRAGMA user_version").fetchone()
    scripts = sorted(Path(__file__).with_name("migrations").glob("*.sql"))
    for number, script in enumerate(scripts[applied:], applied + 1):
        print("applying", script.name, flush=True)
        sql = script.read_text()
        database.executescript(f"BEGIN IMMEDIATE; {sql}; PRAGMA user_version = {number}; COMMIT")


def report(database: sqlite3.Connection) -> None:
    [orders] = database.execute("SELECT count(*) FROM orders").fetchone()
    [parcels] = database.execute("SELECT count(*) FROM parcels").fetchone()
    print(f"{orders} ordered, {parcels} packed")


if __name__ == "__main__":
    command = {"migrate": migrate, "report": report}[sys.argv[1]]
    command(sqlite3.connect(os.environ["DATABASE"], timeout=30))
