import sys

import pytest

from cotal_cli.main import main


@pytest.fixture
def cotal(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("COTAL_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["cotal", *arguments])
        with pytest.raises(SystemExit) as caught:
            main()
        assert not (tmp_path / "home").exists()
        return caught.value.code or 0, *capsys.readouterr()

    return run
