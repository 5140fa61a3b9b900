"""DuckDB, confined: the connection that evaluates users' SQL, and the ways in and out of it."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from headrace.api.model import Json
from headrace.sql.coercions import COERCIONS
from headrace.sql.functions import add_functions

if TYPE_CHECKING:
    import duckdb
    import pyarrow as pa

# For a query that can spill. The default would leave too little of a container to Arrow and other stages.
SHARE_OF_MEMORY = "30%"
_PARSER_LOCK = threading.Lock()
warnings.filterwarnings("ignore", "Arrow output on a DB-API result", module=__name__)


def connect(
    parameters: Mapping[str, Json] | None = None, spill: Path | None = None
) -> duckdb.DuckDBPyConnection:
    """A connection that reaches no file, network or extension, for use by one thread at a time."""
    # Commands that only read options import this module too, and should start without DuckDB.
    import duckdb

    connection = duckdb.connect(
        config={
            # Stages already overlap; more threads here cost CPU and would reorder floating-point sums.
            "threads": 1,
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": str(spill or ""),
            "memory_limit": SHARE_OF_MEMORY if spill else "80%",
        }
    )
    connection.execute("SET TimeZone = 'UTC'")
    connection.execute("SET enable_progress_bar = false")
    # Their defaults come from the environment, and a query can read any setting.
    connection.execute("SET http_proxy = ''; SET secret_directory = ''")
    connection.execute("SET enable_external_access = false")
    for name, value in (parameters or {}).items():
        connection.execute(f"SET VARIABLE {identifier(name)} = ?", [value])
    connection.execute(COERCIONS)
    add_functions(connection)
    connection.execute("SET lock_configuration = true")
    return connection


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def enclosed(expression: str) -> str:
    """A user's expression as an operand. The line break ends any comment that it closes with."""
    return f"({expression}\n)"


def first_line(error: Exception) -> str:
    """DuckDB's message without the excerpt of our own query that follows it."""
    return str(error).partition("\n")[0]


def fetch(relation: duckdb.DuckDBPyRelation) -> pa.Table:
    """The result as Arrow. JSON stays JSON, where DuckDB alone would hand back plain text."""
    json_columns = _json_columns(relation)
    return _with_json(relation.to_arrow_table(), json_columns)


def query(connection: duckdb.DuckDBPyConnection, text: str, batch: pa.Table) -> pa.Table:
    """Runs a query that reads the table `batch`."""
    connection.register("batch", batch)
    try:
        # A relation would be parsed each time and bound twice, which costs more than the copy made here.
        result = connection.execute(_parsed(text))
        json_columns = [index for index, column in enumerate(result.description) if str(column[1]) == "JSON"]
        return _with_json(result.to_arrow_table(), json_columns)
    finally:
        connection.unregister("batch")


@contextmanager
def parser() -> Iterator[duckdb.DuckDBPyConnection]:
    """The one connection for questions about SQL text, which any thread may borrow."""
    with _PARSER_LOCK:
        yield _parser()


@cache
def _parser() -> duckdb.DuckDBPyConnection:
    return connect()


@lru_cache(maxsize=1024)
def _parsed(text: str) -> duckdb.Statement:
    with parser() as connection:
        (statement,) = connection.extract_statements(text)
    return statement


def stream(relation: duckdb.DuckDBPyRelation, rows: int) -> Iterator[pa.Table]:
    """As `fetch`, a batch at a time."""
    import pyarrow as pa

    json_columns = _json_columns(relation)
    for batch in relation.to_arrow_reader(rows):
        yield _with_json(pa.Table.from_batches([batch]), json_columns)


def _json_columns(relation: duckdb.DuckDBPyRelation) -> list[int]:
    return [index for index, type_ in enumerate(relation.types) if str(type_) == "JSON"]


def _with_json(table: pa.Table, columns: list[int]) -> pa.Table:
    import pyarrow as pa

    for index in columns:
        table = table.set_column(index, table.field(index).name, table.column(index).cast(pa.json_()))
    return table
