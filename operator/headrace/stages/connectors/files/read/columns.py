"""The final columns of a file's records: names, partition fields, declared types and their source."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from headrace.api.errors import StageError
from headrace.api.wording import did_you_mean
from headrace.plugin.batch import METADATA, ROW, SOURCE, Batch, Rejected, with_absent
from headrace.plugin.config import Column
from headrace.plugin.tables import Fields
from headrace.sql import casts
from headrace.sql.expressions import canonical_type
from headrace.sql.fields import fields_named
from headrace.sql.steps import Assign
from headrace.sql.text_columns import plain
from headrace.stages.connectors.files.config import FilesRead
from headrace.stages.connectors.files.read.input_file import FilesReading
from headrace.stages.formats import fields as declared
from headrace.stages.formats import notation
from headrace.stages.formats.fields import Declared, distinct_names, present_names
from headrace.stages.storage.partitions import key_of
from headrace.stages.storage.paths import WITH_HEADER, format_of

# So that `naem` and `nme` are like `name`.
_ALIKE = 0.7
# Of the different values that fail in one batch. The others get the general advice.
_MOST_EXPLAINED = 50


def with_final_columns(
    records: Batch, reading: FilesReading, source: str, partition: Mapping[str, str | None]
) -> Batch:
    config, rows = reading.config, records.num_rows
    columns = dict(zip(distinct_names(records.column_names, reading.repeats), records.columns, strict=True))
    columns.pop(ROW, None)
    given = present_names(records, columns).union(map(str.lower, partition))
    _require_declared_found(
        reading, given, [*columns, *partition], has_header=(config.format or format_of(source)) in WITH_HEADER
    )
    for key, value in partition.items():
        name = next(iter(fields_named(key, columns)), key)
        if name not in columns or columns[name].null_count == rows:
            columns[name] = pa.repeat(pa.scalar(value, pa.string()), rows)
            continue
        columns[name], other = _from_folder(columns[name].combine_chunks(), value)
        if other.null_count < rows:
            repeat = distinct_names([*columns, name], reading.repeats)[-1]
            columns[repeat] = other
            given.add(repeat.lower())
    columns = Declared.of(config).applied_to(columns, rows)
    # No destination writes metadata unasked, so a file's own goes on as a field too, like a folder's.
    for name in [each for each in columns if each in METADATA and each in given and each not in partition]:
        if not fields_named(key := key_of(name), columns):
            columns[key] = columns[name]
            given.add(key)
    columns[SOURCE] = pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int8()), rows), [source])
    absent = [name for name in columns if name != SOURCE and name.lower() not in given]
    return with_absent(pa.table(columns), absent)


def _from_folder(own: pa.Array, value: str | None) -> tuple[pa.Array, pa.Array]:
    """The folder's value wins, as in Spark and DuckDB. Beside it, the file's own where that is another."""
    own, folder = plain(own), pa.scalar(value, pa.string())
    # Spark names no zone in a folder.
    ways = [[own.type], [pa.timestamp("us"), own.type]][: 1 + pa.types.is_timestamp(own.type)]
    for way in ways:
        with suppress(pa.ArrowException):
            typed = reduce(pc.cast, way, folder)
            return pa.repeat(typed, len(own)), pc.if_else(pc.equal(own, typed).fill_null(False), None, own)
    return pa.repeat(folder, len(own)), own


def _require_declared_found(
    reading: FilesReading, given: Collection[str], found: Sequence[str], *, has_header: bool
) -> None:
    """A name in `columns` that a file lacks is misspelt or renamed, if an unread field is like it."""
    names = [column.name for column in reading.config.columns or ()]
    reading.had.update(name.lower() for name in names if name.lower() in given)
    for name in names:
        if has_header and name.lower() not in reading.optional:
            _refuse_renamed(
                reading, name, frozenset(map(str.lower, reading.offered or given)), name.lower() in given
            )
        if name.lower() in given or name.lower() in reading.optional:
            continue
        # JSON may leave out a field that has no value, and only a header says that it is gone.
        if name.lower() in reading.had and not has_header:
            continue
        others = [each for each in names if each != name]
        unread = [each for each in {*reading.offered, *found} - {name} if not fields_named(each, others)]
        if hint := did_you_mean(name, unread, likeness=_ALIKE):
            where = "a file lacks" if name.lower() in reading.had else "no file has"
            message = (
                f"{where} the field '{name}' that columns names{hint} Correct the name; or, if "
                "files may lack it, list it in the Pipeline's optionalFields"
            )
            raise StageError(message, reason="UnknownField")


def _refuse_renamed(reading: FilesReading, name: str, header: frozenset[str], is_given: bool) -> None:
    """No stage sees the columns that are not read, so only here can a rename be noticed."""
    reading.headers.setdefault((name, is_given), header)
    lacking, having = (reading.headers.get((name, each)) for each in (False, True))
    if lacking and having and lacking - having:
        message = (
            f"a file lacks the field '{name}' that columns names, and has one that other files lack. "
            "If it was renamed, name both in columns and in the Pipeline's optionalFields. If it is new, "
            "list only it in optionalFields"
        )
        raise StageError(message, reason="UnknownField")


def explained(reading: FilesReading, rejected: Rejected) -> list[Rejected]:
    """The records whose text does not convert, by what is wrong with it."""
    records = rejected.records
    column = next((c for c in reading.config.declared() if rejected.message.startswith(f"'{c.name}'")), None)
    name = next(iter(fields_named(column.name, records.column_names)), None) if column else None
    if not (column and name and rejected.code == "ConversionFailed" and records[name].type == pa.string()):
        return [rejected]
    # The options that it names are those of CSV, but for the formats of times.
    source = records[SOURCE][0].as_py() if len(records) else ""
    is_csv = (reading.config.format or format_of(source)) in ("csv", "xlsx")
    values = records[name].to_pylist()
    causes = _causes(column, [*dict.fromkeys(values)][:_MOST_EXPLAINED], reading, is_csv=is_csv)
    rows: dict[str, list[int]] = {}
    for row, value in enumerate(values):
        cause = causes.get(value)
        message = f"'{column.name}' cannot be converted to {column.type}: it has {cause}"
        rows.setdefault(message if cause else rejected.message, []).append(row)
    return [Rejected(records.take(each), rejected.code, message) for message, each in rows.items()]


def _causes(column: Column, values: list[str], reading: FilesReading, *, is_csv: bool) -> dict[str, str]:
    target, may_quote = canonical_type(column.type), not reading.covered
    if casts.is_number(target) and is_csv:
        return {each: notation.why_no_number(column.name, each, may_quote=may_quote) for each in values}
    if not casts.is_moment(target):
        return {}
    option = "dateFormat" if target == "DATE" else "timestampFormat"
    patterns = notation.likely_patterns(values, has_time=target != "DATE")
    return {
        each: notation.why_no_moment(each, patterns, option, may_quote=may_quote)
        for each in values
        if is_csv or any(map(str.isdigit, each))
    }


def conversion(column: Column, fields: Fields, config: FilesRead) -> Assign:
    """With the file's own ways to write a time, and advice on them."""
    target = canonical_type(column.type)
    if not casts.is_moment(target):
        advice = "; for CSV, see decimalSeparator and nullValues" * casts.is_number(target)
        return declared.conversion(column, fields, advice=advice)
    option, pattern = "timestampFormat", config.timestamp_format
    if target == "DATE":
        option, pattern = "dateFormat", config.date_format
    advice = f"; it must be in ISO 8601, or as {option} says"
    return declared.conversion(column, fields, pattern=pattern, advice=advice)
