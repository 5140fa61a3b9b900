"""Which of a database's tables and columns a stage reads."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial

from headrace.api.errors import StageError
from headrace.api.wording import did_you_mean
from headrace.plugin.batch import METADATA
from headrace.plugin.context import Context
from headrace.plugin.tables import TableInfo
from headrace.sql.fields import fields_named
from headrace.stages.database.read_options import DatabaseRead, SourceTable, matches

# As gh-ost, pt-online-schema-change and LHM name the copies that they make of a table.
_GHOST = re.compile(r"_.+_(gho|del|new|old)|lhm[na]_.+")


def select_tables(
    config: DatabaseRead, qualified: Callable[[str], str], tables: Collection[str], others: Collection[str]
) -> dict[str, SourceTable]:
    """Each chosen table's entry, by its full name. An exact name outranks patterns, and an earlier a later.

    Patterns match only `tables`. The `others`, such as views and partitions, must be named.
    """
    entries = config.entries()
    named = {
        entry.name if entry.query else qualified(entry.name): entry
        for entry in entries
        if not entry.is_pattern
    }
    for name, entry in named.items():
        if not entry.query and name not in tables and name not in others:
            raise _missing(f"there is no table '{name}'{did_you_mean(name, [*tables, *others])}")
    excluded = [qualified(each) for each in config.exclude_tables]
    patterns = [qualified(entry.name) for entry in entries if entry.is_pattern]
    for name in (each for each in excluded if not set(each) & set("*?")):
        # If it is misspelt or renamed, a pattern reads the table that was to stay behind.
        is_found = any(matches(name, each) for each in (*tables, *others))
        if not is_found and any(matches(each, name) for each in patterns):
            hint = did_you_mean(name, tables) or "."
            raise _missing(
                f"excludeTables names '{name}', and there is no such table{hint} Correct or remove it. "
                f"If it is not always there, write '{name}*'"
            )
    chosen: dict[str, SourceTable] = {}
    for entry in entries:
        if not entry.is_pattern:
            chosen |= {name: entry for name, each in named.items() if each is entry}
            continue
        found = [name for name in sorted(tables) if matches(qualified(entry.name), name)]
        if not found:
            raise _missing(f"no table matches '{qualified(entry.name)}'")
        for name in found:
            if name not in named and not any(matches(each, name) for each in excluded):
                chosen.setdefault(name, entry)
    return chosen


def announce(
    tables: Mapping[str, SourceTable],
    context: Context,
    columns_of: Callable[[str], Iterable[str]],
    has_rows: Callable[[str], bool] = lambda _: True,
) -> dict[str, SourceTable]:
    """Call it before the first emission, and whenever the tables are chosen anew. Returns those to read."""
    tables = _admitted(tables, context, columns_of, has_rows)
    context.catalog.excluded.update(
        {(context.stage, name): each.exclude_columns for name, each in tables.items()}
    )
    columns = context.catalog.columns
    excluding = {name: entry for name, entry in tables.items() if entry.is_pattern and entry.exclude_columns}
    for name, entry in (tables if context.catalog.wants_columns else excluding).items():
        if not entry.query and name not in columns:
            columns[name] = list(columns_of(name))
    for entry in {each.name: each for each in excluding.values()}.values():
        present = {each for name in excluding if excluding[name] is entry for each in columns[name]}
        if missing := [name for name in entry.exclude_columns if not fields_named(name, present)]:
            problem = f"no table of '{entry.name}' has a column '{missing[0]}'"
            hint = did_you_mean(missing[0], present) or "."
            raise StageError(
                f"{problem}{hint} Correct or remove it in excludeColumns", reason="ColumnNotFound"
            )
    context.catalog.announce(context.stage, tables)
    return tables


def _admitted(
    tables: Mapping[str, SourceTable],
    context: Context,
    columns_of: Callable[[str], Iterable[str]],
    has_rows: Callable[[str], bool],
) -> dict[str, SourceTable]:
    """Without the new tables that would get around a mask. Most soon go, or become a partition."""

    def read_columns(name: str) -> list[str]:
        entry = tables[name]
        return [each for each in entry.columns or columns_of(name) if each not in entry.exclude_columns]

    admitted, withheld = {}, []
    for name, entry in tables.items():
        ask = context.catalog.objection if entry.is_pattern else None
        if not (error := ask and ask(context.stage, name, partial(read_columns, name))):
            admitted[name] = entry
        elif _GHOST.fullmatch(name.partition(".")[2]):
            context.warn(f"{name} is not read: it is a schema change's copy of a masked table")
        elif has_rows(name):
            withheld.append(error)
    context.catalog.withheld[context.stage] = withheld
    return admitted


def select_columns(table: str, entry: SourceTable, present: Sequence[str], keys: Sequence[str]) -> list[str]:
    """In the table's order. A misspelt excludeColumns would leak the column, so it is an error too."""
    # What a pattern excludes need not be in each of its tables, but must be spelt right where it is.
    folded = {name.lower() for name in present}
    excluded = [name for name in entry.exclude_columns if not entry.is_pattern or name.lower() in folded]
    for name in filter(None, [*entry.columns, *excluded, *entry.keys, entry.replication_key]):
        if name not in present:
            message = f"{table} has no column '{name}'{did_you_mean(name, present)}"
            if name in excluded:
                message += "" if message.endswith("?") else "."
                message += " In excludeColumns, give its new name if it was renamed, or remove it if dropped"
            raise StageError(message, reason="ColumnNotFound")
    chosen = [
        name for name in present if name in (entry.columns or present) and name not in entry.exclude_columns
    ]
    needed = [*(keys if entry.method == "LogBased" else entry.keys), entry.replication_key]
    if left_out := [name for name in needed if name and name not in chosen]:
        raise StageError(f"{table} cannot be read without its key '{left_out[0]}'", reason="KeyDropped")
    if reserved := [name for name in chosen if name.lower() in METADATA]:
        message = f"the column '{reserved[0]}' of {table} has a name of record metadata"
        raise StageError(
            f"{message}. Put it in excludeColumns, or rename it in a query", reason="InvalidName"
        )
    if not chosen:
        raise StageError(f"{table} has no column to read", reason="ColumnNotFound")
    return chosen


def with_exclusions(info: TableInfo, entry: SourceTable, present: Sequence[str]) -> TableInfo:
    """So that the engine can tell when an excluded column comes back under another name."""
    excluded = tuple(name for name in present if name in entry.exclude_columns)
    return info.but(excluded=excluded, layout=tuple(present)) if excluded else info


def with_generated(info: TableInfo, inputs: Mapping[str, Collection[str]]) -> TableInfo:
    """So that the engine can tell what a hidden column shows through. `inputs` are each column's own."""

    def all_inputs(name: str) -> tuple[str, ...]:
        found = set(inputs[name])
        while more := {each for known in found for each in inputs.get(known, ())} - found:
            found |= more
        return tuple(sorted(found))

    return info.but(generated=tuple((name, all_inputs(name)) for name, _ in info.types if inputs.get(name)))


def with_view(info: TableInfo, inputs: Mapping[str, Collection[tuple[str, str]]]) -> TableInfo:
    """So that the engine can tell what a view shows of other tables' hidden columns."""
    viewed = ((name, *each) for name, _ in info.types for each in sorted(inputs.get(name, ())))
    return info.but(viewed=tuple(viewed))


def _missing(message: str) -> StageError:
    return StageError(message, reason="TableNotFound", retryable=True)
