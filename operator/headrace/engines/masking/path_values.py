"""What the records of a batch have at a path, under any case of its names."""

import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from headrace.engines.masking.hidden_paths import ITEM, Path, folded
from headrace.plugin.batch import Batch
from headrace.stages.formats.json import values as json_values

_SAMPLE = 32


def paths_in(field: pa.Field, above: Path = ()) -> Iterator[tuple[Path, pa.DataType]]:
    path = (*above, field.name)
    yield path, field.type
    if pa.types.is_struct(field.type):
        for member in field.type:
            yield from paths_in(member, path)
    elif _is_list(field.type):
        yield from paths_in(field.type.value_field.with_name(ITEM), path)


def has_value(batch: Batch, path: Path, *, or_blank: bool = False) -> pa.Array:
    """For each record. Empty text is no value, unless `or_blank` is set."""
    found = pa.repeat(False, batch.num_rows)
    for column in _columns(batch, path):
        found = pc.or_(found, _is_filled(column, folded(path[1:]), or_blank))
    return found


def share_an_item(batch: Batch, one: Path, other: Path) -> bool:
    """For paths that a record has both of. If they lie in one list, whether one item has both."""
    one, other = folded(one), folded(other)
    ends = [end for end in range(1, len(one)) if one[end - 1] == ITEM and one[:end] == other[:end]]
    if not ends:
        return True
    end = ends[-1]
    lists = (_at(column, one[1:end]) for column in _columns(batch, one))
    return any(
        pc.and_(_is_filled(items, one[end:], False), _is_filled(items, other[end:], False)).true_count
        for items in lists
    )


def some_values(batch: Batch, path: Path) -> list[object]:
    """The first few. Most often the first records have them, and the others are not looked at."""
    found = []
    for records in (batch.slice(0, 8 * _SAMPLE), batch):
        ends = (_at(column, folded(path[1:])) for column in _columns(records, path))
        filled = (each.filter(_is_filled(each, (), or_blank=False)) for each in ends)
        if found := [value for each in filled for value in _plain(each[:_SAMPLE])]:
            break
    return found


def any_has_null(lines: pa.ChunkedArray, path: Path) -> bool:
    """Whether one of these lines of JSON has the key, with null for its value."""
    keys = "|".join((re.escape(f'"{each}"') if each.isascii() else '"') for each in path)
    likely = lines.filter(pc.match_substring_regex(lines, rf"(?:{keys})\s*:\s*null", ignore_case=True))
    return any(_is_null_at(json_values.parse(line.as_py()), folded(path)) for line in likely)


def _plain(values: pa.Array) -> list[object]:
    """Python has no room for some dates and times."""
    try:
        return list(values.to_pylist())
    except (ValueError, OverflowError):
        return []


def _columns(batch: Batch, path: Path) -> Iterator[pa.Array]:
    columns = (batch[name] for name in batch.column_names if name.lower() == path[0].lower())
    # Combining would copy even a single chunk.
    return (each.chunk(0) if each.num_chunks == 1 else each.combine_chunks() for each in columns)


def _at(values: pa.Array, path: Path) -> pa.Array:
    if not path:
        return values
    if (member := _member(values, path[0])) is not None:
        return _at(member, path[1:])
    return (
        _at(pc.list_flatten(values), path[1:]) if _is_list(values.type) and path[0] == ITEM else pa.nulls(0)
    )


def _is_filled(values: pa.Array, path: Path, or_blank: bool) -> pa.Array:
    if not path:
        if or_blank or values.type not in (pa.string(), pa.large_string()):
            return values.is_valid()
        return pc.greater(pc.binary_length(values), 0).fill_null(False)
    if (member := _member(values, path[0])) is not None:
        return _is_filled(member, path[1:], or_blank)
    if _is_list(values.type) and path[0] == ITEM:
        filled = _is_filled(pc.list_flatten(values), path[1:], or_blank)
        return pc.is_in(pa.arange(0, len(values)), pc.list_parent_indices(values).filter(filled))
    return pa.repeat(False, len(values))


def _member(values: pa.Array, name: str) -> pa.Array | None:
    names = folded(values.type.names) if pa.types.is_struct(values.type) else ()
    return pc.struct_field(values, [names.index(name)]) if name in names else None


def _is_null_at(value: object, path: Path) -> bool:
    if isinstance(value, dict) and path:
        return any(key.lower() == path[0] and _is_null_at(each, path[1:]) for key, each in value.items())
    if isinstance(value, list) and path:
        return any(_is_null_at(each, path[1:]) for each in value)
    return value is None


def _is_list(type_: pa.DataType) -> bool:
    return bool(pa.types.is_list(type_) or pa.types.is_large_list(type_))
