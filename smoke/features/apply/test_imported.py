"""Other tools' files, imported and applied: the programs behave as they did under those tools."""

import socket
import sys

import pytest

from smoke.rig import fleets
from smoke.rig.processes import until

# The child does the work, and its parent waits for it when asked to stop, as Celery's does.
WORKER = """\
trap 'touch finish; wait; exit' TERM
(echo working; until [ -e finish ]; do sleep 0.02; done; echo finished) &
wait
"""
FASTCGI = """\
import socket
listener = socket.socket(fileno=0)
while True:
    listener.accept()[0].sendall(b"hello")
"""


def import_and_apply(fleet, name, files):
    for file, text in files.items():
        (fleet.folder / file).parent.mkdir(exist_ok=True)
        (fleet.folder / file).write_text(text)
        (fleet.folder / file).chmod(0o755)
    printed = fleet.json("import", name)["fleet"]
    (fleet.folder / "fleet.yaml").write_text(printed)
    fleet.cotal("apply", "-f", "fleet.yaml")
    return printed


def test_a_supervisord_worker_finishes_its_task_and_reads_unset_variables_at_launch(fleet):
    config = """\
[program:worker]
command=sh worker.sh
stopwaitsecs=600
[program:shown]
command=sh -c 'echo "$1 $URL $(umask)"' - "it's %(ENV_SECRET)s $x"
environment=URL="db://%(ENV_SECRET)s/$HOME"
umask=027
"""
    files = {"s.conf": config, "worker.sh": WORKER, "supervisord.env": "SECRET=hunter2"}
    assert "hunter2" not in import_and_apply(fleet, "s.conf", files)
    assert fleet.output("shown") == "it's hunter2 $x db://hunter2/$HOME 0027\n"
    until(lambda: fleet.output("worker"))
    fleet.cotal("stop", "worker")
    assert fleet.output("worker") == "working\nfinished\n"


def test_priority_keeps_the_order_and_no_program_holds_the_later_ones_back(fleet):
    (fleet.folder / "s.conf").write_text(
        "[program:last]\ncommand=sleep 3600\n"
        "[program:failed]\ncommand=false\nautorestart=false\npriority=1\n"
        "[program:first]\ncommand=sleep 3600\npriority=2\n"
        "[program:looping]\ncommand=false\npriority=3\n"
    )
    (fleet.folder / "fleet.yaml").write_text(fleet.json("import", "s.conf")["fleet"])
    assert "last" not in fleet.cotal("apply", "-f", "fleet.yaml", code=1).stderr.split("error:")[1]
    assert fleet.agent("first")["startedAt"] <= fleet.agent("last")["startedAt"]
    fleet.cotal("stop", "looping", "last")
    fleet.cotal("start", "last")
    assert fleet.agent("last")["state"] == "running"


def test_order_only_waits_until_the_other_has_been_launched(fleet):
    (fleet.folder / "unready.a").touch()
    agents = """
    a: {SERVER(v1), ready: {log: serving}}
    b: {SERVER(v1), after: a}
    c: {SERVER(v1), after: b, orderOnly: true}
    d: {SERVER(v1), after: a, orderOnly: true}
    """
    fleet.send("apply", **fleets.request(fleet, agents))
    until(lambda: "ready d" in fleets.events(fleet))
    until(lambda: "waiting for b" in str(fleet.call("ps")))
    assert "start c v1" not in fleets.events(fleet)
    (fleet.folder / "unready.a").unlink()
    until(lambda: "ready c" in fleets.events(fleet))


def test_a_fastcgi_program_gets_its_socket_as_its_input(fleet, tmp_path_factory):
    path = tmp_path_factory.mktemp("f") / "s"
    config = f"[fcgi-program:f]\ncommand={sys.executable} f.py\nsocket=unix://{path}\n"
    files = {"s.conf": config + "socket_mode=0666\nnumprocs=2", "f.py": FASTCGI}
    import_and_apply(fleet, "s.conf", files)
    with socket.socket(socket.AF_UNIX) as caller:
        caller.settimeout(30)
        caller.connect(str(path))
        assert caller.recv(5) == b"hello"


def test_a_procfile_runs_its_release_first_and_gets_its_path_and_ports(fleet):
    files = {
        "Procfile": "release: sleep 0.3; echo migrated > state\nweb: serve",
        "bin/serve": '#!/bin/sh\necho "$(cat state) $PORT $URL $RAW"; exec sleep 3600',
        ".env": "PATH=./bin:$PATH\nPORT=7000\nPW=a$$b$hunter2\nURL=db://${PW}\nRAW='$PW'\n",
    }
    assert "hunter2" not in import_and_apply(fleet, "Procfile", files)
    assert until(lambda: fleet.output("web")) == "migrated 7100 db://a$$b$hunter2 $PW\n"


def test_variables_are_expanded_only_on_request_and_only_up_to_a_limit(fleet):
    (fleet.folder / ".env").write_text("A=${HOME}\n")
    fleets.apply(fleet, "a: {command: echo $A $B, envFile: .env, env: {B: $A}, restart: never}")
    assert fleet.output("a") == "${HOME} $A\n"
    (fleet.folder / "bomb").write_text("A=hunter2\n" + "A=$A$A\n" * 16)
    request = fleets.request(fleet, "b: {command: 'true', envFile: bomb, expandEnv: true}")
    assert "A passes the limit of 128 KiB" in fleet.refusal("apply", **request).message


def test_pm2s_instances_count_from_where_they_did(fleet):
    app = "name: a\nscript: echo $NODE_APP_INSTANCE $N; sleep 3600\ninstances: 2\n"
    import_and_apply(fleet, "a.yml", {"a.yml": app + "increment_var: N\nenv: {N: 7}"})
    assert [fleet.output("a-1"), fleet.output("a-2")] == ["0 7\n", "1 8\n"]


@pytest.mark.slow
def test_pm2s_cron_restart_restarts_a_running_service(fleet):
    app = "name: a\nscript: echo up; sleep 3600\ncron_restart: '*/3 * * * * *'"
    import_and_apply(fleet, "a.yml", {"a.yml": app})
    until(lambda: fleet.output("a").count("up\n") >= 3)


def test_a_process_compose_project_starts_in_order_and_stops_by_its_own_commands(fleet):
    project = """\
env_cmds: {WHO: echo me}
processes:
  db:
    command: (sleep 0.3; touch up; until [ -e down ]; do sleep 0.02; done) &
    is_daemon: true
    readiness_probe: {exec: {command: "[[ -e up ]]"}}
    shutdown: {command: touch down}
  migrate:
    command: test -e up && echo '${SECRET}' "$URL" $WHO > state
    environment: ["URL=db://${SECRET}/$$x"]
    depends_on: {db: {condition: process_healthy}}
  web:
    command: cat state; until [ -e quit ]; do sleep 0.02; done; echo bye
    shutdown: {command: touch quit}
    depends_on: {migrate: {condition: process_completed_successfully}}
"""
    files = {"process-compose.yaml": project, ".env": "SECRET=hunter2"}
    assert "hunter2" not in import_and_apply(fleet, "process-compose.yaml", files)
    fleet.cotal("stop", "web", "db")
    assert fleet.output("web") == "hunter2 db://hunter2/$x me\nbye\n"
    assert (fleet.folder / "down").exists()
