"""Repeats records in Arrow. The steps before it make sure that each has a list."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from headrace.api.errors import StageError
from headrace.api.plan import MAIN
from headrace.plugin.batch import Batch, with_fields
from headrace.plugin.processor import PIECE_BYTES, BatchProcessor, Output
from headrace.plugin.sizes import cuts, row_bytes
from headrace.plugin.tables import Fields, table_of, with_table
from headrace.sql import identifier, json_sql
from headrace.sql.casts import NULL_TYPE
from headrace.sql.fields import find_field
from headrace.sql.relational import Unnest
from headrace.sql.steps import Assign, Failure, Step

_ITEMS, _HAS_ITEMS = "_hr_items", "_hr_has_items"


class Exploder(BatchProcessor):
    def __init__(self, unnest: Unnest) -> None:
        self._unnest = unnest

    def steps(self, fields: Fields) -> list[Step]:
        name = find_field(self._unnest.field, fields) or self._unnest.field
        value, type_ = identifier(name), fields.get(name, NULL_TYPE)
        failure = Failure("NotAList", f"'{name}' is not a list")
        if type_ == "JSON":
            items = f"CAST({json_sql.opened(value, type_)} AS JSON[])"
            value = f"list_transform({items}, lambda item: {json_sql.closed('item')})"
        elif type_ != NULL_TYPE and not type_.endswith("]"):
            raise StageError(f"'{name}' is {type_} and no list", reason="InvalidExpression")
        filled = (
            f"CASE WHEN {_HAS_ITEMS} THEN {_ITEMS} ELSE [NULL] END" if self._unnest.keep_empty else _ITEMS
        )
        return [
            Assign(_ITEMS, "[]" if type_ == NULL_TYPE else value, failure),
            Assign(_HAS_ITEMS, f"len({_ITEMS}) > 0", failure),
            Assign(_ITEMS, filled, failure),
        ]

    def process(self, batch: Batch) -> Output:
        return Output.in_pieces(self._pieces(batch))

    def _pieces(self, batch: Batch) -> Iterator[Output]:
        unnest, lists = self._unnest, batch[_ITEMS].combine_chunks()
        parents, items = pc.list_parent_indices(lists), pc.list_flatten(lists)
        source = find_field(unnest.field, batch.column_names)
        values = {
            unnest.field: items.cast(pa.json_()) if source and batch[source].type == pa.json_() else items
        }
        if unnest.index:
            lengths = pc.list_value_length(lists).fill_null(0).cast(pa.int64())
            firsts = pc.subtract(pc.cumulative_sum(lengths), lengths).take(parents)
            values[unnest.index] = pc.if_else(
                batch[_HAS_ITEMS].take(parents), pc.subtract(pa.arange(0, len(items)), firsts), None
            )
        # The list itself is left behind first, or each item would carry a copy of it.
        light = with_fields(
            batch.drop_columns([_ITEMS, _HAS_ITEMS]), {unnest.field: pa.nulls(batch.num_rows)}
        )
        table = table_of(batch)
        if table:
            table = table.but(keys=(), types=tuple(pair for pair in table.types if pair[0] != source))
        light, own = light.combine_chunks(), pa.table(values)
        for start, end in cuts(row_bytes(light).take(parents), PIECE_BYTES):
            part = {name: own[name][start:end] for name in values}
            yield Output({MAIN: with_table(with_fields(light.take(parents[start:end]), part), table)})
