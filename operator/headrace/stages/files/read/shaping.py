"""The last touches to a file's records: names, partition fields, declared columns and their source."""

from collections.abc import Collection, Mapping, Sequence

import pyarrow as pa

from headrace.plugin import casts
from headrace.plugin.batch import ROW, SOURCE, Batch, with_absent
from headrace.plugin.config import Column
from headrace.plugin.errors import StageError
from headrace.plugin.expressions import canonical_type
from headrace.plugin.fields import fields_named
from headrace.plugin.steps import Assign, Fields
from headrace.plugin.suggest import did_you_mean
from headrace.stages.decoding import declared
from headrace.stages.decoding.declared import Declared, distinct_names, present_names
from headrace.stages.files.config import FilesRead
from headrace.stages.files.paths import WITH_HEADER, format_of
from headrace.stages.files.read.decoding import Reading

# So that `naem` and `nme` are like `name`.
_ALIKE = 0.7


def shaped(records: Batch, reading: Reading, source: str, partition: Mapping[str, str | None]) -> Batch:
    config, rows = reading.config, records.num_rows
    columns = dict(zip(distinct_names(records.column_names, reading.repeats), records.columns, strict=True))
    columns.pop(ROW, None)
    given = present_names(records, columns).union(map(str.lower, partition))
    _require_spelt(
        reading, given, [*columns, *partition], has_header=(config.format or format_of(source)) in WITH_HEADER
    )
    for key, value in partition.items():
        name = next(iter(fields_named(key, columns)), key)
        if name not in columns or columns[name].null_count == rows:
            columns[name] = pa.repeat(pa.scalar(value, pa.string()), rows)
    columns = Declared.of(config).applied_to(columns, rows)
    columns[SOURCE] = pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int8()), rows), [source])
    absent = [name for name in columns if name != SOURCE and name.lower() not in given]
    return with_absent(pa.table(columns), absent)


def _require_spelt(
    reading: Reading, given: Collection[str], found: Sequence[str], *, has_header: bool
) -> None:
    """A name in `columns` that a file lacks is misspelt or renamed, if an unread field is like it."""
    names = [column.name for column in reading.config.columns or ()]
    reading.had.update(name.lower() for name in names if name.lower() in given)
    for name in names:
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
