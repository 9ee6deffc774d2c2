"""Whatever is read or completed without Typer comes out as it would with Typer."""

import inspect
import subprocess
import sys

import pytest
import typer
from hypothesis import given, settings
from hypothesis import strategies as st

from cotal_cli import main, quick_completion, quick_parser, tree

ROOT = typer.main.get_command(main.build())
LIGHT = [leaf for leaf in tree.leaves() if leaf.is_light]
WORDS = ["web", "two words", "", "5", " 7", "1_0", "-3", "-", "--", "-h", "--help", "--nope", "a=b"]


def as_typer_reads(leaf, words):
    command = ROOT
    for word in leaf.path:
        command = command.commands[word]
    try:
        return command.make_context(leaf.name, list(words)).params
    except typer.TyperException as error:
        raise AssertionError(f"Typer refuses {words}: {error}") from None


def flags_of(leaf):
    command = (ROOT.commands[leaf.group] if leaf.group else ROOT).commands[leaf.name]
    return [flag for each in command.params for flag in each.opts if flag.startswith("-")]


@pytest.mark.parametrize("leaf", LIGHT, ids=lambda leaf: " ".join(leaf.path))
def test_a_line_that_is_read_quickly_means_what_it_means_to_typer(leaf):
    function, flags, read = leaf.load(), st.sampled_from(flags_of(leaf)), []
    defaults = {name: p.default for name, p in inspect.signature(function).parameters.items()}
    word = st.sampled_from(WORDS)
    option = (
        st.tuples(flags)
        | st.tuples(flags, word)
        | st.tuples(flags, word).map("=".join).map(lambda w: (w,))
    )

    @settings(max_examples=60)
    @given(st.lists(option | st.tuples(word) | st.just(("web",)), max_size=4))
    def check(parts):
        words = [each for part in parts for each in part]
        quick = quick_parser.parse(function, words)
        if quick is not None:
            read.append(words)
            for name, value in as_typer_reads(leaf, words).items():
                expected = quick.get(name, defaults.get(name, False if name == "as_json" else None))
                assert (list(value) or None if isinstance(value, tuple) else value) == expected

    check()
    assert read or leaf.name in ("wait", "return"), "those need one particular option"


def test_a_repeated_option_keeps_every_value_or_the_last():
    wait = tree.find(["wait"])
    words = ["a", "--until", "idle", "--until=error", "--home", "x", "--home", "y"]
    quick = quick_parser.parse(wait.load(), words)
    assert quick == {"name": "a", "until": ["idle", "error"], "home": "y"}
    assert list(as_typer_reads(wait, words)["until"]) == quick["until"]


@pytest.mark.parametrize("word", ["--all=yes", "--timeout", "--al", "-aw", "--help"])
def test_an_unusual_word_is_left_to_typer(word):
    assert quick_parser.parse(tree.find(["ps"]).load(), ["web", word]) is None


LINES = [
    "", "st", "zzz", "--json t", "--home ", "--home HOME lo", "nonsense ", "ps --w", "logs -n ",
    "ps ", "logs writer r", "logs -n 5 w", "send ", "send writer ", "attach r", "scale ", "exec w",
    "stop -- w", "ps nobody", "--home /nonexistent ps ", "ps --creds /nonexistent ",
    *(f"{group} " for group in tree.GROUPS),
]  # fmt: skip


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish get-args", "fish is-args"])
def test_completion_gives_what_typer_gives(tmp_path, monkeypatch, capsys, shell):
    (tmp_path / "seats").mkdir()
    for name in ("reviewer", "writer"):
        (tmp_path / "seats" / f"{name}.json").touch()
    shell, _, action = shell.partition(" ")
    monkeypatch.setattr(sys, "argv", ["cotal"])

    def completed(line):
        text = f"cotal {line}".replace("HOME", str(tmp_path))
        variables = {
            "COTAL_HOME": str(tmp_path),
            "_COTAL_COMPLETE": f"complete_{shell}",
            "_TYPER_COMPLETE_ARGS": text,
            "_TYPER_COMPLETE_FISH_ACTION": action,
            "COMP_WORDS": "\n".join(text.split()),
            "COMP_CWORD": str(text.count(" ")),
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        with pytest.raises(SystemExit) as exited:
            main.main()
        return exited.value.code or 0, capsys.readouterr()

    quick = {line: completed(line) for line in LINES}
    monkeypatch.setattr(quick_completion, "line_in_the_shell", lambda: None)
    monkeypatch.setattr(typer.main, "get_command", lambda app: ROOT)
    assert quick == {line: completed(line) for line in LINES}
    assert action == "is-args" or "reviewer" in quick["attach r"][1].out


def test_every_command_can_be_imported_with_the_stand_ins_as_completion_does():
    script = (
        "from cotal import light; assert light.choose(); from cotal_cli import main; main.build()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
