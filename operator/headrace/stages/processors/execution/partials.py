"""Splits a grouped query into what each record adds, and what is made of the sums."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from headrace.sql.expressions import Node, is_aggregate, names_in, walk
from headrace.sql.queries.plans import mentions_bounds
from headrace.sql.queries.syntax import arguments, item, name_of, rewritten, text_of
from headrace.sql.queries.windows import PLACE

_MOST_DIGITS = 38
# Of partial results, each of these gives what it gives of the records.
_OWN_MERGE = ("sum", "min", "max", "bool_and", "bool_or", "bit_and", "bit_or", "bit_xor")


def with_names(select: Node) -> Node:
    """With an alias for each aggregate, so that rewriting it does not rename its column."""
    items = [
        {**each, "alias": name_of(each)}
        if each["class"] != "COLUMN_REF" and each["class"] != "STAR"
        else each
        for each in select["select_list"]
    ]
    return {**select, "select_list": items}


def operands_of(select: Node) -> dict[str, Node]:
    """What the aggregates evaluate for each record, by a column name that edits elsewhere leave alone."""
    found = {text_of(each): each for call in filter(is_aggregate, walk(select)) for each in _operands(call)}
    return {f"_hr_operand{index}": found[text] for index, text in enumerate(sorted(found))}


def _operands(call: Node) -> list[Node]:
    nodes = [*arguments(call), *(each["expression"] for each in call["order_bys"]["orders"]), call["filter"]]
    return [each for each in nodes if each and names_in(each) and not mentions_bounds(each)]


def on_operands(select: Node, operands: dict[str, Node]) -> Node:
    columns = {text_of(node): item(name) for name, node in operands.items()}

    def call(node: Node) -> Node | None:
        if not is_aggregate(node):
            return None
        own = _operands(node)
        return dict(
            rewritten(node, lambda each: columns[text_of(each)] if any(each is one for one in own) else None)
        )

    return dict(rewritten(select, call))


@dataclass(frozen=True)
class Partial:
    merge: str
    # Its value for one record.
    start: str
    is_count: bool = False
    operand: str = ""


@dataclass
class Partials:
    """The query over partial results, and the columns that those have."""

    select: Node
    columns: dict[str, Partial] = field(default_factory=dict)
    # The operands that must be numbers, or else their sum is not defined.
    summed: set[str] = field(default_factory=set)

    def can_add_up(self, operands: Mapping[str, pa.ChunkedArray]) -> bool:
        types = (operands[name].type for name in self.summed if name in operands)
        return not any(pa.types.is_temporal(each) or pa.types.is_interval(each) for each in types)

    def has_turned_to_text(self, earlier: pa.Table, records: pa.Table) -> bool:
        texts = {each.name for each in records.schema if each.type == pa.string()}
        return any(
            each.operand in texts and earlier[name].type not in (pa.string(), pa.null())
            for name, each in self.columns.items()
            if each.merge in ("min", "max")
        )

    def folds(self, *, has_earlier: bool) -> Iterator[str]:
        """Select items for a table in which records, which have a PLACE, follow earlier partial results."""
        for name, each in self.columns.items():
            value = (
                f"CASE WHEN {PLACE} IS NULL THEN {name} ELSE {each.start} END" if has_earlier else each.start
            )
            yield (
                f"CAST(sum({value}) AS BIGINT) AS {name}"
                if each.is_count
                else f"{each.merge}({value}) AS {name}"
            )

    def widenable(self, earlier: pa.Table) -> pa.Table:
        """With the narrowest types, since DuckDB rounds new values to fit a sum of 38 digits, or a guess."""
        for index, (name, column) in enumerate(zip(earlier.column_names, earlier.columns, strict=True)):
            if column.null_count == earlier.num_rows:
                earlier = earlier.set_column(index, name, pa.nulls(earlier.num_rows))
            elif name in self._sums and pa.types.is_decimal(column.type):
                largest = max(abs(int(each)) for each in pc.min_max(column).as_py().values())
                digits = min(_MOST_DIGITS, len(str(largest)) + column.type.scale)
                # A cast would copy the column out of its files and into memory.
                chunks = [each.view(pa.decimal128(digits, column.type.scale)) for each in column.chunks]
                earlier = earlier.set_column(index, name, pa.chunked_array(chunks))
        return earlier

    def restored(self, held: pa.Table) -> str:
        """A select list. Arrow has no HUGEINT, so a sum of integers has become a decimal."""
        whole = [name for name in self._sums if held[name].type == pa.decimal128(_MOST_DIGITS, 0)]
        return (
            f"* REPLACE ({', '.join(f'CAST({name} AS HUGEINT) AS {name}' for name in whole)})"
            if whole
            else "*"
        )

    @property
    def _sums(self) -> list[str]:
        return [name for name, each in self.columns.items() if each.merge == "sum"]


def partials_of(select: Node) -> Partials | None:
    """None if an aggregate needs the records themselves, as median does."""
    calls = {text_of(each): each for each in filter(is_aggregate, walk(select))}
    partials = Partials(select)
    merged = {text: _merged(calls[text], partials) for text in sorted(calls)}
    if None in merged.values():
        return None
    partials.select = rewritten(
        select, lambda node: item(merged[text_of(node)]) if is_aggregate(node) else None
    )
    return partials


def _merged(call: Node, partials: Partials) -> str | None:
    name, given = call["function_name"].lower(), arguments(call)
    if call["distinct"] or call["order_bys"]["orders"] or call["export_state"] or len(given) > 1:
        return None
    if mentions_bounds(call):
        return None
    operand = text_of(given[0]) if given else "1"
    value = f"CASE WHEN {text_of(call['filter'])} THEN {operand} END" if call["filter"] else operand

    def merge(partial: Partial) -> str:
        column = f"_hr_partial{len(partials.columns)}"
        partials.columns[column] = partial
        return f"{partial.merge}({column})"

    count = Partial("sum", f"CAST({value} IS NOT NULL AS BIGINT)", is_count=True)
    if name in ("count", "count_star"):
        return f"CAST({merge(count)} AS BIGINT)"
    if name in ("sum", "avg", "mean"):
        partials.summed.add(operand)
    if name in ("avg", "mean"):
        return f"CAST({merge(Partial('sum', value))} / {merge(count)} AS DOUBLE)"
    return merge(Partial(name, value, operand=operand)) if name in _OWN_MERGE else None
