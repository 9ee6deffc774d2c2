"""process-compose's two kinds of expansion: `${NAME}` anywhere, and `{{.NAME}}` in a process.

It expands `${NAME}` in the file's text, before it parses that as YAML. Here each reference is
swapped for a placeholder at that point, and is resolved only when its setting is read. So a value
cannot break the YAML, and a variable that no agent uses causes no warning.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from cotal import expansion
from cotal.expansion import NAME
from cotal.text import quoted
from cotal_cli.commands.apply.importers import late_values
from cotal_cli.commands.apply.importers.env_files import INHERITED, EnvFiles
from cotal_cli.commands.apply.importers.result import ImportResult, Location
from cotal_cli.commands.apply.importers.settings import Setting

_PLACEHOLDER = re.compile("\U000f0000([0-9]+)\U000f0001")
_REFERENCE = re.compile(r"\$\$|\$\{(?:[^{}\n]|\{[^{}\n]*\})*+\}|\U000f0000" + rf"|\${NAME}")
_SIMPLE = re.compile(rf"\$(?P<bare>{NAME})|\$\{{(?P<name>{NAME})(?:(?::-|:=|=)(?P<default>.*))?\}}")
_DISABLED = re.compile(r"^disable_env_expansion: *(true|yes|on)\b", re.MULTILINE | re.IGNORECASE)
_SECRET_NAME = re.compile("SECRET|TOKEN|PASS|PWD|KEY|CRED|AUTH|PRIVATE|DSN|URL|URI", re.IGNORECASE)
_ACTION = re.compile(r"\{\{(?:-\s)?(.*?)(?:\s-)?\}\}")
_FIELD = re.compile(r'\.(\w+)|or \.(\w+) "([^"\\]*)"|"([^"\\]*)"|`([^`]*)`')
# These settings reach the agent when it starts, so they can wait for a variable until then.
_READ_AT_LAUNCH = ("command", "entrypoint", "environment")


class Variables:
    """Resolves `${NAME}` from the project's `.env`, or else from the importing shell."""

    def __init__(
        self, folder: Path, dot_env: EnvFiles, environ: Mapping[str, str], result: ImportResult
    ) -> None:
        self._folder = folder
        self._dot_env = dot_env
        self._environ = environ
        self._result = result
        self._references: list[str] = []
        self.withheld: set[str] = set()
        """These are set in the shell, but look like secrets. The user must put them in `.env`."""

    def hide(self, path: Path, text: str) -> str:
        """Return the file's text with a placeholder for each reference."""
        if _DISABLED.search(text):
            return text

        def placeholder(found: re.Match[str]) -> str:
            self._references.append(found[0])
            return f"\U000f0000{len(self._references) - 1}\U000f0001"

        for number, line in enumerate(text.split("\n"), 1):
            if re.search(r"\\[\\/]", line) and not line.lstrip().startswith("#"):
                why = "kept as typed, although recent versions drop one before `\\` or `/`"
                self._result.note(Location(path, number), "backslash", why)
        return _REFERENCE.sub(placeholder, text)

    def expand(self, setting: Setting, text: str) -> str:
        if "\0" in text:
            raise setting.location.error(f"{setting.key}: has a NUL character")

        def resolve(found: re.Match[str]) -> str:
            index = int(found[1])
            is_ours = index < len(self._references)
            return self._resolve(setting, self._references[index]) if is_ours else found[0]

        return _PLACEHOLDER.sub(resolve, text)

    def fixed(self, setting: Setting, text: str) -> str:
        """Return the text without marks, unless the setting can wait for them until the launch."""
        if setting.key in _READ_AT_LAUNCH:
            return text
        return late_values.filled_in(text, lambda name: self._value(setting, name))

    def _resolve(self, setting: Setting, reference: str) -> str:
        if reference == "$$":
            return "$"
        found = _SIMPLE.fullmatch(reference)
        if found is None:
            return self._unsupported(setting, reference)
        name = found["name"] or found["bare"]
        is_set = bool(self._dot_env.values.get(name) or self._environ.get(name))
        is_set = is_set or name in INHERITED or name == "PWD"
        # Only older versions expand a bare `$NAME`. In a command, the shell does so in any case.
        if found["bare"] and (setting.key == "command" or not is_set):
            if setting.key != "command" or (is_set and self._is_only_in_shell(name)):
                self._note(setting, name, "an agent does not get this from your shell; set it")
            return reference
        if is_set:
            return self._value(setting, name)
        if found["default"] is not None:
            return _REFERENCE.sub(lambda inner: self._resolve(setting, inner[0]), found["default"])
        if setting.key not in _READ_AT_LAUNCH:
            self._note(setting, name, "not set, so it is left empty; set it, and import again")
            return ""
        self._note(setting, name, "not set, so it is empty unless an `envFile` or `env` has it")
        return late_values.mark(name)

    def _is_only_in_shell(self, name: str) -> bool:
        return name not in self._dot_env.values and name not in INHERITED and name != "PWD"

    def _value(self, setting: Setting, name: str) -> str:
        if name == "PWD":
            return str(self._folder)
        can_wait = setting.key in _READ_AT_LAUNCH
        if can_wait and not self._is_only_in_shell(name):
            return late_values.mark(name)
        value = self._dot_env.values.get(name, self._environ.get(name, ""))
        if _SECRET_NAME.search(name) and not (setting.key == "port" and value.isdecimal()):
            if not can_wait:
                raise setting.location.error(
                    f"{setting.key}: {quoted(name)} may be a secret, so it is not copied",
                    "write the value here if it is none, and try again",
                )
            self.withheld.add(name)
            self._note(setting, name, "it may be a secret, so it is not copied; put it in .env")
            return late_values.mark(name)
        self._note(setting, name, "its present value is now in the fleet file")
        if name in self._dot_env.values and expansion.IN_FILE.search(value):
            raise setting.location.error(
                f"{setting.key}: in .env, {quoted(name)} is made of other variables",
                "write its value here, and try again",
            )
        return value

    def _unsupported(self, setting: Setting, reference: str) -> str:
        if not reference.startswith("$"):
            return reference
        if setting.key != "command":
            raise setting.location.error(
                f"{setting.key}: only ${{NAME}} and ${{NAME:-default}} can be converted",
                "write the result here, and try again",
            )
        why = "a `${...}` is left to the shell, which sees only the agent's own variables"
        self._result.note(setting.location, setting.key, why)
        return reference

    def _note(self, setting: Setting, name: str, reason: str) -> None:
        self._result.note(setting.location, f"${{{name}}}", reason)


def read_at_launch(mapping: Setting) -> dict[str, str]:
    """Return a mapping's texts, expanded as a command is: with marks for what is in `.env`."""
    return {
        name: replace(child, key="command").as_text()
        for name, child in mapping.children.items()
        if isinstance(mapping[name].value, str)
    }


def render(setting: Setting, text: str, fields: Mapping[str, str], result: ImportResult) -> str:
    """Fill in a Go template that has no logic."""

    def fill(action: re.Match[str]) -> str:
        found = _FIELD.fullmatch(" ".join(action[1].split()))
        if found is None:
            raise setting.location.error(
                f"{setting.key}: of a template, only {{{{.NAME}}}} can be converted",
                "write the result here, or set `is_template_disabled`, and try again",
            )
        name = found[1]
        if name is None:
            return fields.get(found[2] or "") or found[3] or found[4] or found[5] or ""
        if name not in fields:
            result.note(setting.location, f"{{{{.{name}}}}}", "not in `vars`, so it stays as typed")
        return fields.get(name, action[0])

    return _ACTION.sub(fill, text)
