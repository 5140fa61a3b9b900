"""Finds how far apart in time a join's conditions let its records be."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from headrace.sql.expressions import Node
from headrace.sql.queries.per_record import ONE_STEP, NeedsEverythingError
from headrace.sql.queries.query import INPUT
from headrace.sql.queries.syntax import arguments, conjuncts, text_of
from headrace.sql.queries.windows import Measure, is_fixed_length
from headrace.sql.times import TIME

_AT_MOST = ("COMPARE_LESSTHAN", "COMPARE_LESSTHANOREQUALTO", "COMPARE_EQUAL")
_AT_LEAST = ("COMPARE_GREATERTHAN", "COMPARE_GREATERTHANOREQUALTO", "COMPARE_EQUAL")
_ADVICE = (
    "a join of streams needs both bounds in its ON, as in "
    f"b.{TIME} BETWEEN a.{TIME} - INTERVAL 1 MINUTE AND a.{TIME} + INTERVAL 1 MINUTE"
)


@dataclass(frozen=True)
class Sum:
    """Times, by the alias of their input, and lengths, each with its factor."""

    times: Counter[str]
    lengths: Counter[str]

    def length(self, measure: Measure) -> int:
        return abs(sum(factor * measure(length) for length, factor in self.lengths.items()))


@dataclass(frozen=True)
class Link:
    """One JOIN: the input that it adds, its conditions, and the two bounds that tie it to an earlier one."""

    alias: str
    conditions: list[Node]
    bounds: tuple[Sum, Sum]


def joined_inputs(node: Node) -> list[Node]:
    if node["type"] == "JOIN" and node["right"]["type"] != "JOIN":
        return [*joined_inputs(node["left"]), *joined_inputs(node["right"])]
    if node["type"] != INPUT or node["window"]:
        raise NeedsEverythingError(ONE_STEP)
    return [node]


def joins(node: Node) -> list[Node]:
    return [*joins(node["left"]), node] if node["type"] == "JOIN" else []


def links(select: Node) -> Iterator[Link]:
    aliases = [each["alias"].lower() for each in joined_inputs(select["from_table"])]
    chain = joins(select["from_table"])
    # After an outer join, WHERE does not decide what matches.
    shared = conjuncts(select["where_clause"]) if all(each["join_type"] == "INNER" for each in chain) else []
    for count, join in enumerate(chain, start=1):
        if join["join_type"] not in ("INNER", "LEFT", "RIGHT", "FULL") or join["ref_type"] not in (
            "REGULAR",
            "CROSS",
        ):
            raise NeedsEverythingError("only inner, LEFT, RIGHT and FULL joins work as records come")
        conditions = [*conjuncts(join["condition"]), *shared]
        yield Link(aliases[count], conditions, _bounds(conditions, aliases[count], aliases[:count]))


def _bounds(conditions: list[Node], alias: str, earlier: list[str]) -> tuple[Sum, Sum]:
    differences = [_sum([(low, 1), (high, -1)]) for each in conditions for low, high in _orderings(each)]
    for other in earlier:
        upper, lower = (
            next(
                (each for each in differences if each and each.times == Counter({alias: sign, other: -sign})),
                None,
            )
            for sign in (1, -1)
        )
        if upper and lower:
            return upper, lower
    raise NeedsEverythingError(_ADVICE)


def _orderings(condition: Node) -> Iterator[tuple[Node, Node]]:
    """The pairs of which it says that the first is at most the second."""
    if condition["type"] == "COMPARE_BETWEEN":
        yield from [(condition["lower"], condition["input"]), (condition["input"], condition["upper"])]
    if condition["type"] in _AT_MOST:
        yield condition["left"], condition["right"]
    if condition["type"] in _AT_LEAST:
        yield condition["right"], condition["left"]


def _sum(terms: list[tuple[Node, int]]) -> Sum | None:
    total = Sum(Counter(), Counter())
    while terms:
        node, sign = terms.pop()
        path = [each.lower() for each in node.get("column_names", ())]
        if path[1:] == [TIME]:
            total.times[path[0]] += sign
        elif node.get("function_name") in ("+", "-") and len(operands := arguments(node)) == 2:
            terms += [(operands[0], sign), (operands[1], sign if node["function_name"] == "+" else -sign)]
        elif is_fixed_length(node):
            total.lengths[text_of(node)] += sign
        else:
            return None
    return total


def common_keys(select: Node) -> list[str]:
    """The fields that every JOIN sets equal to an earlier input's field of the same name."""
    return sorted(set.intersection(*(set(_same_names(each)) for each in links(select))))


def _same_names(link: Link) -> Iterator[str]:
    for each in link.conditions:
        if each["type"] in ("COMPARE_EQUAL", "COMPARE_NOT_DISTINCT_FROM"):
            left, right = (
                [name.lower() for name in each[side].get("column_names", ())] for side in ("left", "right")
            )
            tied = {name for bound in link.bounds for name in bound.times}
            if len(left) == len(right) == 2 and left[1] == right[1] and {left[0], right[0]} == tied:
                yield left[1]
