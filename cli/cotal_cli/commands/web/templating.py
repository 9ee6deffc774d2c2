"""Makes HTML from the templates. Whatever value they print is escaped, and so stays text."""

import itertools
import re
import shlex
from typing import Any

import jinja2
from markupsafe import Markup
from starlette.responses import HTMLResponse

from cotal import console, text
from cotal_cli.display import diffs, headlines, phrases, plain, schedules, status_lines

_UNSEEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
"""These are controls, and the marks with which a command could be made to read as another."""


def _visible(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return _UNSEEN.sub(lambda found: text.printable(found[0]), value)
    return "" if value is None else value


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    finalize=_visible,
    undefined=jinja2.StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals |= {
    "console": console,
    "diffs": diffs,
    "islice": itertools.islice,
    "headlines": headlines,
    "phrases": phrases,
    "schedules": schedules,
    "status_lines": status_lines,
}
_TEMPLATES.filters |= {
    "duration": text.format_duration,
    "shell": shlex.join,
    "size": text.format_size,
    "plain": plain.plain,
}
_TEMPLATES.tests["run_id"] = text.is_run_id


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values)


def page(template: str, *, status: int = 200, **values: Any) -> HTMLResponse:
    return HTMLResponse(render(template, **values), status)
