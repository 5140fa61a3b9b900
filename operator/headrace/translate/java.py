"""Java's date patterns and regular expressions, as DuckDB's."""

import re
from collections.abc import Iterator

import duckdb

from headrace import sql


class UntranslatableError(ValueError):
    """The message says which part, and why."""


_DATE_PART = re.compile(r"'(?P<quoted>(?:[^']|'')*)'|(?P<letter>[A-Za-z])(?P=letter)*|[^']", re.DOTALL)
# For each letter, the directive for one, two, three, and four or more of it.
_DIRECTIVES = {
    "y": ("%Y", "%y", "%Y", "%Y"),
    "M": ("%-m", "%m", "%b", "%B"),
    "d": ("%-d", "%d"),
    "D": ("%-j", "", "%j"),
    "E": ("%a", "%a", "%a", "%A"),
    "H": ("%-H", "%H"),
    "h": ("%-I", "%I"),
    "m": ("%-M", "%M"),
    "s": ("%-S", "%S"),
    "a": ("%p",) * 4,
    "Z": ("%z",) * 4,
    "X": ("%z",) * 4,
    "z": ("%Z",) * 3,
}
_FRACTIONS = {3: "%g", 6: "%f", 9: "%n"}
_IN_UTC = {"Z": "+0000", "X": "Z"}


def date_format(pattern: str, *, printing: bool = False) -> str:
    """A SimpleDateFormat pattern for strptime, or for strftime of a time in UTC."""
    return "".join(_date_part(part, pattern, printing) for part in _date_parts(pattern))


def date_letters(pattern: str) -> set[str]:
    """Each run of letters, such as `yyyy`."""
    return {part[0] for part in _date_parts(pattern) if part["letter"]}


def _date_parts(pattern: str) -> Iterator[re.Match[str]]:
    if pattern.count("'") % 2 or not pattern:
        raise UntranslatableError(f"the date pattern '{pattern}' is empty, or has an open quote")
    return _DATE_PART.finditer(pattern)


def _date_part(part: re.Match[str], pattern: str, printing: bool) -> str:
    letter, count = part["letter"], len(part[0])
    if not letter:
        text = part[0] if part["quoted"] is None else part["quoted"].replace("''", "'") or "'"
        return text.replace("%", "%%")
    if printing and letter in _IN_UTC:
        return _IN_UTC[letter]
    if letter == "S":
        directive = _FRACTIONS.get(count, "")
    else:
        directive = (*_DIRECTIVES.get(letter, ()), "", "", "", "")[min(count, 4) - 1]
    if not directive:
        raise UntranslatableError(f"'{part[0]}' in the date pattern '{pattern}' is not translated")
    return directive


def regex(pattern: str) -> str:
    """In RE2's syntax, which has no look-around, back reference or possessive quantifier."""
    plain = re.sub(r"\\u([0-9a-fA-F]{4})|\\.|\(\?<[A-Za-z]\w*>", _in_re2, pattern, flags=re.DOTALL)
    try:
        if re.search(r"\[[^\]]*&&", plain):
            raise UntranslatableError(f"the && in the regular expression '{pattern}' is not translated")
        with sql.parser() as connection:
            connection.execute("SELECT regexp_matches('', ?)", [plain]).fetchall()
    except duckdb.Error as error:
        reason = sql.first_line(error).partition("Error: ")[2]
        raise UntranslatableError(f"RE2 refuses the regular expression '{pattern}': {reason}") from None
    return plain


def _in_re2(found: re.Match[str]) -> str:
    return rf"\x{{{found[1]}}}" if found[1] else "(" if found[0].startswith("(") else found[0]


def replacement(text: str) -> str:
    """That of `replaceAll`, for regexp_replace: `$1` becomes `\\1`."""
    if re.search(r"(?<!\\)\$(?![0-9])", text):
        raise UntranslatableError(f"in the replacement '{text}', a $ is not followed by a group's number")
    return re.sub(
        r"\\(.)|\$([0-9])",
        lambda found: f"\\{found[2]}" if found[2] else found[1].replace("\\", "\\\\"),
        text,
        flags=re.DOTALL,
    )
