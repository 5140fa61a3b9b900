"""SQL functions that are written in Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from headrace.api.installed import FUNCTIONS, BrokenPluginError, load, offered

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


@dataclass(frozen=True)
class SqlFunction:
    call: Callable[..., Any]
    takes: Sequence[str]
    returns: str

    def __call__(self, *arguments: Any) -> Any:
        return self.call(*arguments)


def sql_function(*takes: str, returns: str) -> Callable[[Callable[..., Any]], SqlFunction]:
    """Gives a pure function its DuckDB types. A NULL argument makes NULL without a call."""
    return lambda call: SqlFunction(call, takes, returns)


def add_functions(connection: DuckDBPyConnection) -> None:
    """One that is broken is left out, and `problem_of` tells why to whoever names it."""
    for name in offered(FUNCTIONS):
        with suppress(BrokenPluginError):
            _add(connection, name)


def problem_of(name: str) -> str | None:
    """Why an installed function is not there."""
    import duckdb

    try:
        for spelling in (each for each in offered(FUNCTIONS) if each.lower() == name.lower()):
            with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
                _add(connection, spelling)
    except BrokenPluginError as error:
        return str(error)
    return None


def _add(connection: DuckDBPyConnection, name: str) -> None:
    import duckdb
    from duckdb.func import FunctionNullHandling

    function = load(FUNCTIONS, name)
    if not isinstance(function, SqlFunction):
        raise BrokenPluginError(FUNCTIONS, name, "is not decorated with @sql_function")
    if find_spec("numpy") is None:
        raise BrokenPluginError(FUNCTIONS, name, "needs NumPy; run: pip install 'headrace[functions]'")
    if connection.execute("FROM duckdb_functions() WHERE function_name = lower(?)", [name]).fetchone():
        raise BrokenPluginError(FUNCTIONS, name, "has the name of a built-in function")

    # DuckDB's own handling of NULL would forbid the function to return one.
    def call(*arguments: Any) -> Any:
        return None if any(each is None for each in arguments) else function(*arguments)

    call.__signature__ = _positional(len(function.takes))  # type: ignore[attr-defined]
    try:
        takes, returns = map(connection.sqltype, function.takes), connection.sqltype(function.returns)
        connection.create_function(
            name, call, list(takes), returns, null_handling=FunctionNullHandling.SPECIAL
        )
    except duckdb.Error as error:
        raise BrokenPluginError(FUNCTIONS, name, f"is refused by DuckDB: {error}") from None


def _positional(count: int) -> object:
    """DuckDB counts a function's arguments by its signature."""
    from inspect import Parameter, Signature

    return Signature([Parameter(f"argument{index}", Parameter.POSITIONAL_ONLY) for index in range(count)])
