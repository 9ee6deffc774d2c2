"""A schedule's cron expression and time zone, and the ticks that they stand for."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache

from cotal.text import quoted

DEFAULT_ZONE = "UTC"

_SHORT_FORMS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_CHECKED_FROM = datetime(2001, 1, 1, tzinfo=UTC)
"""A stored expression must stay valid, so its check does not read the clock."""


@lru_cache(maxsize=1024)
def check_expression(expression: str) -> str:
    from cronsim import CronSimError  # Only a spec with a schedule pays for the import.

    problem = f"{quoted(expression)} is not a cron expression"
    if _fields(expression)[:1] == ["@reboot"]:
        raise ValueError(f"{problem}: to run something once, use `oneShot`")
    if len(_fields(expression)) not in (5, 6):
        forms = "minute, hour, day, month and weekday, as in '30 3 * * *', or a word such as @daily"
        raise ValueError(f"{problem}: give {forms}")
    try:
        first = next_tick(expression, None, _CHECKED_FROM)
    except (CronSimError, AssertionError, ValueError) as error:  # cronsim asserts on `5L/2`.
        why = str(error) if isinstance(error, CronSimError) else "bad day-of-week"
        raise ValueError(f"{problem}: {why.lower()}") from None
    if first is None:
        raise ValueError(f"the schedule {quoted(expression)} would never run")
    return expression


def check_time_zone(name: str) -> str:
    problem = ValueError(f"{quoted(name)} is not a time zone, such as Europe/Paris")
    if name == "localtime":  # Hosts would disagree on it.
        raise problem
    try:
        _zone(name)
    except (KeyError, ValueError, OSError):
        raise problem from None
    return name


@lru_cache(maxsize=8192)
def next_tick(expression: str, time_zone: str | None, after: datetime) -> datetime | None:
    """Return the first tick that is later than `after`, in UTC. None means that there is none."""
    zone = _zone(time_zone or DEFAULT_ZONE)
    ticks = (tick.astimezone(UTC) for tick in _ticks(_fields(expression), zone, after))
    # In an hour that occurs twice, the next time of day can be one that has passed already.
    return next((tick for tick in ticks if tick > after), None)


def _ticks(fields: list[str], zone: tzinfo, after: datetime) -> Iterator[datetime]:
    """Yield the ticks from `after` on, by the rules of Debian's cron for daylight saving time.

    cronsim has those rules only for five fields. With seconds, it would run a daily job twice on
    one night of the year and not at all on another. So it is given local times without a zone.
    """
    from cronsim import CronSim

    local = after.astimezone(zone)
    minute, hour = fields[-5:-3]
    if minute.startswith("*") or hour.startswith("*"):
        yield from CronSim(" ".join(fields), local)
        return
    for time_of_day in CronSim(" ".join(fields), local.replace(tzinfo=None)):
        tick = time_of_day.replace(tzinfo=zone, fold=0)
        while tick.astimezone(UTC).astimezone(zone) != tick:  # The clocks have jumped over it.
            tick = tick.replace(second=0) + timedelta(minutes=1)
        yield tick


def _fields(expression: str) -> list[str]:
    return _SHORT_FORMS.get(expression.strip().lower(), expression).split()


def _zone(name: str) -> tzinfo:
    from zoneinfo import ZoneInfo

    return UTC if name == DEFAULT_ZONE else ZoneInfo(name)
