"""Every relative link in the README and the manual leads to a file, and to a heading in it."""

import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

ROOT = Path(__file__).parents[2]
FENCED = re.compile(r"^ *```.*?^ *```", re.DOTALL | re.MULTILINE)
CODE = re.compile(r"`[^`\n]*`")
LINK = re.compile(r"\]\(([^)\s]+)[^)]*\)")
NAMED_CODE = re.compile(r"\[`(?:\w+\.)?(\w+)(?<!\.py)`\]\(([^)]+\.py)\)")
HEADING = re.compile(r"^#+ +(.+)$", re.MULTILINE)


def prose_of(page):
    return FENCED.sub("", page.read_text())


def anchors_of(page):
    """Return the anchors that GitHub gives the page's headings. A repeated one is numbered."""
    anchors, seen = set(), Counter()
    for heading in HEADING.findall(prose_of(page)):
        text = LINK.sub("", heading).strip().lower()
        anchor = re.sub(r"[^\w\- ]", "", text).replace(" ", "-")
        anchors.add(f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor)
        seen[anchor] += 1
    return anchors


def broken_links(page):
    for link in LINK.findall(CODE.sub("", prose_of(page))):
        url = urlsplit(link)
        if url.scheme:
            continue
        target = page.parent / unquote(url.path) if url.path else page
        names_a_heading = url.fragment and target.suffix == ".md"
        if not target.exists() or (names_a_heading and url.fragment not in anchors_of(target)):
            yield link


def test_every_relative_link_resolves():
    pages = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    assert len(pages) > 1
    assert [f"{page.name}: {link}" for page in pages for link in broken_links(page)] == []


def test_each_name_that_links_to_a_source_file_is_defined_there():
    named = [
        (name, page.parent / path)
        for page in ROOT.glob("docs/*.md")
        for name, path in NAMED_CODE.findall(prose_of(page))
    ]
    assert named
    definition = r"(def|class) {0}\b|^ *{0}(:| =)"
    assert [
        f"{path.name}: {name}"
        for name, path in named
        if not re.search(definition.format(name), path.read_text(), re.MULTILINE)
    ] == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `home's` folder\n\n```sh\n# comment\n[x](fenced.md)\n```\n"
        "[a](#the-homes-folder) [b](page.md#comment) [`c`](gone.md) `[d](code.md)`\n"
        "[e](https://example.org/gone.md) ![f](gone.png)\n"
    )
    assert list(broken_links(page)) == ["page.md#comment", "gone.md", "gone.png"]
