"""The highest cursor value so far, and the records that the service will send again when it is asked for it.

A service that answers `since` inclusively sends those at that value with every poll. Leaving them all out
would lose one that came later with the same value, so they are known by their content.
"""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from email.utils import parsedate_to_datetime
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from headrace.api.model import Json, seconds
from headrace.stages.connectors.http.documents import find_or_none
from headrace.stages.connectors.http.pages.config import Cursor
from headrace.stages.connectors.http.pages.lookback import Lookback
from headrace.stages.connectors.http.pages.marks import mark_of, steady_mark
from headrace.stages.formats.kinds import Number

_MOST_REMEMBERED = 2000
_MOST_KEPT_BYTES = 8 << 20
# No service cuts its answers off at fewer records.
_SMALLEST_CAP = 3
# More than a wrong time zone, or a cursor that a service rounds to its day, can account for.
_SLACK = timedelta(days=2)
_EPOCH_UNITS = {10: 1, 13: 1000, 16: 1000_000}
_TIME_FORMATS = ("%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M:%S", "%Y-%m-%d", "%a, %d %b %Y %H:%M:%S")
# Whether a number is a Unix time or a counter shows best in its field's name.
_NAME_OF_TIME = re.compile(r"(?i:time|stamp|date|modified|created|changed|epoch|(\b|_)(at|ts)$)|[a-z]At$")
_NAME_OF_COUNTER = re.compile(r"(?i:(\b|_)(id|seq|sequence|number|offset|version)$)|[a-z]I[dD]$")
_DAY_AND_HOUR = re.compile(r"20\d\d(0[1-9]|1[0-2])[0-3]\d[0-2]\d")
_DECIMAL = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_COUNTER = re.compile(r"([^0-9]*)([0-9]{1,99}(?:[-._][0-9]{1,99})*)")


class PollError(Exception):
    """Going on would lose or repeat records. The message quotes no value."""


class Record(NamedTuple):
    body: bytes
    value: str | None
    mark: str
    # Of its id and cursor value, which stay as they are when only a signed link in it changes.
    version: str | None


class Bookmark:
    def __init__(self, stored: Json, cursor: Cursor, now: datetime, id_path: str = "id") -> None:
        self._cursor = cursor
        self._horizon = now + _SLACK
        self._is_from_record = bool(stored and stored.get("seen"))
        start = None if cursor.start is None else str(cursor.start)
        # Where the first poll began. Until a record has come, that may move back.
        self._start: str | None = stored.get("start", start) if stored else start
        self.starts_earlier = self._start is not None and (start is None or self.precedes(start, self._start))
        if not stored or (self.starts_earlier and not self._is_from_record):
            stored = {"value": start, "isNumber": type(cursor.start) is int}
            self._start, self.starts_earlier = start, False
        self.since: str | None = Number(stored["value"]) if stored["isNumber"] else stored["value"]
        # The highest value met, and whether the records have come in rising order.
        self.highest, self.is_rising = self.since, True
        # How far the cursor may move, once pages are read again. Later changes may have been passed over.
        self.bound: str | None = None
        self._repeats = set(stored.get("seen", ()))
        # The value of each record that may come again, by its mark.
        self._recent: dict[str, str | None] = {}
        self._room = 2 * _MOST_REMEMBERED
        # The mark of a record far behind the cursor, which only a service that ignores it sends again.
        self._witness: str | None = stored.get("oldest")
        self._oldest: tuple[str, str] | None = None
        # How many of the cursor's numbers make a second, once one has been a Unix time that is past.
        self._unit = self._unit_of(self.since)
        # What brings the records at the cursor from a service that answers `since` exclusively: the value
        # before it. With it, the size of the answer that they ended, which may have been cut off.
        self.behind: tuple[str | None, int] | None = None
        if behind := stored.get("behind"):
            self.behind = (Number(behind[0]) if behind[0] and stored["isNumber"] else behind[0]), behind[1]
        self._runner_up, self._size = self.since, 0
        # The places in a record that differ from answer to answer. None until that has been looked into.
        self.varying: list[str] | None = stored.get("varying")
        # The latest records that may come again, by their marks, to compare them with another answer.
        self._kept: dict[str, Record] = {}
        self._kept_bytes = 0
        self._may_have_repeated = False
        length = seconds(cursor.lookback)
        self._lookback = Lookback(
            stored.get("lookback"), length, self._moment(self.since), now.timestamp(), id_path
        )

    def admit(self, record: Record) -> bool:
        """Whether the record is not one that the last poll has delivered."""
        value, mark, is_new = record.value, record.mark, not self._is_repeat(record)
        if value is not None:
            if not self._cursor.fits_template(value):
                raise PollError(
                    f"a value at '{self._cursor.path}' could change the meaning of cursor.template, "
                    "which takes only numbers, times and plain ids"
                )
            if self._cursor.format and not isinstance(_comparable(value, self._cursor.format), datetime):
                raise PollError(f"a value at '{self._cursor.path}' does not have the cursor.format")
            if is_new and self._is_out_of_order(value):
                raise PollError(
                    f"it sent a record whose '{self._cursor.path}' sorts before the cursor; if the values "
                    "are times, give cursor.format, and if the last record is the newest, set cursor.ordered"
                )
            if is_new and mark == self._witness:
                raise PollError(
                    "it sent an old record again, so it seems to ignore cursor.parameter "
                    f"'{self._cursor.parameter}'; correct that, or if it has no such filter, remove cursor"
                )
            if self._oldest is None or self.precedes(value, self._oldest[0]):
                self._oldest = value, mark
            self._advance(value)
            self._remember(record, value)
            if is_new and self.since is not None and not self.precedes(self.since, value):
                self._may_have_repeated = True
        self._recent[mark] = value
        if len(self._recent) > self._room:
            self._recent = dict(islice(self._expected_again().items(), _MOST_REMEMBERED))
            self._room = len(self._recent) + 2 * _MOST_REMEMBERED
        return is_new

    def _is_repeat(self, record: Record) -> bool:
        """Release 0.1.0 stored marks of the whole content."""
        return bool(self._repeats) and not self._repeats.isdisjoint((record.mark, mark_of(record.body)))

    def _remember(self, record: Record, value: str) -> None:
        if record.version is None:
            return
        if (moment := self._moment(value)) is not None:
            self._lookback.note(record.version, moment)
        if record.mark not in self._kept and not self.precedes(value, self.bound or self.highest or value):
            self._kept[record.mark] = record
            self._kept_bytes += len(record.body)
            while len(self._kept) > _MOST_REMEMBERED or self._kept_bytes > _MOST_KEPT_BYTES:
                self._kept_bytes -= len(self._kept.pop(next(iter(self._kept))).body)

    def to_compare(self) -> list[Record]:
        """The records that will come again, if it is worth finding out what varies in them."""
        if self.varying is not None and not self._may_have_repeated:
            return []
        expected = self._expected_again()
        return [each for mark, each in self._kept.items() if mark in expected]

    def learn(self, varying: set[str]) -> None:
        self.varying = sorted(varying.union(self.varying or ()))
        for mark, record in self._kept.items() if varying else ():
            if mark in self._recent:
                self._recent[steady_mark(record.body, self.varying)] = self._recent.pop(mark)

    def value_to_look_from(self) -> str | None:
        """A value behind the cursor, while records may yet show up there."""
        since, length = self.since, math.ceil(self._lookback.seconds_to_look())
        if since is None or not length:
            return None
        if isinstance(number := _comparable(since, self._cursor.format), Decimal):
            return type(since)(number - length * (self._unit or 1))
        return _shifted(since, self._cursor.format, [-length, -length - 86400])

    def admit_late(self, record: Record) -> bool:
        """As `admit`, for a record that was asked for from `value_to_look_from`."""
        moment = self._moment(record.value)
        if record.version is None or moment is None or not self._lookback.is_late(record.version, moment):
            return False
        return self.admit_skipped(record)

    def _moment(self, value: str | None) -> float | None:
        """As a Unix time, if it is a time."""
        comparable = value and _comparable(value, self._cursor.format)
        if isinstance(comparable, datetime):
            return comparable.timestamp()
        is_time = isinstance(comparable, Decimal) and _NAME_OF_TIME.search(self._cursor.path)
        unit = self._unit_of(value) if is_time and not _DAY_AND_HOUR.fullmatch(value or "") else None
        return float(value or 0) / unit if unit else None

    def _advance(self, value: str) -> None:
        if self._unit is None and (unit := self._unit_of(value)):
            self._unit = unit
            if self.highest is not None and self._is_misdated(self.highest, after=value):
                self.highest = self._runner_up = self.since
        if self.highest is not None and self.precedes(value, self.highest):
            if self._runner_up is None or self.precedes(self._runner_up, value):
                self._runner_up = value
            self.highest = value if self._follows_service(value) else self.highest
            self.is_rising &= self._follows_service(value)
        elif not self._is_misdated(value, after=self.highest):
            if self.highest is not None and self.precedes(self.highest, value):
                self._runner_up = self.highest
            self.highest = value

    def note_answer(self, size: int) -> None:
        """How many records the poll has brought so far."""
        self._size = max(self._size, size)

    def is_at_cursor(self, record: Any) -> bool:
        value, since = find_or_none(record, self._cursor.path), self.since
        if since is None or not isinstance(value, str):
            return False
        return not (self.precedes(value, since) or self.precedes(since, value))

    def admit_skipped(self, record: Record) -> bool:
        """As `admit`, for a record at the cursor that was asked for from `behind`."""
        is_new = not self._is_repeat(record)
        self._repeats.add(record.mark)
        if record.version and (moment := self._moment(record.value)) is not None:
            self._lookback.note(record.version, moment)
        return is_new

    def value_past_tie(self) -> str | None:
        """A value just after the cursor, if the poll has brought only records that are at it."""
        since, values = self.since, self._recent.values()
        if since is None or len(values) < _SMALLEST_CAP:
            return None
        if any(each is None or self.precedes(each, since) or self.precedes(since, each) for each in values):
            return None
        return _just_after(since, self._cursor.format)

    def has_newer(self, records: list[Any]) -> bool:
        values = (find_or_none(each, self._cursor.path) for each in records)
        return any(isinstance(each, str) and self.precedes(self.since or "", each) for each in values)

    def precedes(self, value: str, other: str) -> bool:
        first, second = _comparable(value, self._cursor.format), _comparable(other, self._cursor.format)
        if type(first) is not type(second) or (type(first) is tuple and first[0] != second[0]):
            return value < other
        return bool(first < second)

    def dump(self) -> Json:
        """A number is kept as text, so that it stays exact."""
        value, seen = self.bound or self.highest, [*self._expected_again()]
        # A service that leaves out what is at the cursor may yet send it.
        seen += sorted(self._repeats.difference(seen)) if value == self.since else []
        stored = {"value": value, "isNumber": type(value) is Number, "seen": sorted(seen[:_MOST_REMEMBERED])}
        behind = self.behind if value == self.since else None
        if value is not None and value != self.since and self._size >= _SMALLEST_CAP:
            is_below = self._runner_up is not None and self.precedes(self._runner_up, value)
            behind = (
                None if self._is_text(value) else (self._runner_up if is_below else self.since, self._size)
            )
        stored |= {"behind": list(behind)} if behind else {}
        stored |= {} if self.varying is None else {"varying": self.varying}
        if (moment := self._moment(value)) is not None and (lookback := self._lookback.dump(moment)):
            stored["lookback"] = lookback
        witness = self._witness
        if self._oldest and value is not None and self._is_far_behind(self._oldest[0], value):
            witness = self._oldest[1]
        return stored | {"start": self._start} | ({"oldest": witness} if witness else {})

    def _is_misdated(self, value: str, after: str | None) -> bool:
        """As the cursor, it would keep away all that changes until then."""
        comparable = _comparable(value, self._cursor.format)
        if not isinstance(comparable, Decimal):
            return isinstance(comparable, datetime) and comparable > self._horizon
        path, unit = self._cursor.path, self._unit
        if _NAME_OF_COUNTER.search(path):
            return False
        if _NAME_OF_TIME.search(path):
            unit = unit or (
                None if _DAY_AND_HOUR.fullmatch(value) else _EPOCH_UNITS.get(comparable.adjusted() + 1)
            )
        elif after is None or not self._is_far_behind(after, value):
            # A counter gets there by small steps.
            return False
        return unit is not None and comparable > self._horizon.timestamp() * unit

    def _unit_of(self, value: str | None) -> int | None:
        number = value and _comparable(value, self._cursor.format)
        if not isinstance(number, Decimal) or not (unit := _EPOCH_UNITS.get(number.adjusted() + 1)):
            return None
        return unit if number <= self._horizon.timestamp() * unit else None

    def _is_far_behind(self, value: str, cursor: str) -> bool:
        first, last = _comparable(value, self._cursor.format), _comparable(cursor, self._cursor.format)
        if isinstance(first, datetime) and isinstance(last, datetime):
            return last - first > _SLACK
        if isinstance(first, Decimal) and isinstance(last, Decimal):
            # A number with the digits of a Unix time may be one.
            return last - first > _SLACK.total_seconds() * _EPOCH_UNITS.get(last.adjusted() + 1, 0)
        return False

    def _expected_again(self) -> dict[str, str | None]:
        """Those from the cursor on come first, then those that the cursor did not keep away this time."""
        floor, since = self.bound or self.highest, self.since
        ahead, others = {}, {}
        for mark, value in reversed(self._recent.items()):
            if value is not None and (floor is None or not self.precedes(value, floor)):
                ahead[mark] = value
            elif value is None or self._is_text(value) or (since is not None and self.precedes(value, since)):
                others[mark] = value
        return ahead | others

    def _is_text(self, value: str) -> bool:
        """Then its order is a guess."""
        return not isinstance(_comparable(value, self._cursor.format), Decimal | datetime)

    def _follows_service(self, value: str) -> bool:
        return self._cursor.ordered and self._is_text(value)

    def _is_out_of_order(self, value: str) -> bool:
        is_guessed = self._is_from_record and self._is_text(value) and not self._cursor.ordered
        return is_guessed and self.since is not None and self.precedes(value, self.since)


@lru_cache(maxsize=64, typed=True)
def _comparable(value: str, format_: str | None) -> Any:
    """Numbers, times and counters such as INV-9 compare by what they mean, whatever their length or zone."""
    if format_:
        with suppress(ValueError):
            return _instant(datetime.strptime(value, format_))  # noqa: DTZ007
    if _DECIMAL.fullmatch(value) or (type(value) is Number and Decimal(value).is_finite()):
        return Decimal(value)
    for parse in (datetime.fromisoformat, parsedate_to_datetime):
        with suppress(ValueError, OverflowError, IndexError):
            return _instant(parse(value.removesuffix(" UTC")))
    if counter := _COUNTER.fullmatch(value):
        return counter[1], tuple(map(int, re.findall("[0-9]+", counter[2])))
    return str(value)


def _just_after(value: str, format_: str | None) -> str | None:
    """Written as the service writes it. None for text, whose order is a guess."""
    if not format_ and isinstance(number := _comparable(value, None), Decimal):
        return type(value)(number + 1)
    return _shifted(value, format_, [1, 60, 3600, 86400])


def _shifted(value: str, format_: str | None, steps: list[int]) -> str | None:
    """A time, moved by the first of these numbers of seconds that shows in the way it is written."""
    for each in [format_] if format_ else _TIME_FORMATS:
        # Digits of a second and the zone stay as they are.
        size = len(value) if format_ else len(f"{datetime(2000, 1, 1, tzinfo=UTC):{each}}")
        with suppress(ValueError, OverflowError):
            moment = datetime.strptime(value[:size], each)  # noqa: DTZ007
            texts = (f"{moment + timedelta(seconds=step):{each}}" for step in steps)
            return next((text + value[size:] for text in texts if text != f"{moment:{each}}"), None)
    return None


def _instant(moment: datetime) -> datetime:
    return moment.replace(tzinfo=moment.tzinfo or UTC)
