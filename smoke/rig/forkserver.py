"""Starts `cotal` and `manager` without paying for their imports each time.

Importing takes most of the CPU time of a short command, and of a manager's start. So each test
process keeps one server for each program, which has imported it already. For each start, the server
forks a child. The child takes the arguments, environment, folder and standard streams that were
asked for, and then runs the program's own script to its end.

The server forks twice, and the process in between exits. The test process is a subreaper, so it
becomes the child's parent, and can signal it and wait for it like any other child.

Unlike new processes, the children of one server share its hash seed, and /proc shows the server's
command line and environment for them. A test to which that matters is marked `installed`.

A command of the light path is always started as a new Python. It is quick anyway, and it would not
take that path in a process that has loaded the models already.
"""

import contextlib
import functools
import importlib
import json
import os
import runpy
import socket
import subprocess
import sys
from pathlib import Path

from cotal import collector
from cotal_cli import tree
from cotal_keeper.libc import become_subreaper
from smoke.rig import processes

_ROOT = Path(__file__).parents[2]
_MAX_REQUEST_BYTES = 100_000

# The repository is on the server's path only until it has found this module.
_SERVE = """
import sys
sys.path.append(sys.argv[1])
from smoke.rig.forkserver import serve
sys.path.pop()
serve(sys.argv[2])
"""

# By the name of a script, the modules that the script always loads first. `cotal` imports each
# command's module only when it is run, so that still happens in the child.
_PRELOADED = {
    "cotal": "cotal_cli.full_parser cotal.client cotal.nats_client",
    "manager": "cotal_manager.app.commands",
    "tripwire.py": "cotal_manager.app.commands",
}


def _interpreter_variables(env):
    """Return the variables that Python reads only as it starts."""
    return {k: v for k, v in env.items() if k.startswith(("PYTHON", "LANG", "LC_", "TZ"))}


def _mount_namespace():
    return os.readlink("/proc/thread-self/ns/mnt")


_SERVER_VARIABLES = _interpreter_variables(os.environ)
_SERVER_NAMESPACE = _mount_namespace()


def _is_light(arguments):
    command = tree.find(tree.split_common(arguments)[1])
    return command is not None and command.is_light


def popen(argv, *, env, **options):
    """Like `subprocess.Popen`, but fork the program if a forked child would behave the same."""
    words = [os.fspath(word) for word in argv]
    if words[:2] == [sys.executable, "-P"]:
        del words[:2]
    can_fork = (
        Path(words[0]).name in _PRELOADED
        and Path(words[0]).parent in (Path(sys.executable).parent, Path(__file__).parent)
        and not (Path(words[0]).name == "cotal" and _is_light(words[1:]))
        and _interpreter_variables(env) == _SERVER_VARIABLES
        and _mount_namespace() == _SERVER_NAMESPACE
        and len(json.dumps([words, env])) < _MAX_REQUEST_BYTES / 2
    )
    if can_fork:
        return Forked(words, env=env, **options)
    return subprocess.Popen(argv, env=env, **options)


class Forked(subprocess.Popen):
    """A `Popen` whose child comes from a server. It honours `cwd`, `env` and the three streams."""

    def _execute_child(self, argv, _exe, _preexec, _close, _pass, cwd, env, *rest):
        pipes = rest[3:9]
        stdin, _, _, stdout, _, stderr = pipes
        streams = [own if fd == -1 else fd for own, fd in enumerate([stdin, stdout, stderr])]
        request = {"argv": argv, "env": env, "cwd": os.path.abspath(cwd or ".")}
        self.pid = _server_of(_PRELOADED[Path(argv[0]).name]).fork(request, streams)
        # This raises unless the child is ours. `Popen` would report any other as exiting with 0.
        os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        self._child_created = True
        self._close_pipe_fds(*pipes)


class _Server:
    """The test's end of a server. The server exits when the test process does."""

    def __init__(self, modules):
        become_subreaper()
        self._requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _SERVE, _ROOT, modules],
                env=_SERVER_VARIABLES,
                stdin=theirs,
                # The children inherit `sys.stdout`, so it must not take itself for a seekable file.
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
        processes.spare(self._process)

    def fork(self, request, streams):
        """Return the pid of a new child, once it has become this process's own."""
        reading, writing = os.pipe()
        with open(reading) as reply:
            with open(writing, "w"), contextlib.suppress(ConnectionError):
                socket.send_fds(self._requests, [json.dumps(request).encode()], [*streams, writing])
            pid = reply.read()
        if not pid:
            raise RuntimeError(f"the fork server died:\n{self._process.stdout.read().decode()}")
        return int(pid)


_server_of = functools.cache(_Server)


# The rest runs in the server.


def serve(modules):
    """Import the modules, and then fork a child for each request on standard input."""
    with collector.loading():
        for module in modules.split():
            importlib.import_module(module)
    with socket.socket(fileno=os.dup(0)) as requests:
        while True:
            message, fds, _, _ = socket.recv_fds(requests, _MAX_REQUEST_BYTES, 4)
            if not message:
                return
            *streams, reply = fds
            if _fork_orphan(reply):
                break
            for fd in fds:
                os.close(fd)
    os.close(reply)
    _run_script(streams, **json.loads(message))


def _fork_orphan(reply):
    """Fork a grandchild, and write its pid to `reply`. Return True in the grandchild."""
    if between := os.fork():
        os.waitpid(between, 0)
        return False
    if grandchild := os.fork():
        os.write(reply, str(grandchild).encode())
        os._exit(0)
    return True


def _run_script(streams, argv, env, cwd):
    for number, fd in enumerate(streams):
        os.dup2(fd, number)
        os.close(fd)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = argv
    runpy.run_path(argv[0], run_name="__main__")
