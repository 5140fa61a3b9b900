"""The `s/PATTERN/REPLACEMENT/FLAGS` of find-and-replace and columns-replace."""

import re
from dataclasses import dataclass

import duckdb

from headrace import sql
from headrace.importers.draft import GapError
from headrace.translate import java
from headrace.translate.streamsets.values import quoted

_SCRIPT = re.compile(r"s([^\w\s\\])((?:\\.|(?!\1)[^\\])+)\1((?:\\.|(?!\1)[^\\])*)\1([gIi]*)")


@dataclass(frozen=True)
class Sed:
    pattern: str
    replacement: str
    flags: str

    @staticmethod
    def read(script: str) -> "Sed":
        if not (found := _SCRIPT.fullmatch(script)):
            raise GapError("of sed, only s/PATTERN/REPLACEMENT/ with the flags g and I is translated")
        return Sed(java.regex(found[2]), java.replacement(found[3]), found[4].lower())

    def sql(self, text: str) -> str:
        arguments = [self.pattern, self.replacement, *[self.flags] * bool(self.flags)]
        return f"regexp_replace({text}, {', '.join(map(quoted, arguments))})"

    def apply(self, text: str) -> str:
        """By DuckDB too, so that a name comes out as it will in a run."""
        values = [text, self.pattern, self.replacement, self.flags]
        try:
            with sql.parser() as connection:
                return str(connection.execute("SELECT regexp_replace(?, ?, ?, ?)", values).fetchall()[0][0])
        except duckdb.Error as error:
            raise GapError(f"its replacement is refused: {sql.first_line(error)}") from None
