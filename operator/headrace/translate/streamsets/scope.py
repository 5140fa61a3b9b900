"""What an expression's names mean. That depends on where it stands, so an importer overrides this."""

from collections.abc import Sequence

from headrace.plugin.tables import DELETE, INSERT, OP, UPDATE
from headrace.translate.java import UntranslatableError
from headrace.translate.streamsets.paths import Path, value_at
from headrace.translate.streamsets.values import Value

OPERATION = "sdc.operation.type"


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
            raise UntranslatableError(f"the attribute '{name}' is not translated")
        return by_operation("1", "3", "2")

    def call(self, function: str, arguments: Sequence[Value]) -> Value | None:
        """A function that only this scope has, or has in its own way."""
        return None

    def remark(self, message: str) -> None:
        """Hears of a translation that differs for some values."""
