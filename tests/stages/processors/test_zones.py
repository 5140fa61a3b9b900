"""Python's own zoneinfo is the oracle for where local windows begin and end."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest

from tests.stages.processors.harness import SCRIPTS, STOP, Trial, sql
from tests.stages.processors.queries import errors_of

STEP = timedelta(minutes=15)
# The clock is set forward and back at night, at midnight, back across midnight, and by half an hour.
CHANGES = [
    ("Europe/Berlin", "2026-03-29"),
    ("Europe/Berlin", "2026-10-25"),
    ("America/Havana", "2025-03-09"),
    ("America/Havana", "2025-11-02"),
    ("America/Santiago", "2026-04-05"),
    ("Australia/Lord_Howe", "2026-10-04"),
]
COUNT = [{"name": "c", "expr": "count(*)"}]


def around(day, days=2):
    start = datetime.fromisoformat(day).replace(tzinfo=UTC) - timedelta(days=days)
    return [start + STEP * n for n in range(2 * days * 96)]


def script(times):
    """An engine stops twice, with windows open."""
    tables = [pa.table({"t": times[start : start + 48]}) for start in range(0, len(times), 48)]
    return [*tables[:3], STOP, *tables[3:5], STOP, *tables[5:]]


def run(folder, stage, times):
    trial = Trial(folder, stage, {"a": script(times)}, origin={"eventTime": {"field": "t"}}).run()
    assert trial.errors() == []
    return trial


def window(fields=COUNT, **options):
    return {"type": "aggregate", "config": {"window": options, "fields": fields}}


def local_windows(day, zone, size, slide):
    """Each window's bounds, and how many of the records it has."""
    records, members = set(around(day)), {}
    for time in around(day, days=5):
        shown = time.astimezone(ZoneInfo(zone)).replace(tzinfo=UTC).timestamp() / 3600
        for start in range(int(shown // slide * slide), int(shown // 1 - size), -slide):
            members.setdefault(start, []).append(time)
    found = ((each[0], each[-1] + STEP, len(records.intersection(each))) for each in members.values())
    return sorted(each for each in found if each[2])


@pytest.mark.parametrize(("zone", "day"), CHANGES)
def test_a_local_day_has_the_hours_that_its_clock_gives_it(tmp_path, zone, day):
    trial = run(tmp_path, window(type="Tumbling", size="1d", timeZone=zone), around(day))
    rows = trial.values("window_start", "window_end", "c")
    assert rows == local_windows(day, zone, 24, 24)
    assert any(end - start != timedelta(days=1) for start, end, _ in rows)


@pytest.mark.parametrize(("zone", "day"), CHANGES[:2])
@pytest.mark.parametrize("expr", ["count(*)", "count(DISTINCT t)"])
def test_hopping_windows_go_by_the_local_clock(tmp_path, zone, day, expr):
    stage = window([{"name": "c", "expr": expr}], type="Hopping", size="6h", slide="2h", timeZone=zone)
    rows = run(tmp_path, stage, around(day)).values("window_start", "window_end", "c")
    assert rows == local_windows(day, zone, 6, 2)


@pytest.mark.parametrize(("zone", "minute"), [("Europe/Berlin", 0), ("Asia/Kolkata", 30)])
def test_an_hour_that_is_repeated_is_two_windows(tmp_path, zone, minute):
    query = f"SELECT window_start, count(*) c FROM tumble(a, INTERVAL 1 HOUR, '{zone}') GROUP BY ALL"
    rows = run(tmp_path, sql(query), around("2026-10-25")).values("window_start", "c")
    assert {(start.minute, count) for start, count in rows[1:-1]} == {(minute, 4)}


@pytest.mark.parametrize(
    ("bucket", "of"),
    [
        ("date_trunc('day', {})", lambda time: time.replace(hour=0, minute=0)),
        ("CAST({} AS DATE)", datetime.date),
        ("time_bucket(INTERVAL 30 MINUTE, {})", lambda time: time.replace(minute=time.minute // 30 * 30)),
    ],
    ids=["date_trunc", "date", "time_bucket"],
)
def test_a_stream_groups_by_local_time_as_one_query_does(tmp_path, bucket, of):
    local = bucket.format("_hr_time AT TIME ZONE 'Europe/Berlin'")
    query, times = f"SELECT {local} AS b, count(*) c FROM a GROUP BY ALL", around("2026-10-25")
    assert errors_of(query, follow=True) == []
    counts = Counter(of(each.astimezone(ZoneInfo("Europe/Berlin")).replace(tzinfo=None)) for each in times)
    assert sorted(run(tmp_path, sql(query), times).values("b", "c")) == sorted(counts.items())


@pytest.mark.parametrize("event_time", [{"field": "t"}, {"expr": "t"}])
@pytest.mark.parametrize("t", ["2026-03-29T21:30:00Z", "2026-03-29T23:30:00+02:00", "2026-03-29 21:30:00"])
def test_the_event_time_is_an_instant(tmp_path, event_time, t):
    stage = sql("SELECT strftime(_hr_time AT TIME ZONE 'Europe/Berlin', '%H:%M') AS shown FROM a")
    trial = Trial(tmp_path, stage, {"a": [pa.table({"t": [t]})]}, origin={"eventTime": event_time}).run()
    assert trial.values("shown") == [("23:30",)]


def test_a_later_run_cannot_add_to_a_long_day_that_was_emitted(tmp_path):
    noon, last, following = (f"2026-10-25T{each}:00Z" for each in ("11:00", "22:59", "23:00"))
    stage = window(type="Tumbling", size="1d", timeZone="Europe/Berlin")
    trial = Trial(tmp_path, stage, {"a": [pa.table({"t": [noon]})]}).run()
    SCRIPTS["a"].append(pa.table({"t": [last, following]}))
    trial.rig.run()
    assert [(start.day, start.hour) for (start,) in trial.values("window_start")] == [(24, 22), (25, 23)]
    assert [each["code"] for each in trial.errors()] == ["Late"]


def test_an_unknown_zone_is_refused():
    (message,) = errors_of(
        "SELECT window_end, count(*) FROM tumble(a, INTERVAL 1 DAY, 'Berlin') GROUP BY ALL"
    )
    assert "no time zone 'Berlin'" in message


@pytest.mark.parametrize(
    ("size", "day", "hours"),
    [("1h", "2025-03-09", [1] * 6), ("1h", "2025-11-02", [1] * 6), ("2h", "2025-03-09", [2, 1, 2, 2])],
)
def test_windows_around_a_change_of_the_clock_leave_no_gap_and_none_is_empty(tmp_path, size, day, hours):
    midnight = datetime.fromisoformat(day).replace(tzinfo=ZoneInfo("America/New_York")).astimezone(UTC)
    times = [midnight + STEP * n for n in range(4 * sum(hours))]
    stage = window(type="Tumbling", size=size, timeZone="America/New_York")
    edges = [midnight + timedelta(hours=sum(hours[:n])) for n in range(len(hours) + 1)]
    expected = [(*bounds, 4 * length) for bounds, length in zip(pairwise(edges), hours, strict=True)]
    assert run(tmp_path, stage, times).values("window_start", "window_end", "c") == expected
