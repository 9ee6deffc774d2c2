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
    "pm2.yml": "apps:\n  - name: web # Démo\n    script: a.js\n    args: café\n",
    "pm2.json": '{\n\t"apps": [{"name": "web", "script": "a.js", "args": "café"}]\n}\n',
}


@pytest.fixture
def imported(tmp_path):
    def run(name, text, env=None, encoding="utf-8", **environ):
        (tmp_path / name).write_bytes(text.encode(encoding))
        printed, notes = convert(tmp_path / name, None, env, environ)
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
    text = "[program:a]\ncommand=x\nuser=www\n"
    code, out, err = cotal(text, "s.conf")
    assert (code, yaml.safe_load(out)["agents"]["a"]["command"]) == (0, ["x"])
    reason = "agents run as the manager's user"
    assert err == f"warning: s.conf:3: a.user: {reason}\n"
    assert json.loads(cotal(text, "s.conf", "--json")[1]) == {
        "fleet": out,
        "notCarried": [{"file": "s.conf", "line": 3, "setting": "a.user", "reason": reason}],
    }


def test_the_format_option_overrides_the_name(cotal):
    assert cotal("web: x\n", "a.conf")[0] == 2
    assert "command: x\n" in cotal("web: x\n", "a.conf", "--format", "procfile")[1]


def test_javascript_is_refused_with_a_way_to_get_json(cotal):
    code, out, err = cotal("module.exports = {apps: []}", "ecosystem.config.js")
    assert (code, out) == (2, "")
    assert "JSON.stringify" in err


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
    assert (web.env, release.env) == ({"PORT": "3000"}, {"PORT": "3100"})
    assert (release.restart, notes["line"].location.line) == ("never", 2)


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


def test_pm2_instances_with_a_counting_variable_are_separate_agents(imported):
    agents, _ = imported("a.yml", "script: a.js\ninstances: 2\nincrement_var: P\nenv: {P: 80}")
    envs = {name: group.launch.env for name, group in agents.items()}
    assert envs == {"a-1": {"P": "80"}, "a-2": {"P": "81"}}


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
