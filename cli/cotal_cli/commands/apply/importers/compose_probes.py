"""Converts process-compose's probes to `ready` and `liveness`."""

import re
from collections.abc import Callable
from dataclasses import replace

from cotal import addresses
from cotal.models import launch
from cotal_cli.commands.apply.importers import compose_text, late_values
from cotal_cli.commands.apply.importers.result import ImportedProbe
from cotal_cli.commands.apply.importers.settings import Setting

_LEAST_PATIENCE_MS = 30_000

Warn = Callable[[Setting, str], None]


class ProbeConverter:
    def __init__(self, shell: list[str], in_folder: Callable[[str], str], warn: Warn) -> None:
        self._shell = shell
        self._in_folder = in_folder
        self._warn = warn

    def convert(self, process: Setting) -> tuple[ImportedProbe | None, ImportedProbe | None]:
        """Return the process's `ready` and its `liveness`."""
        readiness, liveness = process["readiness_probe"], process["liveness_probe"]
        # process-compose goes on with a readiness probe, and ends the process if that fails.
        first, repeated = self._probe(readiness), self._probe(liveness)
        ready = None
        if repeated is not None:
            self._warn(liveness, "if it fails here, the process is ended, and `restart` applies")
            # Liveness is probed once the process is ready, so this takes the place of a delay.
            ready = self._until_ready(liveness, repeated) if _delay_s(liveness) else None
        if first is not None:
            ready = self._until_ready(readiness, first)
            if _delay_s(readiness):
                why = "it is probed from its start, and this only adds to the time-out"
                self._warn(readiness["initial_delay_seconds"], why)
        line = process.text("ready_log_line")
        if line is not None:
            # A `log` pattern is also tried as a regular expression, in which this is only itself.
            pattern = re.sub(r"[\\.^$*+?{}\[\]|()]", r"\\\g<0>", line)
            ready = ImportedProbe("log", pattern, timeout_ms=launch.MAX_GRACE_MS)
        return ready, repeated or first

    def _probe(self, probe: Setting) -> ImportedProbe | None:
        if probe["exec"].has("command"):
            found = ImportedProbe("command", self._command(probe["exec"]))
        elif probe.has("http_get"):
            found = self._http(probe["http_get"])
        else:
            return None
        if (probe.integer("success_threshold") or 1) > 1:
            self._warn(probe["success_threshold"], "one success is enough here")
        return replace(
            found,
            every_ms=min((probe.integer("period_seconds") or 10) * 1000, launch.MAX_WAIT_MS),
            timeout_ms=min((probe.integer("timeout_seconds") or 1) * 1000, launch.MAX_WAIT_MS),
            failures=min(probe.integer("failure_threshold") or 3, launch.MAX_COUNTED_RESTARTS),
        )

    def _until_ready(self, probe: Setting, found: ImportedProbe) -> ImportedProbe:
        """Return a probe that waits at least as long as process-compose would."""
        patience_ms = _delay_s(probe) * 1000 + (found.every_ms or 0) * (found.failures or 0)
        timeout_ms = min(max(patience_ms, _LEAST_PATIENCE_MS), launch.MAX_WAIT_MS)
        return ImportedProbe(found.kind, found.target, timeout_ms=timeout_ms)

    def _command(self, probe: Setting) -> str | list[str]:
        directory = probe.text("working_dir")
        before = [late_values.shell_line(["cd", self._in_folder(directory)])] if directory else []
        return late_values.command([*self._shell, probe.text("command") or ""], before)

    def _http(self, probe: Setting) -> ImportedProbe:
        scheme, host = (probe.text("scheme") or "http").lower(), probe.text("host") or "127.0.0.1"
        port = probe.text("port")
        url = f"{scheme}://{host}{f':{port}' if port else ''}{probe.text('path') or '/'}"
        if probe.integer("status_code") is not None:
            self._warn(probe["status_code"], "any status from 200 to 399 passes")
        headers = probe["headers"]
        if not headers.children and _is_plain_http(url):
            return ImportedProbe("http", url)
        self._warn(probe, "it runs curl, because `http` takes no name, https or header")
        words = ["curl", "-fsS", "-o", "/dev/null"]
        for name, value in compose_text.read_at_launch(headers).items():
            words += ["-H", f"{name}: {value}"]
        return ImportedProbe("command", late_values.command([*words, url]))


def _delay_s(probe: Setting) -> int:
    return probe.integer("initial_delay_seconds") or 0


def _is_plain_http(url: str) -> bool:
    try:
        addresses.http_target(url, None)
    except ValueError:
        return False
    return True
