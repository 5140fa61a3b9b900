"""Finds the keys of JSON documents that may be a masked one under a new name."""

from collections.abc import Iterator
from typing import NamedTuple

import duckdb
import pyarrow as pa

from headrace import sql
from headrace.engines.masking.hidden_paths import Path, is_related
from headrace.engines.masking.likeness import sound_alike
from headrace.engines.masking.renames import Known
from headrace.sql import json_sql
from headrace.sql.casts import is_nested
from headrace.sql.covers import EVERY_ITEM


class NewKey(NamedTuple):
    is_alike: bool
    # The masked key has gone, as opposed to being there, and empty.
    is_in_its_place: bool


def new_keys(
    connection: duckdb.DuckDBPyConnection, values: pa.ChunkedArray, path: Path, known: Known
) -> dict[Path, NewKey]:
    """The keys on the way to this path that only documents without a value there have. Learns the others."""
    table, found = pa.table({"value": values}), dict[Path, NewKey]()
    type_ = str(connection.from_arrow(table.schema.empty_table()).types[0])
    for documents, start, leg in _legs(path, type_):
        for shape in sql.query(connection, _shapes_query(documents, leg), table).to_pylist():
            for depth, names in enumerate(shape["keys"]):
                keys = [(*path[: start + depth], name) for name in names or ()]
                if shape["has_value"]:
                    known.learn(keys)
                    continue
                for key in (each for each in keys if not is_related(each, path)):
                    is_gone = not shape["has_key"] or (key in found and found[key].is_in_its_place)
                    found[key] = NewKey(sound_alike(key[-1], leg[depth]), is_gone)
    known.learn(key for key, each in found.items() if not (each.is_alike or each.is_in_its_place))
    return {key: each for key, each in found.items() if not known.has(key)}


def _legs(path: Path, type_: str) -> Iterator[tuple[str, int, Path]]:
    """The parts of a path between its stars, each with a query of what it leads into, and where it starts."""
    text = f"CAST({'to_json(value)' if is_nested(type_) else 'value'} AS VARCHAR)"
    documents, start = f"SELECT TRY_CAST(lower({text}) AS JSON) AS document FROM batch", 0
    for end in (index for index, each in enumerate((*path, EVERY_ITEM)) if each == EVERY_ITEM):
        if leg := path[start:end]:
            yield documents, start, leg
        items = f"json_extract(json_extract(document, {_pointer(leg)}), '$[*]')"
        documents, start = f"SELECT unnest({items}) AS document FROM ({documents})", end + 1


def _pointer(path: Path) -> str:
    return json_sql.pointer("/".join(path)) if path else "''"


def _shapes_query(documents: str, path: Path) -> str:
    """Whether a document has the path, and its keys at each level. One that ends in null tells nothing."""
    pointers = [_pointer(path[:depth]) for depth in range(len(path) + 1)]
    ends = [
        f"json_type(document, {at}) = 'null'"
        + (f" OR json_type(document, {at}) = 'ARRAY'" if each.isdigit() else "")
        + f" AND NOT json_exists(document, {inner})"
        for each, at, inner in zip(path, pointers, pointers[1:], strict=False)
    ]
    return f"""
        SELECT DISTINCT json_exists(document, {pointers[-1]}) AS has_key,
               json_extract_string(document, {pointers[-1]}) NOT IN ('', '[]') IS TRUE AS has_value,
               [{", ".join(f"json_keys(document, {at})" for at in pointers[:-1])}] AS keys
        FROM ({documents})
        WHERE document IS NOT NULL AND ({" OR ".join(ends)}) IS NOT TRUE
    """
