"""A schedule's cron expression and time zone."""

from datetime import UTC, datetime

from cotal.text import quoted


def check_expression(expression: str) -> str:
    from cronsim import CronSim, CronSimError  # Only a spec with a schedule pays for the import.

    try:
        CronSim(expression, datetime.now(UTC))
    except CronSimError as error:
        raise ValueError(f"{quoted(expression)} is not a cron expression: {error}") from None
    return expression


def check_time_zone(name: str) -> str:
    from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"{quoted(name)} is not a time zone, such as Europe/Paris") from None
    return name
