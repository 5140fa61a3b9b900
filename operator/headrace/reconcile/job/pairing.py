"""Which ticks of two schedules belong together.

Two ticks are a pair if each is the nearest of its schedule to the other. That depends on the schedules
alone, and not on which runs succeeded, so a missed night shifts nothing. Beside a daily schedule, one tick a
day of an hourly one has a partner, and the others have none.
"""

from datetime import UTC, datetime, timedelta
from functools import lru_cache

from headrace.api.cron import latest_tick, local_date, next_tick
from headrace.api.job import Schedule

# The 29th of February can be eight years away.
_LONGEST_GAP = timedelta(days=9 * 366)
_SOME_YEAR = datetime(2001, 1, 1, tzinfo=UTC)
_TICKS_MEASURED = 60


@lru_cache(maxsize=4096)
def partner(tick: datetime, own: Schedule, other: Schedule) -> datetime | None:
    found = nearest_tick(tick, own, other)
    return found if found and nearest_tick(found, other, own) == tick else None


@lru_cache(maxsize=4096)
def needed_tick(tick: datetime, own: Schedule, other: Schedule) -> datetime | None:
    """The tick that `other` must have reached to be as fresh: the partner, or else its last until then."""
    return partner(tick, own, other) or latest_tick(other, tick - _LONGEST_GAP, tick)


@lru_cache(maxsize=4096)
def nearest_tick(moment: datetime, own: Schedule | None, other: Schedule) -> datetime | None:
    def distance(tick: datetime) -> tuple[object, ...]:
        # A tie is broken in the same way from both sides, or ticks 12 hours apart would never pair.
        first = min(tick, moment)
        is_another_date = local_date(own, moment) != local_date(other, tick)
        return abs(tick - moment), is_another_date, first.minute, first.hour, first

    around = (latest_tick(other, moment - _LONGEST_GAP, moment), next_tick(other, moment))
    return min(filter(None, around), key=distance, default=None)


@lru_cache(maxsize=1024)
def usual_gap(schedule: Schedule) -> timedelta:
    """The mean time between ticks. It is measured in UTC, so that equally frequent schedules are equal."""
    in_utc = schedule.but(time_zone="UTC")
    first = last = next_tick(in_utc, _SOME_YEAR) or _SOME_YEAR
    for _ in range(_TICKS_MEASURED):
        last = next_tick(in_utc, last) or last
    return (last - first) / _TICKS_MEASURED
