"""What `headrace verify` needs of one database. All of it only reads."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from typing import Any, Generic, Literal, NamedTuple, Protocol, TypeVar

import pyarrow as pa
from pyarrow import types

from headrace.api.model import Json
from headrace.plugin.batch import Batch
from headrace.plugin.context import Context
from headrace.sql.metadata import METADATA_FIELDS
from headrace.stages.database.read.source import TableSource
from headrace.stages.database.read_options import DatabaseRead, SourceTable
from headrace.stages.database.write_options import Placement

# Padded: text whose last spaces do not count. Other: only its database knows how its values are spelt.
Kind = Literal[
    "Number", "Float", "Boolean", "Text", "Padded", "Bytes", "Moment", "Time", "Json", "List", "Other"
]
_KINDS: dict[Kind, tuple[Callable[[pa.DataType], bool], ...]] = {
    "Number": (types.is_integer, types.is_decimal),
    "Float": (types.is_floating,),
    "Boolean": (types.is_boolean,),
    "Bytes": (types.is_binary, types.is_large_binary, types.is_fixed_size_binary, types.is_binary_view),
    "Moment": (types.is_date, types.is_timestamp),
    "Time": (types.is_time, types.is_duration),
    "Json": (types.is_nested, pa.json_().equals),
}
# A row with a value of more bytes goes into the text of a block as its hash, which bounds that text.
LONG_BYTES = 1024


class ColumnType(NamedTuple):
    # As the database spells it.
    name: str
    kind: Kind
    # Whether SQL can divide it as a whole number.
    is_integer: bool = False
    element: "ColumnType | None" = None


class Operand(NamedTuple):
    """A column as SQL whose values are those that the engine gets, but in rows that meet `doubt`."""

    sql: str
    kind: Kind
    doubt: str | None = None


class HashedColumn(NamedTuple):
    sql: str
    type: ColumnType
    # Its text may hold a separator, here or in the other database, so its length goes before it.
    is_free_text: bool
    # Whether the other database has it with this very type.
    is_same_type: bool


class LogReading(NamedTuple):
    """How far a Job is with a database's log. None stands for what cannot be known."""

    has_passed: bool | None = None
    is_active: bool | None = None


class _Session(Protocol):
    def close(self) -> None: ...


S = TypeVar("S", bound=_Session)


class CannotJudgeError(Exception):
    """Says why, and quotes no value."""


def kind_of(arrow: pa.DataType) -> Kind:
    found = (kind for kind, tests in _KINDS.items() if any(test(arrow) for test in tests))
    return next(found, "Text")


def whole_table(name: str, present: Sequence[str]) -> SourceTable:
    """How a target is read. Record metadata says how a row came there, and is not compared."""
    return SourceTable(
        name=name, exclude_columns=[each for each in present if each.lower() in METADATA_FIELDS]
    )


class ComparedDatabase(ABC):
    """One that can be a target. It connects when it is first asked, and again after a failure."""

    @abstractmethod
    def target(self, placement: Placement) -> AbstractContextManager[TableSource | None]:
        """The table in one snapshot, or None if there is none."""

    @abstractmethod
    def defaulted(self, placement: Placement) -> set[str]:
        """The columns of a target that its database fills. Headrace gives none of its own a default."""

    @abstractmethod
    def literal(self, text: str) -> str: ...

    @abstractmethod
    def close(self) -> None: ...

    def column_type(self, name: str, arrow: pa.DataType) -> ColumnType:
        return ColumnType(name, kind_of(arrow))

    def normalized(self, values: pa.Array, type_: ColumnType) -> pa.Array:
        """For the kind Other: the text that a column of this type would give back."""
        raise CannotJudgeError(f"values of the type {type_.name} cannot be compared")

    def one_of(self, column: str, type_: ColumnType, texts: Sequence[str]) -> str | None:
        """A condition that at least the rows with these values meet. None if there is no sure one."""
        return None


class HashingDatabase(ComparedDatabase, Generic[S]):
    """One that computes checksums, and can be a source too."""

    def __init__(self, context: Context, connection: str) -> None:
        self._context = context
        self._connection = context.connections[connection]
        self._opened: S | None = None

    @property
    def _session(self) -> S:
        if self._opened is None:
            self._opened = self._connect()
            self._set_up(self._opened)
        return self._opened

    def close(self) -> None:
        if self._opened:
            self._opened.close()
        self._opened = None

    @abstractmethod
    def _connect(self) -> S: ...

    @abstractmethod
    def _set_up(self, session: S) -> None:
        """Makes it read-only."""

    @abstractmethod
    def tables(self, config: DatabaseRead) -> dict[str, SourceTable]:
        """Those that the origin reads, which it also announces to the stages."""

    @abstractmethod
    def source(self, name: str, entry: SourceTable) -> AbstractContextManager[TableSource]:
        """One of `tables`, in one snapshot."""

    @abstractmethod
    def hash_family(self) -> str:
        """Two databases of one family can use a hash of their own."""

    @abstractmethod
    def row_hash(self, columns: Sequence[HashedColumn], *, is_native: bool, is_source: bool) -> str:
        """SQL for a whole number that is never NULL, and the same for rows whose values are spelt alike.

        Unless `is_native`, it is the first 60 bits of the SHA-256 of the row's text. That has each value and
        a comma, but for free text its length, a comma and the value. NULL is only the comma.
        """

    @abstractmethod
    def reads_in_order(self, table: TableSource, column: str) -> bool:
        """Whether this column is the primary key, and reading all rows in its order costs about one scan."""

    @abstractmethod
    def block_hash(self, columns: Sequence[HashedColumn], key: str, rows: str, *, is_source: bool) -> str:
        """A query for the count of `rows`, which is what follows FROM, and one hash of them all, or 0.

        It is made as a row's is, of their texts in the order of the key. A row with a value beyond
        `LONG_BYTES` is there as `#`, its own hash and a comma.
        """

    @abstractmethod
    def forms(self) -> Mapping[str, str]:
        """Its SQL for each operation that it is sure to do as DuckDB does, with `{0}` for an operand."""

    @abstractmethod
    def operand(self, table: TableSource, column: str, type_: ColumnType) -> Operand | None: ...

    @abstractmethod
    def select_with(
        self, table: TableSource, numbers: Mapping[str, str], columns: Sequence[str], condition: str
    ) -> Iterator[Batch]:
        """Records of these columns, and of the text of each named SQL expression."""

    def grouped(self, table: TableSource, query: str) -> list[tuple[int, ...]]:
        """Runs a query that makes a few thousand groups of all rows."""
        return table.numbers(query)

    @abstractmethod
    def quotient(self, dividend: str, divisor: int) -> str:
        """Rounded towards zero."""

    def recently_written(
        self, table: TableSource, delivered: str | None, since: datetime | None
    ) -> str | None:
        """A condition for the rows that may have been written since the Job last read, or None if unknown.

        The rows that meet `delivered` are in the target as they are here. `since` is when its run began.
        """
        return None

    def may_have_deleted(self, table: TableSource, since: datetime | None) -> bool:
        """Whether rows may have gone from it since then."""
        return True

    def log_end(self) -> Json:
        return None

    def log_reading(self, end: Json, splits: Mapping[str, Json] | None) -> LogReading:
        """Whether the Job has published all up to an earlier `log_end`. `splits` are its offsets."""
        return LogReading()


AnyHashing = HashingDatabase[Any]
