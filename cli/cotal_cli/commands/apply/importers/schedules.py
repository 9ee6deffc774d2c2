"""Other tools' cron expressions and intervals, as a `schedule` and its `timeZone`."""

import os
import re
from collections.abc import Mapping

from cotal.schedule import check_expression, check_time_zone

_NICKNAMES = {
    **dict.fromkeys(("@yearly", "@annually"), "0 0 1 1 *"),
    **dict.fromkeys(("@daily", "@midnight"), "0 0 * * *"),
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@hourly": "0 * * * *",
}
_INTERVAL = re.compile(r"(?:([0-9]{1,6})h)?(?:([0-9]{1,6})m)?(?:([0-9]{1,6})s)?")
_STEPS = ((1, 60, "*/{} * * * * *"), (60, 60, "*/{} * * * *"), (3600, 24, "0 */{} * * *"))


def of_cron(typed: str) -> str | None:
    """Return the expression as a fleet file takes it, or None if it takes no such thing."""
    expression = " ".join(typed.replace("?", "*").split())
    try:
        return check_expression(_NICKNAMES.get(expression.lower(), expression))
    except ValueError:
        return None


def of_interval(typed: str) -> str | None:
    """Return an expression whose ticks are this far apart, such as `1h30m`, if there is one."""
    parts = _INTERVAL.fullmatch(typed.strip())
    if parts is None:
        return None
    hours, minutes, seconds = (int(part or 0) for part in parts.groups())
    total_s = hours * 3600 + minutes * 60 + seconds
    if total_s == 24 * 3600:
        return _NICKNAMES["@daily"]
    for unit_s, units_in_cycle, expression in _STEPS:
        step, rest = divmod(total_s, unit_s)
        if not rest and 0 < step < units_in_cycle and units_in_cycle % step == 0:
            return expression.format(step)
    return None


def local_time_zone(environ: Mapping[str, str]) -> tuple[str, str]:
    """Return this machine's time zone, and the warning that goes with using it."""
    setting = environ.get("TZ", "").removeprefix(":") or "/etc/localtime"
    name = os.path.realpath(setting) if setting.startswith("/") else setting
    try:
        zone = check_time_zone(name.rpartition("zoneinfo/")[2])
    except ValueError:
        return "UTC", "it ran by local time, whose zone is not known here; correct `timeZone`"
    return zone, f"it ran by local time, so `timeZone` is this machine's, {zone}"
