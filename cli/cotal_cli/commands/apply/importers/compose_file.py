"""Reads a process-compose project: its file, the files that it extends, and its override."""

import os
from dataclasses import replace
from pathlib import Path

from cotal.manifest import tree
from cotal.manifest.load import MAX_FILE_BYTES
from cotal.text import quoted, read_text
from cotal_cli.commands.apply.importers import settings
from cotal_cli.commands.apply.importers.compose_text import Variables
from cotal_cli.commands.apply.importers.result import folder_of
from cotal_cli.commands.apply.importers.settings import Setting

MAX_EXTENDS = 8

_STEMS = ("compose", "process-compose")
_OVERRIDES = [f"{stem}.override{suffix}" for stem in _STEMS for suffix in (".yml", ".yaml")]


def project(path: Path, text: str, variables: Variables) -> Setting:
    found = _with_bases(path, text, variables, 0)
    overrides = (path.parent / name for name in _OVERRIDES if path.stem in _STEMS)
    for override in filter(Path.is_file, overrides):
        more = settings.parse(
            override, variables.hide(override, read_text(override, MAX_FILE_BYTES))
        )
        # docker-compose's override may have the same name.
        if "services" not in more.children:
            return _merged(found, more)
    return found


def process(processes: Setting, name: str, depth: int = 0) -> Setting:
    """Return a process's settings, with those of the processes that it extends."""
    own = processes.children[name]
    base = own.text("extends")
    if base is None:
        return own
    location = own["extends"].location
    if base not in processes.children:
        raise location.error(f"extends: there is no process {quoted(base)}")
    _check_depth(own, depth)
    return _merged(process(processes, base, depth + 1), own)


def _with_bases(path: Path, text: str, variables: Variables, depth: int) -> Setting:
    own = settings.parse(path, variables.hide(path, text)).copy(variables.expand)
    if depth:
        _keep_in_folder(own, folder_of(path))
    named = own.text("extends")
    if named is None:
        return own
    _check_depth(own, depth)
    base = folder_of(path) / named
    return _merged(_with_bases(base, read_text(base, MAX_FILE_BYTES), variables, depth + 1), own)


def _check_depth(own: Setting, depth: int) -> None:
    if depth >= MAX_EXTENDS:
        what = f"extends: it goes in a circle, or passes the limit of {MAX_EXTENDS} steps"
        raise own["extends"].location.error(what)


def _keep_in_folder(base: Setting, folder: Path) -> None:
    """Make an extended file's processes run in that file's folder."""
    for each in base["processes"].children.values():
        directory = os.path.join(folder, each.text("working_dir") or "")
        each.children["working_dir"] = replace(each["working_dir"], value=directory)


def _merged(base: Setting, own: Setting) -> Setting:
    """Merge as process-compose does: mappings key by key, and lists end to end."""
    if isinstance(base.value, dict) and isinstance(own.value, dict):
        shared = base.value.keys() & own.value.keys()
        both = {key: _merged(base.value[key], own.value[key]) for key in shared}
        return replace(own, value=base.value | own.value | both)
    if isinstance(base.value, list) and isinstance(own.value, list):
        return replace(own, value=base.value + own.value)
    return base if isinstance(own.value, tree.Null) else own
