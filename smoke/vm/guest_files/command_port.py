"""Runs in the guest, as root: runs each shell script that comes over the second serial port."""

import json
import os
import subprocess
import tempfile
import tty

port = os.open("/dev/ttyS1", os.O_RDWR | os.O_NOCTTY)
tty.setraw(port)
with open(port, "rb") as requests, open(os.dup(port), "w", buffering=1) as replies:
    print(json.dumps("ready"), file=replies)
    for line in requests:
        # Files, since a process that the script leaves behind would keep a pipe open.
        with tempfile.TemporaryFile(dir="/run") as out, tempfile.TemporaryFile(dir="/run") as err:
            argv = ["/bin/sh", "-ec", json.loads(line)]
            code = subprocess.call(argv, stdin=subprocess.DEVNULL, stdout=out, stderr=err)
            out.seek(0)
            err.seek(0)
            texts = [file.read().decode(errors="replace") for file in (out, err)]
        print(json.dumps([code, *texts]), file=replies)
