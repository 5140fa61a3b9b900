"""SQL between instants and a zone's wall clock, both as microseconds.

A wall clock skips some times and shows others twice. A window's bounds enclose every instant at which
it shows a time of that window.
"""

import duckdb

from headrace import sql
from headrace.sql.expressions import InvalidSqlError

HOUR = 3_600_000_000
_DAY = 24 * HOUR
# Any fixed day would do: 2026-01-01.
_REFERENCE = 1_767_225_600_000_000


def wall(moment: str, zone: str) -> str:
    return f"epoch_us(timezone({sql.literal(zone)}, make_timestamptz({moment})))"


def first_instant(shown: str, zone: str) -> str:
    """At which the clock reaches that time."""
    return _instant(shown, zone, -_DAY)


def last_instant(shown: str, zone: str) -> str:
    """At which the clock reaches that time, and does not go back behind it."""
    return _instant(shown, zone, _DAY)


def _instant(shown: str, zone: str, side: int) -> str:
    """By the offset of a day before or after, unless the clock does not pass that time then."""
    wanted, other = (f"(2 * {shown} + {step} - {wall(f'{shown} + {step}', zone)})" for step in (side, -side))
    passes = f"{wall(wanted, zone)} >= {shown} AND {wall(f'{wanted} - 1', zone)} < {shown}"
    return f"CASE WHEN {wanted} = {other} OR ({passes}) THEN {wanted} ELSE {other} END"


def usual_offset(zone: str) -> int:
    try:
        with sql.parser() as connection:
            ((shown,),) = connection.execute(f"SELECT {wall(str(_REFERENCE), zone)}").fetchall()
    except duckdb.Error:
        raise InvalidSqlError(f"there is no time zone '{zone}'; give a name such as Europe/Berlin") from None
    return int(shown) - _REFERENCE
