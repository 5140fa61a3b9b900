"""What an expression's names mean: field paths such as `/order/lines[0]/'unit price'`, and parameters.

That depends on where the expression stands, so an importer overrides Scope.
"""

import re
from collections.abc import Sequence

from headrace.plugin.tables import DELETE, INSERT, OP, UPDATE
from headrace.translate import GapError
from headrace.translate.quoting import column, pointer
from headrace.translate.streamsets.values import Value

Path = tuple[str | int, ...]

# JSON has a null of its own, which is not SQL's.
_OF_JSON = "nullif(json_extract("
_STEP = re.compile(
    r"""/(?:'(?P<single>(?:[^'\\]|\\.)+)'|"(?P<double>(?:[^"\\]|\\.)+)"|(?P<bare>[^/\[\]*?'"]+))"""
    r"|\[(?P<index>[0-9]{1,9})\]"
)
OPERATION = "sdc.operation.type"


def parse_path(text: str) -> Path:
    """The record itself, `/`, has no steps."""
    steps = list(_STEP.finditer(text))
    is_whole = "".join(step[0] for step in steps) == text
    if text not in ("", "/") and (not is_whole or steps[0]["index"] or "${" in text):
        raise GapError(f"the field path '{text}' is not translated; name one field, as in /a/b[0]")
    return tuple(
        int(step["index"]) if step["index"] else re.sub(r"\\(.)", r"\1", step[step.lastgroup or 0])
        for step in steps
    )


def value_at(path: Path, *, in_json: bool = False) -> Value:
    if not path:
        raise GapError("the whole record is no value here; name a field")
    if len(path) == 1 or (not in_json and all(isinstance(step, str) for step in path)):
        return Value(".".join(column(str(step)) for step in path), "field")
    # JSON counts items from 0 and a list from 1, and the field may be either.
    return Value(f"{_OF_JSON}to_json({column(str(path[0]))}), {pointer(path[1:])}), 'null')", "field")


def is_json(value: Value) -> bool:
    return value.kind == "document" or value.sql.startswith(_OF_JSON)


def by_operation(insert: str, update: str, delete: str) -> Value:
    cases = f"WHEN '{INSERT}' THEN '{insert}' WHEN '{UPDATE}' THEN '{update}' WHEN '{DELETE}' THEN '{delete}'"
    return Value(f"CASE {OP} {cases} END", "text")


class Scope:
    def parameter(self, name: str) -> Value:
        return Value(f"${{{name}}}", "field")

    def field(self, path: Path) -> Value:
        return value_at(path)

    def attribute(self, name: str) -> Value:
        if name != OPERATION:
            raise GapError(f"the attribute '{name}' is not translated")
        return by_operation("1", "3", "2")

    def call(self, function: str, arguments: Sequence[Value]) -> Value | None:
        """A function that only this scope has, or has in its own way."""
        return None

    def remark(self, message: str) -> None:
        """Hears of a translation that differs for some values."""
