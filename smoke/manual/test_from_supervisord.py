"""The page for supervisord's users shows the real example, and what `cotal import` really says."""

import re

from smoke.rig.tools import ROOT

PAGE = (ROOT / "docs/from-supervisord.md").read_text()


def first_block(language):
    return re.search(f"^```{language}\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)[1]


def test_the_page_has_the_fleet_file_that_is_tested():
    example = (ROOT / "deploy/stack/fleet.yaml").read_text()
    assert first_block("yaml") == example[example.index("apiVersion") :]


def test_the_import_prints_what_the_page_shows(site):
    (site.folder / "supervisord.conf").write_text(first_block("ini"))
    imported = site.cotal("import", "supervisord.conf")
    _, warnings, tail = re.split(r"^\$ .*\n", first_block("console"), flags=re.MULTILINE)
    assert imported.stderr == warnings
    assert imported.stdout.endswith(tail)
