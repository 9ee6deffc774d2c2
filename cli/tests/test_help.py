"""The help of every command, as a terminal of 80 columns shows it."""

import re
import shlex

import pytest
import typer

from cotal_cli import main

ROOT = typer.main.get_command(main.build())
INTERNAL_WORDS = r"\b(alias|slot|seat|sweep|retir|lifecycle|flight|driver|outbox|lineage|spec\b)"


def walk(command, path):
    yield path, command
    for name, member in getattr(command, "commands", {}).items():
        yield from walk(member, f"{path} {name}")


COMMANDS = dict(walk(ROOT, "cotal"))
GROUPS = [path for path, command in COMMANDS.items() if hasattr(command, "commands")]
MAIN_COMMANDS = [path for path in COMMANDS if len(path.split()) <= 2]


@pytest.fixture
def help_of(cotal, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")

    def run(path):
        code, out, err = cotal(*path.split()[1:], "--help")
        assert (code, err) == (0, "")
        return out

    return run


def examples_in(shown):
    """Return the words of each `cotal` command in the examples, without the shell around it."""
    block = re.search(r"^  Examples?:\n((?:    .*\n)+)", shown, re.MULTILINE)
    lines = block[1].replace("\\\n", "") if block else ""
    return [shlex.split(found) for found in re.findall(r"\bcotal [^\n>&)]*", lines)]


def parse(words):
    """Parse a command line without running it, and return the path of the command that it names."""
    command, rest = ROOT, words[1:]
    context = command.make_context("cotal", list(rest))
    while hasattr(command, "commands"):
        name, *rest = rest
        command = command.commands[name]
        context = command.make_context(name, list(rest), parent=context)
    assert not context.args
    return context.command_path


@pytest.mark.parametrize("path", GROUPS)
def test_each_summary_is_a_whole_sentence_on_one_line(help_of, path):
    shown = help_of(path)
    for name, command in COMMANDS[path].commands.items():
        summary = command.help.partition("\n")[0]
        assert summary.endswith(".") and "..." not in summary
        assert re.search(rf"^  {name} +{re.escape(summary)}$", shown, re.MULTILINE), name


def test_every_option_and_argument_says_more_than_its_default():
    for path, command in COMMANDS.items():
        for parameter in command.params:
            if not parameter.hidden:
                assert re.match(r"[A-Z].* .*\.", parameter.help or ""), (path, parameter.name)


@pytest.mark.parametrize("path", COMMANDS)
def test_help_fits_80_columns_and_has_no_internal_words(help_of, path):
    shown = help_of(path)
    assert max(map(len, shown.splitlines())) <= 80
    prose = shown.replace("--lifecycle", "").replace("lifecycleUid", "")  # Scripts use these names.
    assert not re.search(rf"{INTERNAL_WORDS}|<str>|<list", prose, re.IGNORECASE)


def test_version_is_listed_and_works(cotal, help_of):
    assert re.search(r"^  --version +\w", help_of("cotal"), re.MULTILINE)
    code, out, _ = cotal("--version")
    assert code == 0 and re.fullmatch(r"cotal \d\S+\n", out)


@pytest.mark.parametrize("path", COMMANDS)
def test_each_main_command_has_an_example_and_every_example_parses(help_of, path):
    named = [parse(words) for words in examples_in(help_of(path))]
    if path in MAIN_COMMANDS:
        assert any(f"{found} ".startswith(f"{path} ") for found in named)


def test_an_example_with_a_wrong_option_would_be_noticed():
    with pytest.raises(typer.TyperException):
        parse(["cotal", "lane", "rm", "fix", "--froce"])


def test_an_option_says_so_if_it_may_be_repeated(help_of):
    shown = " ".join(help_of("cotal task add").split())
    assert "is done. Repeatable. --group" in shown and "group. --home" in shown


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("update", "apply -f FILE"), ("reload", "restart NAME"), ("list", "ps"), ("ls", "ps")],
)
def test_another_tools_command_leads_to_the_nearest_one(cotal, typed, meant):
    code, _, err = cotal(typed)
    assert (code, f"Try `cotal {meant}`" in err) == (2, True)


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("save", "every change is stored at once"),
        ("status web", "`cotal ps NAME`"),
        ("start app.js", "`cotal spawn NAME -- COMMAND`"),
        ("apply fleet.yaml", "fleet file with -f"),
        ("up fleet.yaml", "fleet file with -f"),
    ],
)
def test_another_tools_habit_gets_the_way_to_do_it_here(cotal, typed, advice):
    code, _, err = cotal(*typed.split())
    assert (code, advice in err) == (2, True)
