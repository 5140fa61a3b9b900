"""What the checkpoint knows of one Incremental table, and when its rows must all be read again. No I/O."""

import re
from collections.abc import Collection, Iterator, Mapping

from headrace.api.model import Json, Model, digest
from headrace.plugin.origin import Cursor
from headrace.stages.database.native_sql import bound
from headrace.stages.database.read.source import PREPARED
from headrace.stages.database.read_options import SourceTable

_RUN = "run."
# A change within one of these keeps each value as it is spelt.
_FAMILIES = (
    r"(tiny|small|medium|big)?int(eger)?( unsigned)?",
    r"(character varying|varchar)(\(\d+\))?|(tiny|medium|long)?text",
    r"(?:numeric|decimal)\(\d+,(?P<scale>\d+)\)",
)


class Bookmark(Model):
    """Keys are exact text. As a lower bound, None is below them all."""

    replication_key: str | None = None
    resync: str | None = None
    # The highest key delivered.
    bookmark: str | None = None
    # The window begins here, and `seen` is a Summary of the rows delivered from here to the bookmark.
    floor: str | None = None
    seen: dict[str, Json] = {}
    # Summaries of the rows without a usable key, and of those from the floor on that `where` leaves out.
    keyless: dict[str, Json] | None = None
    left: dict[str, Json] = {}
    # A transaction that begins after the last pass writes no key below this.
    settled: str | None = None
    # The transactions that were open then, the oldest first, each with the lowest key that it may write.
    held: list[tuple[str, str | None]] = []
    versions: Json = None
    # The rows below the floor, where nothing says that no more can appear there. See `window`.
    spans: list[tuple[str, int]] = []
    # How the rows were read. These are None in a bookmark that was imported, or that 0.1.0 stored.
    where: str | None = None
    query: str | None = None
    columns: list[tuple[str, str]] | None = None
    storage: Json = None
    # Columns that were read once and no longer are. A replica still has their old values.
    former_columns: list[str] = []

    def holding(self, transactions: Collection[str]) -> list[tuple[str, str | None]]:
        """`held`, now that these are open."""
        before = dict(self.held)
        known = [each for each in self.held if each[0] in transactions]
        new = sorted(name for name in transactions if name not in before)
        since = self.settled if self.columns else self.floor
        oldest = self.held[0][1] if self.held else since
        return [
            *((name, oldest) for name in new if name.startswith(PREPARED)),
            *known,
            *((name, since) for name in new if not name.startswith(PREPARED)),
        ]


def table_cursors(splits: Mapping[str, Json]) -> Iterator[Cursor]:
    """Of those splits that are Incremental tables."""
    for table, stored in splits.items():
        if isinstance(stored, dict) and stored.get("replicationKey") and stored.get("bookmark") is not None:
            yield Cursor(table, str(stored["bookmark"]), stored["replicationKey"], stored.get("resync"))


def sql_digest(text: str | None, parameters: Mapping[str, Json], dialect: str) -> str:
    """A digest of a `where` or a `query` with its parameters, but for those that each run has anew."""
    lasting = {name: value for name, value in parameters.items() if not name.startswith(_RUN)}
    words = re.findall(r"""(?:'[^']*'|"[^"]*"|\S)+""", bound(text or "", lasting, repr, dialect=dialect))
    return digest(" ".join(words).rstrip("; ")) if words else ""


def is_by_run(entry: SourceTable) -> bool:
    """Whether `where` picks each run's share, so that the rows which it leaves out are other runs'."""
    return f"getvariable('{_RUN}" in (entry.where or "")


def keeps_values(old: str, new: str) -> bool:
    pairs = ((re.fullmatch(family, old), re.fullmatch(family, new)) for family in _FAMILIES)
    return any(one and other and one.groupdict() == other.groupdict() for one, other in pairs)
