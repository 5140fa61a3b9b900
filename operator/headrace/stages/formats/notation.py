"""How people write numbers and dates, and what to tell them where the notation is ambiguous.

A column such as `$5`, `n/a` or `03/04/2026` is inferred as text, and text has another order than its values.
`misordered` finds such columns, so that a stage which compares them stops and names the option to set.
"""

import re
import unicodedata
from collections.abc import Collection, Sequence
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from headrace.plugin.batch import Batch
from headrace.sql.text_columns import content
from headrace.stages.storage.paths import Format

_SAMPLE_ROWS, _SAMPLE_VALUES = 1000, 40
_SHORTEST_CODE = 4
# No number or date is longer, so the rest of such a value need not be searched for one.
_LONGEST_VALUE = 1000

NO_VALUE = re.compile(
    r"#?n[/.]?a\.?|n\.?d\.?|null|nil|none|nan|missing|unknown|tbd|\\N|#[a-z/0]+[!?]|[-\u2013\u2014?.]+", re.I
)
_MARK = r"[,. \xa0\u202f'\u2019]"
_DIGITS = rf"(?:(?:\d{{1,3}}(?:{_MARK}\d\d\d?)*{_MARK}\d{{3}}|\d+)(?:[.,]\d+)?|\.\d+)(?:e[-+]\d+)?"
_SIGN = r"(?:[A-Z]{0,2}[$€£¥₹]|(?-i:USD|EUR|GBP|CHF|SEK)|kr\.?|%)"
# With all that a spreadsheet may put around it, as in `($1,219.50)`.
FORMATTED_NUMBER = re.compile(rf"[-+\u2212(<>]?(?:{_SIGN}\s?)?-?{_DIGITS}(?:\s?{_SIGN})?[-)]?", re.IGNORECASE)
_PLAIN = re.compile(r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?")
_MOST_DATES = 12
_CODE = re.compile(r"[0+]\d+")
_WITH_POINT = re.compile(r"-?[1-9]\d{0,2}(?:[, \xa0\u202f']\d{3})+(?:\.\d+)?")
_WITH_COMMA = re.compile(r"-?(?:\d+|[1-9]\d{0,2}(?:[. \xa0\u202f']\d{3})+)(?:,\d+)?")
_DAYS = [
    *(
        mark.join((*order, year))
        for mark in "/.-"
        for order in (("%d", "%m"), ("%m", "%d"))
        for year in ("%Y", "%y")
    ),
    *("%Y%m%d", "%Y.%m.%d", "%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
    *("%d. %m. %Y", "%d/%b/%Y", "%m/%Y", "%b %Y", "%B %Y", "%b-%y", "%a, %d %b %Y"),
    *("%Y年%m月%d日", "%Y년 %m월 %d일", "%Y. %m. %d."),
]
_UNSORTABLE = re.compile(
    r"\d\d?[-/. ] ?\w+[-/. ] ?\d\d|[A-Za-z]+,? \d\d?,? \w{3}|(?:\d\d?/|[A-Za-z]+[- ])(?:\d\d){1,2}$"
    # The year is first, but a month or a day has one digit, or the hours go to 12.
    r"|\d{4}[年년.] ?(?:\d[月월.]|\d\d[月월.] ?\d(?!\d))|\d{4}-\d\d-\d\d [\d:]+ [AP]M$"
)
_YEAR = re.compile(r"\d{4}[年년.]")
_CLOCK = re.compile(r"(\d+):\d\d(?::\d\d(?:\.\d+)?)?")
_YEAR_FIRST = re.compile(r"\d{4}([-/])\d\d?\1\d\d?(?:[ T]\d\d?:[\d:.]+ ?(Z|[-+]\d\d(?::?\d\d)?)?)?")
_LONE_DIGIT = re.compile(r"[-/ T]\d(?!\d)")
_TIMES = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
# The last two are those of a web server's log and of e-mail.
_MOMENTS = ["%Y-%m-%d %I:%M %p", "%Y-%m-%d %I:%M:%S %p", "%d/%b/%Y:%H:%M:%S %z", "%a, %d %b %Y %H:%M:%S %z"]


def misordered(records: Batch, format_: Format | None, settled: set[str]) -> dict[str, str]:
    """Each such field with what is wrong and what settles it. Those in `settled` are not looked at."""
    found = {}
    for name, column in zip(records.column_names, records.columns, strict=True):
        if column.type != pa.string() or name.lower() in settled:
            continue
        sample = column.slice(0, _SAMPLE_ROWS).unique().drop_null()[:_SAMPLE_VALUES]
        values = [value[:_LONGEST_VALUE] for value in sample.to_pylist()]
        if values and all(map(is_plain_number, values)):
            odd = _odd_values(column)
            # Numbers that are all in quotes are meant as text, and so are codes of one length.
            if not odd and (format_ in ("json", "jsonl") or _are_codes(column)):
                continue
            values += odd
        if problem := why_misordered(name, values, is_csv=format_ in ("csv", "xlsx")):
            found[name] = problem
    return found


def _are_codes(column: pa.ChunkedArray) -> bool:
    shortest, longest = pc.min_max(pc.binary_length(column)).as_py().values()
    return bool(shortest == longest >= _SHORTEST_CODE and pc.all(pc.ascii_is_decimal(column)).as_py())


def _odd_values(column: pa.ChunkedArray) -> list[str]:
    if not any(bytes(content(chunk)).translate(None, b".0123456789") for chunk in column.chunks):
        return []
    return list(column.filter(pc.match_substring_regex(column, r"[^-.\d]|[-.]$"))[:1].to_pylist())


def why_misordered(name: str, values: Collection[str], *, is_csv: bool) -> str | None:
    """What is wrong with ordering a column of text, and what settles it. None if it is meant as text."""
    cells = [cell for value in values if (cell := unicodedata.normalize("NFKC", value).strip())]
    given = [cell for cell in cells if not NO_VALUE.fullmatch(cell)]
    declare = "in the origin's columnTypes, or VARCHAR to go by its spelling"
    dates = [cell for cell in given if _UNSORTABLE.match(cell)]
    # Among dates that begin with the year, one such is enough.
    dates += [cell for cell in given if dates and _YEAR.match(cell) and cell not in dates]
    if 2 * len(dates) > len(given) and (patterns := likely_patterns(dates[:_MOST_DATES], has_time=True)):
        type_, option = ("TIMESTAMP", "timestampFormat") if ":" in patterns[0] else ("DATE", "dateFormat")
        return (
            f"'{name}' is text, so its dates would be ordered by how they begin. Give it the type {type_} "
            f"{declare}. For a {type_}, set {option}: {_either(patterns)}"
        )
    if type_of_times := _type_of_uneven_times(given):
        return (
            f"'{name}' is text, so its times would be ordered as they are spelt. "
            f"Give it the type {type_of_times} {declare}"
        )
    numbers = [cell for cell in given if FORMATTED_NUMBER.fullmatch(cell)]
    if not numbers or 2 * len(numbers) < len(given) or any(map(_CODE.fullmatch, numbers)):
        return None
    problem = f"'{name}' is text, in which 10 is less than 9"
    if is_csv and (odd := sorted(cell for cell in cells if not _PLAIN.fullmatch(cell))):
        causes = dict.fromkeys(why_no_number(name, cell, may_quote=False) for cell in odd)
        problem += "".join(f". It has {cause}" for cause in causes)
        return f"{problem}. If earlier runs read it as text, also give it a type such as DOUBLE {declare}"
    return f"{problem}. Give it a type such as DOUBLE {declare}"


def _type_of_uneven_times(cells: Sequence[str]) -> str | None:
    """As text, 10:05 is before 9:05, 2026-1-10 before 2026-1-9, and an offset from UTC counts for nothing."""
    clocks = [found for cell in cells if (found := _CLOCK.fullmatch(cell))]
    if 2 * len(clocks) > len(cells) and {len(found[1]) for found in clocks} != {2}:
        return "TIME" if all(int(found[1]) < 24 for found in clocks) else "INTERVAL"
    days = [found for cell in cells if (found := _YEAR_FIRST.fullmatch(cell))]
    offsets = {re.sub("[-+]0*$|Z", "", found[2].replace(":", "")) for found in days if found[2]}
    if 2 * len(days) <= len(cells):
        return None
    if len(offsets) > 1 or any(_LONE_DIGIT.search(found[0]) for found in days):
        return "TIMESTAMPTZ" if offsets else "TIMESTAMP" if any(":" in cell for cell in cells) else "DATE"
    return None


def _either(patterns: Sequence[str]) -> str:
    return " or ".join(f'"{pattern}"' for pattern in patterns)


def is_plain_number(value: str) -> bool:
    return bool(_PLAIN.fullmatch(value))


def why_no_number(name: str, value: str, *, may_quote: bool) -> str:
    if _PLAIN.fullmatch(value):
        return "more digits than that type holds; declare a wider one, and round it in a convert with lossy"
    if _WITH_POINT.fullmatch(value) and _WITH_COMMA.fullmatch(value) and "," in value:
        return 'a comma that may be a decimal mark; set decimalSeparator: "," if so, and otherwise "."'
    if _WITH_POINT.fullmatch(value):
        return 'a separator between thousands; set decimalSeparator: "."'
    if _WITH_COMMA.fullmatch(value):
        return 'a decimal comma, or points between thousands; set decimalSeparator: ","'
    if NO_VALUE.fullmatch(value) or not re.search(r"\d", value):
        return _no_value(value, "number", may_quote=may_quote)
    return (
        "a currency sign or other text beside its digits; make a number of the text in a compute, "
        f"as replace({name}, '$', '')::DOUBLE does"
    )


def why_no_moment(value: str, patterns: Sequence[str], option: str, *, may_quote: bool) -> str:
    """`patterns` are those that fit the column's other values too."""
    if NO_VALUE.fullmatch(value) or not re.search(r"\d", value):
        return _no_value(value, "date", may_quote=may_quote)
    if fitting := [pattern for pattern in patterns if _fits(value, pattern)]:
        cause = (
            "a day and a month in an order that cannot be told"
            if fitting[1:]
            else "a date that is not ISO 8601"
        )
        return f"{cause}; set {option}: {_either(fitting)}"
    if option == "dateFormat" and re.search(r"\d:\d", value):
        return "a time of day; declare it a TIMESTAMP"
    return f"a date that does not exist, or is written neither in ISO 8601 nor as {option} says"


def likely_patterns(values: Collection[str], *, has_time: bool) -> list[str]:
    """The strptime patterns that fit the most of them."""
    times = _TIMES[1:] if has_time and any(":" in value for value in values) else _TIMES[:1]
    patterns = [day + time for day in _DAYS for time in times] + _MOMENTS * bool(times[0])
    counts = {pattern: sum(_fits(value, pattern) for value in values) for pattern in patterns}
    most = max(counts.values())
    return [pattern for pattern, count in counts.items() if count == most > 0]


def _fits(value: str, pattern: str) -> bool:
    try:
        return bool(datetime.strptime(value, pattern))  # noqa: DTZ007
    except ValueError:
        return False


def _no_value(value: str, kind: str, *, may_quote: bool) -> str:
    if may_quote and NO_VALUE.fullmatch(value):
        return f"'{value}' in place of a {kind}; if that means NULL, set nullValues: ['{value}']"
    return f"a word such as n/a in place of a {kind}; if that means NULL, list it in nullValues"
