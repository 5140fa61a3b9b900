"""Has the source compute the generated columns that its log leaves out.

Such a column depends only on its own row, so the logged row gives the value that it had then.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from headrace.stages.connectors.postgres.catalog import Table
from headrace.stages.connectors.postgres.quoting import literal, quote
from headrace.stages.connectors.postgres.read.values import copy_out
from headrace.stages.connectors.postgres.session import Session

_FORMULAS = r"""
    SELECT own.attname, pg_get_expr(adbin, adrelid), (
        SELECT coalesce(json_object_agg(attname, nullif(attcollation, 0)::regcollation::text), '{}')
        FROM pg_attribute WHERE attrelid = adrelid AND adbin::text ~ (':varattno ' || attnum || '\M'))
    FROM pg_attribute own JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE attrelid = %s AND attgenerated <> ''
"""


class Formula(NamedTuple):
    expression: str
    # For each column that it reads, what turns text into such a value.
    casts: dict[str, str]


def formulas_of(session: Session, table: Table, read: Collection[str]) -> dict[str, Formula]:
    def cast(name: str, collation: str | None) -> str:
        type_ = table.columns[name].type.base if name in table.columns else "text"
        return f"::{type_} COLLATE {collation}" if collation else f"::{type_}"

    if not any(table.columns[name].generated for name in read):
        return {}
    return {
        name: Formula(
            f"({expression})::{table.columns[name].type.base}",
            {each: cast(each, collation) for each, collation in inputs.items()},
        )
        for name, expression, inputs in session.rows(_FORMULAS, table.relation.oid)
        if name in read
    }


@dataclass(frozen=True)
class Generated:
    session: Session
    formulas: Mapping[str, Formula]

    @property
    def inputs(self) -> set[str]:
        return {name for each in self.formulas.values() for name in each.casts}

    def lacking(self, absent: Collection[str]) -> list[str]:
        return [name for name, each in self.formulas.items() if not each.casts.keys().isdisjoint(absent)]

    def compute(
        self, texts: Mapping[str, pa.Array], rows: pa.Array, absent: Collection[str]
    ) -> dict[str, pa.Array]:
        """As text, with one query. NULL where `rows` is false, and in the columns that are `lacking`."""
        nulls, lacking = pa.nulls(len(rows), pa.string()), self.lacking(absent)
        found = dict.fromkeys(self.formulas, nulls)
        if (names := [name for name in self.formulas if name not in lacking]) and rows.true_count:
            batches = copy_out(self.session, self._query(names, texts, rows), names, len(rows))
            values = pa.concat_tables(batches)
            found |= {
                name: pc.replace_with_mask(nulls, rows, values[name].combine_chunks()) for name in names
            }
        return found

    def _query(self, names: Sequence[str], texts: Mapping[str, pa.Array], rows: pa.Array) -> str:
        casts = {column: cast for name in names for column, cast in self.formulas[name].casts.items()}
        lists = (
            f"json_array_elements_text({literal(texts[each].filter(rows).to_pylist())})" for each in casts
        )
        typed = (f"c{at}{cast} AS {quote(name)}" for at, (name, cast) in enumerate(casts.items()))
        sources = ", ".join([f"generate_series(1, {rows.true_count})", *lists])
        aliases = ", ".join(["n", *(f"c{at}" for at in range(len(casts)))])
        expressions = ", ".join(self.formulas[name].expression for name in names)
        return (
            f"SELECT computed.* FROM ROWS FROM ({sources}) AS logged({aliases}), "
            f"LATERAL (SELECT {expressions} FROM (SELECT {', '.join(typed)}) AS typed) AS computed "
            "ORDER BY logged.n"
        )
