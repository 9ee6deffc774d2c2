"""Small programs that behave as servers and workers do, and ports to run them on."""

import contextlib
import socket
import sys

# It answers with its name, its argument and its pid: on the socket that it is given, or on PORT.
# It accepts nothing while `asleep.ARGUMENT` exists, and answers 503 while `sick.NAME` does.
WEB = """\
import os, select, signal, socket, sys, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
if os.environ.get("LISTEN_PID") == str(os.getpid()):
    listeners = [socket.socket(fileno=3 + n) for n in range(int(os.environ["LISTEN_FDS"]))]
else:
    listeners = [socket.create_server(("127.0.0.1", int(os.environ["PORT"])))]
name = os.environ.get("COTAL_NAME", "a")
for listener in listeners:
    listener.setblocking(False)
while not signal.sigpending():
    if os.path.exists(f"asleep.{sys.argv[1]}"):
        time.sleep(0.02)
        continue
    for listener in select.select(listeners, [], [], 0.02)[0]:
        try:
            with listener.accept()[0] as client:
                client.recv(4096)
                status = 503 if os.path.exists(f"sick.{name}") else 200
                answer = f"HTTP/1.0 {status} X\\r\\n\\r\\n{name} {sys.argv[1]} {os.getpid()}"
                client.sendall(answer.encode())
        except OSError:
            pass
"""

# As in Celery, the main process lets its child finish. Each notes its signals in `signals`. The
# child's task ends when `finish` exists, and the main process then leaves a helper behind.
WORKER = """\
import os, signal, sys, time
def note(text):
    with open("signals", "a") as file:
        file.write(text + "\\n")
def wait_for(path):
    while not os.path.exists(path):
        time.sleep(0.01)
role = "main"
for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
    signal.signal(number, lambda number, _: note(f"{role} {signal.Signals(number).name}"))
ballast = b"x" * int(os.environ.get("BALLAST", 0))
if (child := os.fork()) == 0:
    role = "child"
    open("working", "w").close()
    wait_for("finish")
    os._exit(0)
# Until its exec, a forked helper would note a signal as if it were the main process.
helper = os.posix_spawnp("sleep", ["sleep", "3600"], os.environ)
# Python runs no handler for a signal that comes just before a call that blocks.
while not os.waitpid(child, os.WNOHANG)[0]:
    time.sleep(0.01)
"""

PYTHON = sys.executable


def write_programs(folder):
    (folder / "web.py").write_text(WEB)
    (folder / "worker.py").write_text(WORKER)


def web(version):
    """Return a fleet file's `command` for `WEB`. It is a shell line, as users write it."""
    return f"command: cd . && {PYTHON} web.py {version}"


def signals(folder):
    path = folder / "signals"
    return path.read_text().splitlines() if path.exists() else []


@contextlib.contextmanager
def reserved_ports(count):
    """Yield the first of some ports in a row. They refuse connections until something listens.

    While they are bound here, the kernel gives them to no other test.
    """
    for _ in range(100):
        with contextlib.ExitStack() as stack:
            first = 0
            try:
                for number in range(count):
                    holder = stack.enter_context(socket.socket())
                    holder.bind(("127.0.0.1", first and first + number))
                    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
                    first = first or holder.getsockname()[1]
            except (OSError, OverflowError):
                continue
            yield first
            return
    raise AssertionError(f"there are not {count} free ports in a row")


def connect(address):
    """Connect to a port on loopback, or to a path, and send a request."""
    is_port = isinstance(address, int)
    client = socket.socket(socket.AF_INET if is_port else socket.AF_UNIX)
    try:
        client.settimeout(60)
        client.connect(("127.0.0.1", address) if is_port else str(address))
        client.sendall(b"GET / HTTP/1.0\r\n\r\n")
    except OSError:
        client.close()
        raise
    return client


def answer(client):
    """Return the name, version and pid that `WEB` answers with."""
    with client, contextlib.suppress(ConnectionResetError):
        return client.recv(4096).decode().rpartition("\n")[2].split()
    raise AssertionError("the connection was reset")


def ask(address):
    return answer(connect(address))


def is_open(address):
    try:
        connect(address).close()
    except (ConnectionError, FileNotFoundError):
        return False
    return True
