"""Runs in the guest: prints what the keeper of `COTAL_HOME` answers to `hello`."""

import json
import os
import socket

for _ in range(5):  # A keeper that has been killed hangs up, and the next one answers.
    with socket.socket(socket.AF_UNIX) as keeper:
        keeper.connect(os.environ["COTAL_HOME"] + "/run/keeper.sock")
        try:
            keeper.sendall(b'{"op": "hello"}\n')
            print(json.dumps(json.loads(keeper.makefile().readline())["result"]))
            break
        except (ConnectionError, ValueError):
            continue
