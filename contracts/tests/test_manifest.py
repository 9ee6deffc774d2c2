"""Fleet files as people save and mistype them."""

import json
from pathlib import Path

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from cotal.errors import CotalError
from cotal.manifest import format, load

HEADER = "apiVersion: cotal/v1\nkind: Fleet\n"
CLEAN = f"""{HEADER}agents:
  db: {{command: [redis-server, --port, "7000"], ready: {{log: "Prêt 🚀"}}, grace: 3s}}
  worker:
    command: python worker.py
    replicas: 3
    after: [db]
    envFile: .env
    grace: 3s
    subscribe: [jobs.>]
"""
MERGED = f"""%YAML 1.1
---
# Zoë's fleet
{HEADER}x-slow: &slow {{grace: 3000ms, replicas: 9}}
x-more: &more {{grace: 1h, subscribe: jobs.>}}
defaults: {{grace: 3, after: db, tty: no}}
agents:
  db:
    command: [redis-server, --port, 7000]   # not quoted
    ready:
      log: Prêt 🚀
    cleanup: null
    env:
  worker: {{<<: [*slow, *more], command: python worker.py, replicas: "3", envFile: ./.env}}
---
"""


@pytest.fixture
def read(tmp_path):
    def read(saved):
        (tmp_path / "fleet.yaml").write_bytes(saved if isinstance(saved, bytes) else saved.encode())
        return load.load(tmp_path / "fleet.yaml")

    return read


@pytest.fixture
def problems(read, tmp_path):
    def problems(saved):
        with pytest.raises(CotalError) as caught:
            read(saved)
        assert caught.value.exit_code == 2
        return caught.value.message.replace(f"{tmp_path}/fleet.yaml:", "").split("\n")

    return problems


def test_a_clean_file(read, tmp_path):
    fleet = read(CLEAN)
    db, worker = fleet.groups
    assert (fleet.id, db.aliases) == (str(tmp_path / "fleet.yaml"), ["db"])
    assert (worker.aliases, worker.after) == (["worker-1", "worker-2", "worker-3"], ["db"])
    assert worker.launch.command == ["/bin/sh", "-c", "python worker.py"]
    assert (worker.launch.cwd, worker.launch.env_files) == (str(tmp_path), [str(tmp_path / ".env")])
    assert (db.launch.ready.log, db.launch.ready.timeout_ms, db.launch.grace_ms) == (
        "Prêt 🚀",
        30000,
        3000,
    )


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        b"\xfe\xff" + CLEAN.encode("utf-16-be"),
        CLEAN.replace("\n", "  \n\n").rstrip(),
        json.dumps(yaml.safe_load(CLEAN), indent="\t"),
        json.dumps(yaml.safe_load(CLEAN), ensure_ascii=False, separators=(",", ":")),
        MERGED,
    ],
    ids=["bom", "utf-16 crlf", "utf-16-be", "blanks", "json with tabs", "compact json", "anchors"],
)
def test_a_file_as_people_save_it_gives_the_same_fleet(read, saved):
    assert read(saved) == read(CLEAN)


@pytest.mark.parametrize(
    "typed",
    [
        "007",
        "1.10",
        "1e3",
        "0x1F",
        "1_000",
        "no",
        "True",
        "null",
        "~",
        "2024-01-02",
        "12:30",
        ".inf",
    ],
)
def test_unquoted_text_stays_as_typed(read, typed):
    agent = f"  007:\n    command: [x, {typed}]\n    env:\n      {typed}: {typed}\n      E:"
    (group,) = read(f"{HEADER}agents:\n{agent}").groups
    assert (group.name, group.launch.command, group.launch.env) == (
        "007",
        ["x", typed],
        {typed: typed, "E": ""},
    )


def test_defaults_merge_variables_and_yield_to_what_an_agent_sets(read):
    text = "defaults: {command: x, env: {A: 1, B: 2}, cleanup: y}\n"
    text += "agents: {a: {env: {B: 3}, cleanup: }, b: }"
    a, b = (group.launch for group in read(HEADER + text).groups)
    assert (a.env, a.cleanup, b.env, b.cleanup) == (
        {"A": "1", "B": "3"},
        None,
        {"A": "1", "B": "2"},
        "y",
    )


def test_all_problems_come_at_once_each_with_its_line(problems):
    text = """agents:
  web:
    comand: x
    restart: always
    restart: sometimes
    ready: {port: 80}
    env: {TOKEN: [hunter2]}
  a: {command: x, after: [b], grace: x}
  b: {command: x, after: [c, wbe], replicas: 2}
  c: {command: x, after: [a]}
  b-1: {command: x}
  Bad: {}
"""
    assert problems(HEADER + text) == [
        "5: unknown key 'comand'; did you mean command?",
        "7: duplicate key 'restart', first on line 6",
        "8: unknown key 'port'; did you mean tcp?",
        "9: web.env.TOKEN: must be text; if it has brackets or ': ' in it, put it in quotes",
        "10: a.grace: 'x' is not a duration such as 500ms, 30s, 5m or 24h",
        "10: a: `after` forms a cycle: a -> b -> c -> a",
        "11: b: `after` names wbe, which is not in this fleet; did you mean web?",
        "13: b-1: that is the name of a replica of b",
        "14: 'Bad' is not a valid name: use 1 to 63 lower-case letters, digits, '-' and '_', "
        "starting with a letter or digit",
        "14: Bad: has no `command`",
    ]


BOMB = "x-0: &a0 [x, x]\n" + "".join(f"x-{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 15))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("apiVersion: cotal/v1\nkind: Mesh\nchannels: {}", "2: kind: Mesh is another format"),
        ("web: python app.py\n- x", "not YAML"),
        ("- a", "not a fleet file"),
        (f"```yaml\n{CLEAN}```", "Markdown fence"),
        (CLEAN.replace("apiVersion: ", "apiVersion:\xa0"), "no-break spaces"),
        ('// mine\n{\n"kind": "Fleet"}', "not //"),
        ("# nothing", "the file is empty"),
        ("apiVersion: cotal/v2\nkind: Fleet\nagents: {}", "reads cotal/v1, not 'cotal/v2'"),
        (HEADER, "agents: must be a mapping"),
        (
            HEADER + "agents:\n\ta: {}",
            "4: not YAML: found character that cannot start any token; indent with spaces",
        ),
        (HEADER + "agents:\n  a:\n    command: echo a: b", "5: not YAML"),
        (HEADER + "agents: {a: {command: x, env: {A: !secret}}}", "put it in quotes"),
        (HEADER + "agents: {a: {command: x, env: {A: *log}}}", "put it in quotes"),
        (HEADER + "agents: {a: {command: x, env: [A=1]}}", "write `NAME: value`"),
        (HEADER + "agents: {a: {command: x, after: a}}", "cycle: a -> a"),
        (HEADER + "agents: {a: {command: x, ready: {log: a, tcp: 1}}}", "exactly one of"),
        (HEADER + "agents: {a: {command: x, replicas: 1e9}}", "whole number"),
        (HEADER + "agents: {a: {command: x, replicas: 999999999}}", "4096"),
        (HEADER + "agents: {a: &a {command: x, replicas: 4000}, b: *a}", "limit of 4096 agents"),
        (HEADER + "agents: {}\n---\n" + HEADER, "5: a second document"),
        (HEADER + "agents: &a {a: *a}", "no earlier anchor"),
        (HEADER + "agents: \x1b", "3: not YAML: it has a control character"),
        (HEADER + "agents: " + "[" * 100_000, "nested deeper"),
        (HEADER + BOMB, "limit of 200000 values"),
        (HEADER + "#" * 2**20, "1024 KiB"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_file_is_refused_with_its_cause(problems, text, words):
    assert words in problems(text)[0]


keys = st.sampled_from(
    [*(field.alias for field in format.Agent.model_fields.values()), "log", "count", "<<"]
)
values = st.recursive(
    st.none() | st.sampled_from(["x", "1", "", "true", "1s", "\0", "/"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=6,
)


@given(values, values)
def test_any_shape_gives_a_fleet_or_a_message(agent, defaults):
    text = HEADER + yaml.safe_dump({"defaults": defaults, "agents": {"a": agent}})
    try:
        assert load.parse(text, Path("/f")).groups[0].name == "a"
    except CotalError as error:
        assert error.message.startswith("/f:")


def test_the_schema_for_editors_agrees_with_the_loader():
    validator = jsonschema.Draft202012Validator(format.json_schema())
    example = (Path(__file__).parents[2] / "deploy/example/fleet.yaml").read_text()
    for text in (CLEAN, example):
        validator.validate(yaml.safe_load(text))
    for right, wrong in [
        ("replicas", "replica"),
        ("3\n", "many\n"),
        ("Fleet", "Mesh"),
        ("db:", "DB:"),
    ]:
        assert not validator.is_valid(yaml.safe_load(CLEAN.replace(right, wrong)))


def test_an_empty_sandbox_key_is_refused_and_only_false_undoes_the_default(read, problems):
    text = (
        "apiVersion: cotal/v1\nkind: Fleet\ndefaults: {sandbox: true, writable: [/srv]}\n"
        "agents:\n  a: {command: x, %s}"
    )
    found = [read(text % typed).groups[0].launch.sandbox for typed in ("", "sandbox: false")]
    assert found == [True, None]
    (problem,) = problems(text % "sandbox: ")
    assert "a.sandbox: must be true or false" in problem


def test_takes_tasks_is_a_switch_or_a_kind(read, problems):
    text = "apiVersion: cotal/v1\nkind: Fleet\nagents:\n  a: {connector: claude, takesTasks: %s}"
    found = [read(text % typed).groups[0].launch.takes_tasks for typed in ("yes", "no", "reviews")]
    assert found == [True, None, "reviews"]
    (problem,) = problems(text % "review")
    assert "must be true, false, work or reviews" in problem
