"""When a cron expression next falls due."""

from datetime import datetime, tzinfo

from cronsim import CronSim, CronSimError

from greenroom.runtime.errors import invalid

_A_MOMENT_MS = 1_800_000_000_000  # Any will do: an expression that ticks at all does so for ever.


def check_cron(expression: str, zone: tzinfo) -> None:
    if len(expression.split()) != 5:
        fields = "minute, hour, day of the month, month and day of the week"
        raise invalid("cron", f'cron takes five fields, as in "0 3 * * *": {fields}.')
    try:
        tick = next_tick(expression, zone, _A_MOMENT_MS)
    except CronSimError as error:
        raise invalid("cron", f"cron is not usable: {str(error).lower()}.") from None
    if tick is None:
        raise invalid("cron", "cron names a day that never comes.")


def next_tick(expression: str, zone: tzinfo, after_ms: int) -> int | None:
    minute, hour, *days = expression.split()
    # The library follows the wall clock, as a fixed hour must, only if no `*` begins the minute.
    if not hour.startswith("*"):
        minute = minute.replace("*", "0-59")
    start = datetime.fromtimestamp(after_ms // 1000, zone)
    ticks = (
        int(tick.timestamp()) * 1000 for tick in CronSim(" ".join([minute, hour, *days]), start)
    )
    # In an hour's second passing it begins with ticks of the first.
    return next((tick for tick in ticks if tick > after_ms), None)
