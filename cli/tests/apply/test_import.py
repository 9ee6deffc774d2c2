"""`cotal import`: each format's rules, judged by the fleet that the printed text loads as."""

import json
import os
import sys
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from cotal.errors import CotalError
from cotal.manifest import load
from cotal_cli.commands.apply.importers.convert import convert
from cotal_cli.commands.apply.importers.fleet_text import scalar
from cotal_cli.main import main

SAMPLES = {
    "Procfile": "# Démo\nweb: echo café $PORT\n",
    "supervisord.conf": '; Démo\n[program:web]\ncommand=echo café\nenvironment=A=1,\n  B="é"\n',
    "process-compose.yml": "# Démo\nprocesses:\n  web:\n    command: echo café\n",
    "pm2.yml": "apps:\n  - name: web # Démo\n    script: a.js\n    args: café\n",
    "pm2.json": '{\n\t"apps": [{"name": "web", "script": "a.js", "args": "café"}]\n}\n',
}


@pytest.fixture
def imported(tmp_path):
    def run(name, text, env=None, encoding="utf-8", **environ):
        (tmp_path / name).write_bytes(text.encode(encoding))
        printed, notes = convert(tmp_path / name, None, env, environ, Path("/its/home"))
        fleet = load.parse(printed, Path("/saved/elsewhere/fleet.yaml"))
        return {g.name: g for g in fleet.groups}, {note.setting: note for note in notes}

    return run


@pytest.fixture
def cotal(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("COTAL_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)

    def run(text, *arguments):
        Path(arguments[0]).write_text(text)
        monkeypatch.setattr(sys, "argv", ["cotal", "import", *arguments])
        with pytest.raises(SystemExit) as caught:
            main()
        return caught.value.code or 0, *capsys.readouterr()

    return run


def test_the_fleet_goes_to_stdout_and_what_it_lacks_to_stderr(cotal):
    text = "[program:a]\ncommand=x\nstartretries=3\n"
    code, out, err = cotal(text, "s.conf")
    assert (code, yaml.safe_load(out)["agents"]["a"]["command"]) == (0, ["x"])
    reason = "it is retried for ever; to give up, set `restartLimit`"
    assert err == f"warning: s.conf:3: a.startretries: {reason}\n"
    assert json.loads(cotal(text, "s.conf", "--json")[1]) == {
        "fleet": out,
        "notCarried": [
            {"file": "s.conf", "line": 3, "setting": "a.startretries", "reason": reason}
        ],
    }


def test_the_format_option_overrides_the_name(cotal):
    assert cotal("web: x\n", "a.conf")[0] == 2
    assert "command: x\n" in cotal("web: x\n", "a.conf", "--format", "procfile")[1]


def test_javascript_is_read_if_it_is_a_literal_and_otherwise_refused_with_a_way_out(cotal):
    literal = "'use strict';\n// Apps\nmodule.exports = {apps: [{script: `a.js`}]};\n"
    assert "command: [node, a.js]" in cotal(literal, "ecosystem.config.js")[1]
    for computed in (literal.replace("a.js", "${x}"), literal + "module.exports.apps.pop()"):
        code, out, err = cotal(computed, "ecosystem.config.js")
        assert (code, out) == (2, "")
        assert "JSON.stringify" in err


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("compose.yaml", "version: '3'\nservices:\n  processes:\n    image: redis\n"),
        ("stack.json", '{"services": {"web": {"image": "nginx"}}}'),
        ("docker-compose.yml", "web:\n  image: nginx\n"),
    ],
)
def test_a_docker_compose_file_is_named_by_import_and_by_apply(cotal, name, text):
    code, _, err = cotal(text, name)
    with pytest.raises(CotalError) as caught:
        load.load(Path(name))
    assert code == 2
    for said in (err, f"{caught.value.message} {caught.value.remedy}"):
        assert "is a docker-compose file" in said and "docker compose up" in said


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_under_any_name_gives_the_same_fleet(imported, name, encoding):
    clean, _ = imported(name, SAMPLES[name])
    assert "café" in clean["web"].launch.command[-1]
    assert imported("a.txt", SAMPLES[name].replace("\n", "\r\n"), encoding=encoding)[0] == clean


def test_a_procfile_gets_its_env_file_and_a_port_for_each_process(imported, tmp_path):
    (tmp_path / ".env").write_text("SECRET=hunter2\nexport PORT='3000'\n")
    agents, notes = imported("Procfile", "web: a -p $PORT # b: c\nstray\nrelease:migrate\n")
    web, release = agents["web"].launch, agents["release"].launch
    assert web.command == ["/bin/sh", "-c", "a -p $PORT # b: c"]
    assert (web.cwd, web.env_files) == (str(tmp_path), [str(tmp_path / ".env")])
    assert (web.port, release.port, web.expand_env) == (3000, 3100, None)
    assert (release.one_shot, agents["web"].after) == (True, ["release"])
    assert notes["line"].location.line == 2


def test_only_a_dollar_that_names_a_variable_turns_expansion_on(imported, tmp_path):
    (tmp_path / ".env").write_text("A=pa$hunter2\nB='$HOME'\n")
    agents, notes = imported("Procfile", "web: a")
    assert (agents["web"].launch.expand_env, notes.keys()) == (None, {"A"})
    assert "hunter2" not in str(notes)


def test_foremans_options_give_the_counts_ports_and_files(imported, tmp_path):
    (tmp_path / "live").write_text("PORT=1\n")
    (tmp_path / ".foreman").write_text("port: 80\nformation: b=2, c=1\nenv: live\ncolor: true\n")
    agents, notes = imported("Procfile", "a: x\nb: x\nc: x")
    counts = [(group.replicas, group.launch.port) for group in agents.values()]
    assert counts == [(0, 80), (2, 180), (None, 280)]
    assert agents["a"].launch.env_files == [f"{tmp_path}/live"]
    assert notes.keys() == {".foreman.color"}


def test_invalid_names_are_mapped_and_never_displace_a_valid_one(imported):
    agents, notes = imported("Procfile", "Web: a\nweb: b\nCafé.x: c\n日本: d\n007: e\nno: f\n")
    commands = {name: group.launch.command[-1] for name, group in agents.items()}
    assert commands == {
        "web_2": "a",
        "web": "b",
        "cafe-x": "c",
        "agent": "d",
        "007": "e",
        "no": "f",
    }
    assert notes.keys() == {"Web.name", "Café.x.name", "日本.name"}


@pytest.mark.parametrize(
    ("names", "aliases"), [(("w", "w-1"), ["w", "w-1_2"]), (("w-1", "w"), ["w-1", "w_2"])]
)
def test_a_name_never_meets_that_of_a_replica(imported, names, aliases):
    apps = [{"name": name, "script": "a.js", "instances": 2} for name in names]
    assert list(imported("a.json", json.dumps(apps))[0]) == aliases


def test_supervisord_values_follow_its_comments_quotes_and_expansions(imported, tmp_path):
    agents, notes = imported(
        "s.conf",
        "[supervisord]\nenvironment=A=base,Z=50%%%%\n[group:g]\nprograms=a\n"
        "[program:a]\n"
        'Command: %(here)s/run "x y" a;b $HOME 5%% ; a comment\n'
        "  ; another\n  %(group_name)s %(program_name)s %(ENV_B)s\n"
        'environment=A=007,B="1, 2",\n  T=%(ENV_TOKEN)s,NATS_URL=hunter2,\n'
        "directory=sub\nstopsignal=quit\nstopwaitsecs=45\n",
        TOKEN="hunter2",
    )
    launch = agents["a"].launch
    assert launch.command == [f"{tmp_path}/run", "x y", "a;b", "$HOME", "5%", "g", "a", "1,", "2"]
    assert launch.env == {"A": "007", "Z": "50%", "B": "1, 2", "T": "hunter2"}
    assert (launch.cwd, launch.restart) == (f"{tmp_path}/sub", "on-failure")
    assert (launch.stop_signal, launch.grace_ms) == ("SIGQUIT", 45_000)
    assert notes.keys() == {"group:g", "%(ENV_TOKEN)s", "a.env"}
    assert "hunter2" not in str(notes)


def test_a_pasted_no_break_space_in_a_command_is_pointed_out(imported):
    agents, notes = imported("s.conf", "[program:a]\ncommand=x\xa0y\n")
    assert (agents["a"].launch.command, notes["command"].location.line) == (["x\xa0y"], 2)


def test_equal_processes_are_replicas_and_different_ones_are_agents(imported):
    common = "numprocs=2\nnumprocs_start=8\nprocess_name=%(program_name)s_%(process_num)02d\n"
    agents, _ = imported(
        "s.conf",
        f"[program:a]\ncommand=x\n{common}[program:b]\ncommand=x 80%(process_num)02d\n{common}"
        "[program:c]\ncommand=x\nautostart=off\n",
    )
    assert {name: (g.replicas, g.launch.command) for name, g in agents.items()} == {
        "a": (2, ["x"]),
        "b_08": (None, ["x", "8008"]),
        "b_09": (None, ["x", "8009"]),
        "c": (0, ["x"]),
    }


def test_an_included_file_has_its_own_here_and_includes_nothing(imported, tmp_path):
    (tmp_path / "d").mkdir()
    (tmp_path / "d/a.conf").write_text("[program:a]\ncommand=%(here)s/x\n[include]\nfiles=*\n")
    agents, notes = imported("s.conf", "[include]\nfiles=d/*.conf %(here)s/*.conf none/*\n")
    assert agents["a"].launch.command == [f"{tmp_path}/d/x"]
    assert notes.keys() == {"include", "include.files"}


def test_pm2_yaml_keeps_text_as_typed_through_merge_keys(imported, tmp_path):
    agents, notes = imported(
        "a.yml",
        "x: &x {script: a.js, cwd: sub, node_args: --trace -r b, watch: true}\n"
        "apps:\n- <<: *x\n  name: 010\n  args: [1.10, no, ~]\n"
        "  env: {A: 0x1F, B: 1e3, C: null, D: dev}\n  env_live: {D: live}\n  env_test: {D: t}\n",
        env="live",
    )
    launch = agents["010"].launch
    assert launch.command == ["node", "--trace", "-r", "b", "a.js", "1.10", "no", "~"]
    assert launch.env == {"A": "0x1F", "B": "1e3", "C": "null", "D": "live"}
    assert (launch.cwd, launch.stop_signal, launch.grace_ms) == (f"{tmp_path}/sub", "SIGINT", 1600)
    assert notes.keys() == {"x", "010.watch", "010.env_test"}


def test_pm2_json_may_be_as_loose_as_pm2_takes_it(imported):
    agents, notes = imported(
        "a.json",
        "// one\n{apps:[{/* two\n*/ script:'a.js', env:{U:'http://x/\\'', V:1.50, W:'😀'},\n"
        "watch\n:true, autorestart:false, kill_timeout:3000, max_restarts:5, min_uptime:'2s'},]}",
    )
    launch = agents["a"].launch
    assert launch.env == {"U": "http://x/'", "V": "1.50", "W": "😀"}
    assert (launch.restart, launch.grace_ms, notes["a.watch"].location.line) == ("never", 3000, 4)
    assert (launch.restart_limit.count, launch.restart_limit.window_ms) == (5, 10_000)


@pytest.mark.parametrize(
    ("app", "command"),
    [
        ({"script": "npm", "args": "run 'a b' --c=\"d e\""}, ["npm", "run", "a b", '--c="d e"']),
        ({"script": "npm run x"}, ["bash", "-c", "npm run x"]),
        ({"script": "w.rb", "interpreter_args": "-w"}, ["ruby", "-w", "w.rb"]),
        ({"script": "w.py", "exec_interpreter": "v/bin/python"}, ["v/bin/python", "w.py"]),
        ({"script": "www"}, ["node", "www"]),
        ({"script": "binary"}, ["./binary"]),
    ],
)
def test_pm2_chooses_the_interpreter(imported, tmp_path, app, command):
    (tmp_path / "www").write_text("#!/usr/bin/env node\n")
    (tmp_path / "binary").write_bytes(b"\x7fELF\0")
    assert imported("a.json", json.dumps({"name": "a", **app}))[0]["a"].launch.command == command


@pytest.mark.parametrize(("typed", "count"), [("max", 8), (0, 8), (-1, 7), (3.0, 3), (-9, None)])
def test_pm2_counts_instances_from_the_processors(imported, monkeypatch, typed, count):
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    assert imported("a.yml", f"script: a.js\ninstances: {typed}")[0]["a"].replicas == count


def test_pm2_stops_switches_user_and_waits_as_its_settings_say(imported):
    text = "script: a.js\ninstances: 2\nenv: {PORT: 80}\ntreekill: false\nuser: www\n"
    agents, notes = imported("a.yml", text + "increment_var: PORT\nwait_ready: true")
    launch = agents["a"].launch
    assert (agents["a"].replicas, launch.port, launch.ready.tcp) == (2, 80, 80)
    assert (launch.stop_scope, launch.user) == ("main", "www")
    assert "process.send" in notes["a.wait_ready"].reason
    # In a cluster they shared the port, which only one of them could have here.
    agents, notes = imported("a.yml", text)
    assert (agents["a"].replicas, agents["a"].launch.env["NODE_APP_INSTANCE"]) == (None, "0")
    assert "one runs" in notes["a.instances"].reason


def test_pm2s_cron_is_a_schedule_or_a_scheduled_restart_in_local_time(imported):
    apps = [
        {"name": "job", "cron": "*/5 * * * * *", "autorestart": False},
        {"name": "Web", "cron_restart": "@daily", "stop_exit_codes": [0]},
        {"name": "odd", "cron_restart": "soon"},
    ]
    text = json.dumps([app | {"script": "a.js"} for app in apps])
    agents, notes = imported("a.json", text, TZ="Asia/Tokyo")
    assert {name: (g.launch.schedule, g.launch.time_zone) for name, g in agents.items()} == {
        "job": ("*/5 * * * * *", "Asia/Tokyo"),
        "web": (None, None),
        "web-restart": ("0 0 * * *", "Asia/Tokyo"),
        "odd": (None, None),
    }
    assert agents["web-restart"].launch.command[1:] == ["restart", "--home", "/its/home", "web"]
    assert "nothing happens" in notes["odd.cron_restart"].reason


def programs(**settings):
    sections = (f"[program:{name}] command=x {each}" for name, each in settings.items())
    return "\n".join(sections).replace(" ", "\n")


def test_supervisord_signals_the_main_process_unless_it_stops_the_group(imported):
    text = "[supervisord]\nuser=www\n" + programs(a="startsecs=5", b="stopasgroup=true user=bob")
    a, b = (group.launch for group in imported("s.conf", text)[0].values())
    assert (a.stop_scope, a.user, a.ready.command) == ("main", "www", ["/bin/sleep", "5"])
    assert (b.stop_scope, b.user, b.ready) == (None, "bob", None)


def test_priority_orders_programs_and_groups_past_those_that_are_not_started(imported):
    text = programs(
        web="",
        off="priority=2 autostart=false",
        once="priority=3 autorestart=false",
        db="priority=-1 numprocs=2 process_name=db%(process_num)d directory=%(process_num)d",
        second="priority=2",
        first="priority=1",
    )
    agents, _ = imported("s.conf", text + "\n[group:g]\nprograms=first,second\npriority=1000")
    assert {name: group.after for name, group in agents.items()} == {
        **{name: [] for name in ("db0", "db1")},
        **{name: ["db0", "db1"] for name in ("off", "once")},
        "web": ["once"],
        "first": ["web"],
        "second": ["first"],
    }


def test_an_order_that_does_not_fit_in_after_is_cut_with_a_warning(imported):
    agents, notes = imported("s.conf", programs(z="", **{f"p{n}": "priority=1" for n in range(70)}))
    assert (len(agents["z"].after), notes.keys()) == (64, {"z.after"})


def test_processes_that_differ_only_in_a_counting_port_are_replicas(imported):
    counted = "numprocs=3 numprocs_start=1 environment=PORT=80%(process_num)02d"
    agents, _ = imported("s.conf", programs(a=counted, b=counted + "0"))
    assert (agents["a"].replicas, agents["a"].launch.port, len(agents)) == (3, 8001, 4)


def test_a_private_fastcgi_socket_is_not_opened_to_every_user(imported):
    text = programs(a="socket=unix:///run/a", b="socket=unix:///run/b socket_mode=0666")
    agents, notes = imported("s.conf", text.replace("[program", "[fcgi-program"))
    assert {name: group.launch.sockets for name, group in agents.items()} == {"b": ["/run/b"]}
    assert "left out" in notes["a.socket"].reason


COMPOSE = """\
vars: {SIZE: 4}
environment: [A=global, B=global]
processes:
  db:
    command: db --size {{.SIZE}} $$HOME
    working_dir: ${DIR:-data}
    environment: [B=own]
    availability: {restart: on_failure, max_restarts: 5, exit_on_end: true}
    shutdown: {signal: 2, timeout_seconds: 30, parent_only: true}
    readiness_probe: {http_get: {port: "${DB_PORT}", path: /up}, period_seconds: 20}
  migrate:
    entrypoint: [migrate, --all]
    depends_on: {db: {condition: process_healthy}}
  web:
    extends: db
    command: web
    replicas: 2
    ready_log_line: "[ok]"
    depends_on:
      migrate: {condition: process_completed_successfully}
      tool:
      plugin:
  shard:
    command: shard {{ .PC_REPLICA_NUM }}
    replicas: 2
    depends_on: {web: {condition: process_log_ready}}
  tail: {command: tail, depends_on: {db: {condition: process_started}}}
  tool: {command: tool, disabled: true}
  report: {command: report, schedule: {cron: 0 3 * * *, timezone: Asia/Tokyo}}
  sweep: {command: sweep, schedule: {interval: 15m}}
"""


def test_process_compose_keeps_its_order_probes_policies_and_schedules(imported, tmp_path):
    (tmp_path / "process-compose.override.yml").write_text("processes: {db: {is_tty: true}}")
    agents, notes = imported("process-compose.yaml", COMPOSE, DB_PORT="81")
    db, migrate, web = (agents[name].launch for name in ("db", "migrate", "web"))
    assert (db.command, db.cwd) == (["bash", "-c", "db --size 4 $HOME"], f"{tmp_path}/data")
    assert (db.env, db.tty) == ({"A": "global", "B": "own"}, True)
    assert (db.restart, db.restart_limit.count) == ("on-failure", 5)
    assert (db.stop_signal, db.stop_scope, db.grace_ms) == ("SIGINT", "main", 30_000)
    assert (db.ready.http, db.ready.timeout_ms) == ("http://127.0.0.1:81/up", 60_000)
    assert (db.liveness.http, db.liveness.every_ms) == (db.ready.http, 20_000)
    assert (migrate.command, migrate.one_shot) == (["migrate", "--all"], True)
    assert (web.command[-1], web.env, web.ready.log) == ("web", db.env, r"\[ok\]")
    assert {name: (group.replicas, group.after) for name, group in agents.items()} == {
        **dict.fromkeys(("db", "report", "sweep"), (None, [])),
        **dict.fromkeys(("shard-0", "shard-1"), (None, ["web"])),
        "migrate": (None, ["db"]),
        "web": (2, ["migrate"]),
        "tail": (None, ["db"]),
        "tool": (0, []),
    }
    assert [name for name, group in agents.items() if group.order_only] == ["tail"]
    assert agents["shard-1"].launch.command[-1] == "shard 1"
    assert agents["report"].launch.time_zone == "Asia/Tokyo"
    assert agents["sweep"].launch.schedule == "*/15 * * * *"
    assert notes.keys() == {
        *("${DB_PORT}", "db.availability.exit_on_end", "web.availability.exit_on_end"),
        *("db.max_restarts", "web.max_restarts", "web.replicas", "web.depends_on.tool"),
        *("web.depends_on.plugin", "tool.disabled", "sweep.interval"),
    }


def test_an_extended_project_runs_in_its_own_folder(imported, tmp_path):
    (tmp_path / "base").mkdir()
    (tmp_path / "base/p.yml").write_text("processes: {a: {command: '${X}'}, b: {command: b}}")
    text = "extends: base/p.yml\ndisable_env_expansion: true\nprocesses: {b: {command: '${X}'}}"
    agents, _ = imported("a.yml", text, X="x")
    found = [(group.launch.command[-1], group.launch.cwd) for group in agents.values()]
    assert found == [("x", f"{tmp_path}/base"), ("${X}", f"{tmp_path}/base")]


def test_process_compose_copies_no_secret_from_its_env_file_or_the_shell(imported, tmp_path):
    (tmp_path / ".env").write_text("A=hunter2\n")
    agents, notes = imported(
        "a.yml",
        "vars: {V: '${A}'}\nprocesses:\n  a:\n    command: x ${A} {{.V}} ${API_TOKEN}\n"
        "    environment: ['B=${A}', 'C=$API_TOKEN']\n"
        "    liveness_probe: {http_get: {headers: {Authorization: '${A}'}}}",
        API_TOKEN="hunter2",
    )
    assert agents["a"].launch.env == {"B": "${A}", "C": "${API_TOKEN}"}
    assert "hunter2" not in str((agents, notes))


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 9))
PROGRAM = "[program:a]\ncommand=x\n"
REFUSED = [
    ("Procfile", "", "1: read as procfile, it has no process"),
    ("Procfile", "a: x\na: y", "2: 'a' appears twice"),
    ("Procfile", "a: x\nb: " + "y" * 200_000, "2: b: the command and its variables exceed"),
    ("s.conf", "[program:a]\n", "1: the program 'a' has no `command`"),
    ("s.conf", PROGRAM + "hunter2", "3: this is not `key=value`"),
    ("s.conf", PROGRAM + 'environment=A="hunter2', "3: environment: entry 1"),
    ("s.conf", PROGRAM + "environment=A=hunter2%", "3: environment: a '%'"),
    ("s.conf", PROGRAM + "directory=%(ENV_X)s", "3: directory: needs the variable 'X'"),
    ("s.conf", PROGRAM + "directory=%(process_num)999999999d", "3: directory: a '%'"),
    ("s.conf", PROGRAM + "numprocs=999999999", "3: with this, the fleet passes the limit of 4096"),
    ("a.yml", "script: a\ninstances: 5000", "2: with this, the fleet passes the limit of 4096"),
    ("a.yml", "processes:\n  a: {extends: a}", "2: extends: it goes in a circle"),
    ("a.yml", "processes:\n  a: {command: x, replicas: 5000}", "2: with this, the fleet passes"),
    ("a.yml", "processes:\n  a: {command: '{{if .A}}x{{end}}'}", "2: command: of a template"),
    ("a.yml", "processes:\n  a: {command: x, working_dir: '${A,,}'}", "2: working_dir: only"),
    ("a.yml", "processes:\n  a: {command: x, environment: {A: b}}", "2: environment: must be a"),
    ("a.yml", "processes:\n  a: [x]", "2: a: must be a mapping"),
    ("a.yml", BOMB, "6: with its aliases expanded"),
    ("a.json", "[" * 5000 + "]" * 5000, "1: nested deeper"),
    ("a.json", '{"script":\n process.env.X}', "2: not JSON"),
    ("a.json", '{"script": "a"\n"name": "b"}', "2: not JSON"),
    ("a.json", '{"apps": [\n{"name": "a"}]}', "2: this app has no `script`"),
    ("a.json", '{"script": "a\\u0000/b", "cwd": "\\u0000"}', "1: b.command: a command"),
]


@pytest.mark.parametrize(("name", "text", "words"), REFUSED, ids=[case[2] for case in REFUSED])
def test_bad_input_is_refused_at_its_line_without_showing_a_value(imported, name, text, words):
    with pytest.raises(CotalError) as caught:
        imported(name, text)
    assert caught.value.exit_code == 2
    assert f"{name}:{words}" in caught.value.message
    assert "hunter2" not in caught.value.message


@given(st.text())
def test_any_text_is_read_back_as_itself(text):
    assert yaml.safe_load(f"[{scalar(text)}]") == [text]


@pytest.mark.parametrize("text", ["1e3", "0o7", "1_0", "1:30", "y", "Off", ".inf", "=", "<<"])
def test_what_either_yaml_version_would_retype_is_quoted(text):
    assert scalar(text) == f'"{text}"'


def test_an_empty_javascript_file_is_called_empty(cotal):
    code, _, err = cotal("\n", "ecosystem.config.js")
    assert (code, "the file is empty" in err) == (2, True)
