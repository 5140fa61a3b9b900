"""What the languages inherit from Java: String's methods, escapes, date patterns and regular expressions.

DuckDB has strftime's directives and RE2, which can say less than Java's. Whatever they cannot say is refused
here, at import, so that no run meets it.
"""

import re
from collections.abc import Iterator, Mapping

import duckdb

from headrace import sql
from headrace.translate import GapError
from headrace.translate.quoting import quoted

# As rows for `templates`.
STRING_METHODS = {
    "length(t)i": "length({0})",
    "toUpperCase(t)t": "upper({0})",
    "toLowerCase(t)t": "lower({0})",
    "contains(tt)b": "contains({0}, {1})",
    "startsWith(tt)b": "starts_with({0}, {1})",
    "endsWith(tt)b": "ends_with({0}, {1})",
    "indexOf(tt)i": "(strpos({0}, {1}) - 1)",
    "substring(ti)t": "substr({0}, {1} + 1)",
    "substring(tii)t": "substr({0}, {1} + 1, {2} - {1})",
    "charAt(ti)t": "substr({0}, {1} + 1, 1)",
    "replace(ttt)t": "replace({0}, {1}, {2})",
    "matches(tr)b": "regexp_full_match({0}, {1})",
    "replaceAll(tr$)t": "regexp_replace({0}, {1}, {2}, 'g')",
    "replaceFirst(tr$)t": "regexp_replace({0}, {1}, {2})",
}
# Math.round takes a half upwards, and SQL's round takes it away from zero.
ROUND = "CAST(floor({0} + 0.5) AS BIGINT)"
ESCAPES = {"t": "\t", "n": "\n", "r": "\r", "b": "\b", "f": "\f"}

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


def string_methods(*names: str) -> dict[str, str]:
    return {
        signature: sql for signature, sql in STRING_METHODS.items() if signature.partition("(")[0] in names
    }


def date_format(pattern: str, *, printing: bool = False) -> str:
    """A SimpleDateFormat pattern for strptime, or for strftime of a time in UTC."""
    return "".join(_date_part(part, pattern, printing) for part in _date_parts(pattern))


def date_letters(pattern: str) -> set[str]:
    """Each run of letters, such as `yyyy`."""
    return {part[0] for part in _date_parts(pattern) if part["letter"]}


def _date_parts(pattern: str) -> Iterator[re.Match[str]]:
    if pattern.count("'") % 2 or not pattern:
        raise GapError(f"the date pattern '{pattern}' is empty, or has an open quote")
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
        raise GapError(f"'{part[0]}' in the date pattern '{pattern}' is not translated")
    return directive


def regex(pattern: str) -> str:
    """In RE2's syntax, which has no look-around, back reference or possessive quantifier."""
    plain = re.sub(r"\\u([0-9a-fA-F]{4})|\\.|\(\?<[A-Za-z]\w*>", _in_re2, pattern, flags=re.DOTALL)
    try:
        if re.search(r"\[[^\]]*&&", plain):
            raise GapError(f"the && in the regular expression '{pattern}' is not translated")
        with sql.parser() as connection:
            connection.execute("SELECT regexp_matches('', ?)", [plain]).fetchall()
    except duckdb.Error as error:
        reason = sql.first_line(error).partition("Error: ")[2]
        raise GapError(f"RE2 refuses the regular expression '{pattern}': {reason}") from None
    return plain


def _in_re2(found: re.Match[str]) -> str:
    return rf"\x{{{found[1]}}}" if found[1] else "(" if found[0].startswith("(") else found[0]


def replacement(text: str) -> str:
    """That of `replaceAll`, for regexp_replace: `$1` becomes `\\1`."""
    if re.search(r"(?<!\\)\$(?![0-9])", text):
        raise GapError(f"in the replacement '{text}', a $ is not followed by a group's number")
    return re.sub(
        r"\\(.)|\$([0-9])",
        lambda found: f"\\{found[2]}" if found[2] else found[1].replace("\\", "\\\\"),
        text,
        flags=re.DOTALL,
    )


def split(text: str, pattern: str) -> str:
    """SQL for String.split, which leaves off the empty parts at the end."""
    pattern = regex(pattern)
    return _split(text, quoted(pattern), quoted(f"(?:{pattern})+$"))


def split_by_sql(text: str, pattern: str) -> str:
    """The same, for a pattern that is SQL itself."""
    return _split(text, pattern, f"concat('(?:', {pattern}, ')+$')")


def _split(text: str, separator: str, at_end: str) -> str:
    return f"regexp_split_to_array(regexp_replace({text}, {at_end}, ''), {separator})"


def unescaped(text: str, known: Mapping[str, str] = ESCAPES, *, keeps_others: bool = False) -> str:
    """An escape that is not known loses its backslash, unless `keeps_others`."""

    def character(found: re.Match[str]) -> str:
        if found[1]:
            return chr(int(found[1], 16))
        return known.get(found[2], found[0] if keeps_others else found[2])

    # A surrogate is half a character, which no text can hold.
    return re.sub(r"\\(?:u((?![dD][89a-fA-F])[0-9a-fA-F]{4})|(.))", character, text)
