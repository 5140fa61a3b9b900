"""Windows of event time, and the SQL that puts records into them.

A length is the SQL of an interval, since a parameter in it has a value only in an engine. Instants and times
of a wall clock are both microseconds. A zone's wall clock skips some times and shows others twice, so a
window's bounds enclose every instant at which it shows a time of that window.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import duckdb

from headrace import sql
from headrace.sql.expressions import InvalidSqlError, Node, walk
from headrace.sql.queries.syntax import arguments, column_name, text_of
from headrace.sql.steps import as_written
from headrace.sql.times import TIME, WINDOW_END, WINDOW_START

START, END = WINDOW_START, WINDOW_END
# A record's time, and the bounds of its window, as microseconds.
MOMENT = f"epoch_us({TIME})"
BEGINS, ENDS = "_hr_begins", "_hr_ends"
# A record's place among those of its input.
PLACE = "_hr_place"
Measure = Callable[[str], int]
Kind = Literal["tumble", "hop", "session"]
USAGE = {
    "tumble": "tumble(input, size)",
    "hop": "hop(input, size, slide)",
    "session": "session(input, gap, key...)",
}
# time_bucket counts from this Monday, 2000-01-03.
_BUCKET_ORIGIN = 946_857_600_000_000
_FIXED_UNITS = ("millisecond", "second", "minute", "hour", "day", "week")
_MOST_OVERLAP = 10_000
HOUR = 3_600_000_000
_DAY = 24 * HOUR
# Any fixed day would do: 2026-01-01.
_REFERENCE = 1_767_225_600_000_000


@dataclass(frozen=True)
class Window:
    kind: Kind
    # For a session, the gap.
    size: str
    slide: str
    keys: tuple[str, ...] = ()
    origin: int = 0
    # The windows go by this zone's wall clock, on which a day can have 23 or 25 hours.
    zone: str | None = None
    # Set if short windows are to keep their length when that clock is set back: its usual offset.
    offset: int | None = None

    def __str__(self) -> str:
        parts = [self.size, *([self.slide] if self.kind == "hop" else []), *self.keys]
        parts += [sql.literal(self.zone)] if self.zone else []
        return as_written(f"{self.kind}({', '.join(parts)})")

    def lengths(self, measure: Measure) -> tuple[int, int]:
        size, slide = measure(self.size), measure(self.slide)
        if min(size, slide) <= 0:
            raise InvalidSqlError("a window's length must be more than zero")
        if slide > size:
            raise InvalidSqlError("a slide longer than the size would leave records in no window")
        if size > slide * _MOST_OVERLAP:
            raise InvalidSqlError(f"each record would be in more than {_MOST_OVERLAP:,} windows")
        return size, slide

    def simplified(self, slide: int) -> "Window":
        """Without its zone, if setting the clock by an hour moves no window's edge."""
        if self.offset is None or HOUR % slide:
            return self
        return replace(self, origin=self.origin - self.offset, zone=None, offset=None)

    @property
    def moment(self) -> str:
        """A record's time on the clock that the windows go by."""
        return wall(MOMENT, self.zone) if self.zone else MOMENT

    def rounded(self, moment: str, step: int) -> str:
        """The last multiple of a step, from the origin, that is not after a time."""
        return f"({moment} - (({moment} - ({self.origin})) % {step} + {step}) % {step})"

    def assignment(self, source: str, measure: Measure) -> str:
        """Each record of the source once for each of its windows, with BEGINS and ENDS."""
        size, slide = self.lengths(measure)
        if self.kind == "session":
            return self._sessions(source, size)
        window = self.simplified(slide)
        start = window.rounded(window.moment, slide)
        starts = start if size == slide else f"unnest(range({start}, {window.moment} - {size}, -{slide}))"
        return window.bounded(source, starts, size)

    def bounded(self, source: str, start: str, size: int) -> str:
        """The source with the BEGINS and ENDS of a window that starts at that time of its clock."""
        begins, ends = "_hr_start", f"(_hr_start + {size})"
        if self.zone:
            begins, ends = _first_instant(begins, self.zone), _last_instant(ends, self.zone)
        started = f"SELECT *, {start} AS _hr_start FROM {source}"
        return f"SELECT * EXCLUDE (_hr_start), {begins} AS {BEGINS}, {ends} AS {ENDS} FROM ({started})"

    def _sessions(self, source: str, gap: int) -> str:
        keys = list(map(sql.identifier, self.keys))
        in_order = f"({'PARTITION BY ' + ', '.join(keys) if keys else ''} ORDER BY {TIME})"
        opening = f"CASE WHEN {MOMENT} - lag({MOMENT}) OVER {in_order} < {gap} THEN NULL ELSE {MOMENT} END"
        opened = f"SELECT *, {opening} AS _hr_opens FROM {source}"
        begun = f"SELECT * EXCLUDE (_hr_opens), max(_hr_opens) OVER {in_order} AS {BEGINS} FROM ({opened})"
        session = f"(PARTITION BY {', '.join([*keys, BEGINS])})"
        return f"SELECT *, max({MOMENT}) OVER {session} + {gap} AS {ENDS} FROM ({begun})"


def with_bounds(window: Window, assignment: str, *kept: str) -> str:
    """Names the bounds for a user. They take the place of any from an earlier window."""
    hidden = ", ".join(sql.literal(name) for name in (START, END, BEGINS, ENDS) if name not in kept)
    make = "make_timestamptz" if window.zone else "make_timestamp"
    bounds = f"{make}({BEGINS}) AS {START}, {make}({ENDS}) AS {END}"
    return f"SELECT COLUMNS(lambda name: lower(name) NOT IN ({hidden})), {bounds} FROM ({assignment})"


def window_of_call(kind: Kind, given: list[Node]) -> Window:
    """From what follows the input in a call such as `hop(input, size, slide)`."""
    count = 2 if kind == "hop" else 1
    zone = _text(given[-1]) if kind != "session" and len(given) == count + 1 else None
    lengths, keys = given[:count], [column_name(each) for each in given[count:] if zone is None]
    if (
        len(lengths) < count
        or not all(map(is_length, lengths))
        or (keys and (kind != "session" or not all(keys)))
    ):
        also = "" if kind == "session" else ", and then any time zone like 'Europe/Berlin'"
        raise InvalidSqlError(f"write {USAGE[kind]}, with each length like INTERVAL 5 MINUTE{also}")
    window = Window(kind, text_of(lengths[0]), text_of(lengths[-1]), tuple(filter(None, keys)))
    if zone is not None:
        window = replace(window, zone=zone, offset=_usual_offset(zone))
    if "getvariable" not in window.size + window.slide:
        window.lengths(measured)
    return window


def window_of_bucket(node: Node) -> Window | None:
    """The windows of `date_trunc` or `time_bucket` of the event time, or of its local date."""
    if node["class"] == "CAST" and (zone := _zone_of(node["child"])) and text_of(node).endswith(" AS DATE)"):
        return Window("tumble", "INTERVAL 1 day", "INTERVAL 1 day", origin=_BUCKET_ORIGIN, zone=zone)
    if node["class"] != "FUNCTION" or len(given := arguments(node)) != 2:
        return None
    if not (zone := _zone_of(given[1])) and column_name(given[1]) != TIME:
        return None
    name, width = node["function_name"].lower(), text_of(given[0])
    if name == "date_trunc" and (unit := width.strip("'").lower().removesuffix("s")) in _FIXED_UNITS:
        width = f"INTERVAL 1 {unit}"
    elif name != "time_bucket" or not is_fixed_length(given[0]):
        return None
    return Window("tumble", width, width, origin=_BUCKET_ORIGIN, zone=zone)


def _zone_of(node: Node) -> str | None:
    """If it is `_hr_time AT TIME ZONE` of a constant."""
    if node.get("function_name", "").lower() != "timezone" or len(given := arguments(node)) != 2:
        return None
    if column_name(given[1]) != TIME or (zone := _text(given[0])) is None:
        return None
    _usual_offset(zone)
    return zone


def _text(node: Node) -> str | None:
    is_text = node["class"] == "CONSTANT" and node["literal"]["kind"] == "STRING"
    return str(node["literal"]["text"]) if is_text else None


def is_length(node: Node) -> bool:
    """Whether it is made of nothing but constants, parameters and what INTERVAL is parsed to."""
    return all(
        each["class"] in ("CONSTANT", "CAST", "TYPE")
        or each.get("function_name", "").startswith("to_")
        or each.get("function_name") in ("trunc", "getvariable", "+", "-", "*")
        for each in walk(node)
    )


def is_fixed_length(node: Node) -> bool:
    if not is_length(node):
        return False
    try:
        return "getvariable" in (text := text_of(node)) or measured(text) is not None
    except InvalidSqlError:
        return False


def measured(length: str, connection: duckdb.DuckDBPyConnection | None = None) -> int:
    """In microseconds."""
    if connection is None:
        with sql.parser() as parser:
            return measured(length, parser)
    query = f"SELECT year(it) * 12 + month(it), epoch_us(it) FROM (SELECT CAST({length} AS INTERVAL) AS it)"
    try:
        ((months, microseconds),) = connection.execute(query).fetchall()
    except duckdb.Error:
        microseconds = None
    if microseconds is None:
        raise InvalidSqlError(f"{as_written(length)} is not an interval, such as INTERVAL 5 MINUTE")
    if months:
        raise InvalidSqlError("months and years have no fixed length; give days")
    return int(microseconds)


def wall(moment: str, zone: str) -> str:
    return f"epoch_us(timezone({sql.literal(zone)}, make_timestamptz({moment})))"


def _first_instant(shown: str, zone: str) -> str:
    """At which the clock reaches that time."""
    return _instant(shown, zone, -_DAY)


def _last_instant(shown: str, zone: str) -> str:
    """At which the clock reaches that time, and does not go back behind it."""
    return _instant(shown, zone, _DAY)


def _instant(shown: str, zone: str, side: int) -> str:
    """By the offset of a day before or after, unless the clock does not pass that time then."""
    wanted, other = (f"(2 * {shown} + {step} - {wall(f'{shown} + {step}', zone)})" for step in (side, -side))
    passes = f"{wall(wanted, zone)} >= {shown} AND {wall(f'{wanted} - 1', zone)} < {shown}"
    return f"CASE WHEN {wanted} = {other} OR ({passes}) THEN {wanted} ELSE {other} END"


def _usual_offset(zone: str) -> int:
    try:
        with sql.parser() as connection:
            ((shown,),) = connection.execute(f"SELECT {wall(str(_REFERENCE), zone)}").fetchall()
    except duckdb.Error:
        raise InvalidSqlError(f"there is no time zone '{zone}'; give a name such as Europe/Berlin") from None
    return int(shown) - _REFERENCE
