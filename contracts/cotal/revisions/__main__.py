"""Add a revision, if the models no longer match the newest one."""

import json
from pathlib import Path

from cotal import commands, revisions
from cotal.schema import canonical, digest

_COMMANDS = (*commands.ALL, *commands.FOR_AGENTS, *commands.BETWEEN_HOSTS)


def of_models() -> revisions.Revision:
    return {
        command.name: {
            "input": digest(canonical(command.input)),
            "output": digest(canonical(command.output)),
        }
        for command in _COMMANDS
    }


def _write_new(path: Path, document: object) -> None:
    if not path.exists():
        path.write_text(json.dumps(document, indent=2, sort_keys=True) + "\n")


def main() -> None:
    number, present = revisions.newest(), of_models()
    before = revisions.load(number) if number else {}
    if before == present:
        print(f"revision {number} already matches the models")
        return
    for command in _COMMANDS:
        for schema in (canonical(command.input), canonical(command.output)):
            _write_new(revisions.schema_file(digest(schema)), schema)
    _write_new(revisions.revision_file(number + 1), present)
    changed = [name for name in sorted(before | present) if before.get(name) != present.get(name)]
    print(f"added revision {number + 1}: {', '.join(changed)}")


if __name__ == "__main__":
    main()
