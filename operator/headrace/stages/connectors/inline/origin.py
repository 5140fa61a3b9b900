"""Emits the records of a manifest."""

import json
from collections.abc import Generator
from itertools import groupby

import pyarrow as pa

from headrace.api.model import Json, digest
from headrace.plugin.context import Context
from headrace.plugin.origin import Emission, Origin, Position
from headrace.plugin.steps import cast_step
from headrace.plugin.tables import TABLE, Fields, TableInfo, with_table
from headrace.sql.relational import Cast
from headrace.sql.steps import Step
from headrace.stages.connectors.inline.config import Inline

_SPLIT = 0


class Listed(Origin):
    def __init__(self, config: Inline, context: Context) -> None:
        self._config = config
        self._context = context

    def steps(self, fields: Fields) -> list[Step]:
        return [cast_step(Cast(each.name, each.type), fields) for each in self._config.columns or ()]

    def read(self, start: Position) -> Generator[Emission, None, None]:
        if not self._context.writer.owns(_SPLIT):
            return
        records = self._config.records
        self._context.catalog.announce(
            self._context.stage, filter(None, (each.get(TABLE) for each in records))
        )
        count, fingerprint = start.splits.get(str(_SPLIT), (0, None))
        first = count if fingerprint == digest(records[:count]) else 0
        for name, group in groupby(records, key=lambda record: record.get(TABLE)):
            table = with_table(self._table(list(group)), TableInfo(name=name) if name else None)
            if first < table.num_rows:
                yield Emission(table.slice(first), unfinished=True)
            first = max(0, first - table.num_rows)
        yield Emission(position=Position({str(_SPLIT): [len(records), digest(records)]}))

    def _table(self, records: list[dict[str, Json]]) -> pa.Table:
        declared = [column.name for column in self._config.columns or ()]
        names = declared or dict.fromkeys(name for record in records for name in record)
        return pa.table({name: _column([record.get(name) for record in records]) for name in names})


def _column(values: list[Json]) -> pa.Array:
    """The values in one type if that holds them all exactly, and otherwise as text or JSON."""
    kinds = {type(value) for value in values} - {type(None)}
    if len(kinds) <= 1 or kinds == {int, float}:
        try:
            return pa.array(values)
        except (pa.ArrowException, OverflowError):
            pass
    nested = bool(kinds & {dict, list})
    texts = [
        value if value is None or (isinstance(value, str) and not nested) else json.dumps(value)
        for value in values
    ]
    return pa.array(texts, pa.json_() if nested else pa.string())
