"""SQL that looks into JSON without rounding its numbers.

DuckDB reads a long number in JSON as a double. So a document is opened by turning each number into
marked text, and closed by turning them back.
"""

from headrace.sql import literal
from headrace.sql.casts import is_nested

_MARK = "headrace-number:"
_STRING_OR_NUMBER = r'("(?:[^"\\]|\\.)*")|(-?\d[\d.eE+-]*)'


def opened(value: str, type_: str) -> str:
    """Throws for text that is not JSON."""
    document = f"to_json({value})" if is_nested(type_) else f"CAST({value} AS JSON)"
    # Strings are matched too, to step over them. Valid JSON has no control character to confuse with ours.
    fenced = (
        rf"regexp_replace({document}::VARCHAR, '{_STRING_OR_NUMBER}', '\1' || chr(1) || '\2' || chr(2), 'g')"
    )
    numbers = f"replace({fenced}, chr(1) || chr(2), '')"
    return f"""CAST(replace(replace({numbers}, chr(1), '"{_MARK}'), chr(2), '"') AS JSON)"""


def closed(document: str) -> str:
    """An opened document, or a part of one, as JSON text."""
    return rf"""regexp_replace(CAST({document} AS VARCHAR), '"{_MARK}([\d.eE+-]+)"', '\1', 'g')"""


def pointer(path: str) -> str:
    """A path such as `a/b/0`, as a literal."""
    return literal("/" + path.strip("/").replace("~", "~0"))


def key_pointer(key: str) -> str:
    """One key of the outermost object, which may itself hold a slash, as a literal."""
    return literal("/" + key.replace("~", "~0").replace("/", "~1"))


def text_at(document: str, path: str) -> str:
    """A part of an opened document: a string's content, the JSON text of anything else, or NULL."""
    return text_at_pointer(document, pointer(path))


def text_at_pointer(document: str, at: str) -> str:
    part = f"({document} ->> {at})"
    return f"regexp_replace({closed(part)}, '^{_MARK}', '')"
