"""How much of a field an expression shows.

Each function lists what it can prove, and they err on different sides. `strength_of` never overstates what is
hidden, and `may_show` never overlooks what can be read.
"""

import re

from headrace.api.model import Json
from headrace.sql.covers import Strength
from headrace.sql.expressions import Node, names_in, parse, render, walk
from headrace.sql.fields import lowered

_COUNTS = ("count", "approx_count_distinct")
HASHES = ("sha256", "sha1", "md5", "md5_number", "hash")
_ARITHMETIC = ("+", "-", "*", "/", "//", "%")
_NULL_TESTS = ("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL")
_TESTS = (*_NULL_TESTS, "OPERATOR_NOT", "COMPARE_IN", "COMPARE_NOT_IN")
# Functions whose result has all of each argument.
_PRESERVING = frozenset(
    {"||", "concat", "concat_ws", "upper", "lower", "ucase", "lcase", "reverse", "to_json", "struct_pack"}
    | {"trim", "ltrim", "rtrim", "list_value", "encode", "decode", "hex", "to_hex", "base64", "to_base64"}
)
# Functions from whose result the value cannot be read. Any other may show it.
_COARSE = frozenset(
    {*_COUNTS, "sum", "avg", "mean", "median", "stddev", "length", "len", "strlen", "sign", "typeof"}
    | {"year", "quarter", "month", "week", "dayofweek", "hour", "date_part", "datepart", "date_trunc"}
    | {"~~", "!~~", "~~*", "!~~*", "contains", "starts_with", "ends_with", "regexp_matches"}
)
# These give a value of their first argument, and only compare those of the second.
_PICKING = frozenset({"arg_min", "arg_max", "argmin", "argmax", "min_by", "max_by"})
_DOMAIN = re.compile(r"split_part\(.*, '@', (2|-1)\)")
# A format without the day of the month makes a date coarser.
_DAY = re.compile(r"%-?[dejcxF]")

# To keep more characters than this only makes a text fit somewhere.
_LONGEST_HINT = 6
_PLACEHOLDER = re.compile(r"'.*(\*\*|xxx|redacted|masked|hidden).*'|'[*x]'", re.IGNORECASE)
_LOCAL_PART = re.compile(r"'\^?(\.|\[\^@\])[*+]\??@?'")


def strength_of(expression: str, field: str) -> Strength:
    """How well it hides a field. Where that cannot be told, the answer is `PARTIAL`."""
    return _strength(parse(expression), field.lower())


def _strength(tree: Json, name: str) -> Strength:
    if isinstance(tree, list):
        return min((_strength(each, name) for each in tree), default=Strength.CONSTANT)
    if not isinstance(tree, dict) or (_is_null_test(tree) and _has_plain_operands(tree)):
        return Strength.CONSTANT
    if tree.get("class") == "COLUMN_REF":
        if name not in lowered(tree["column_names"]):
            return Strength.CONSTANT
        return Strength.NONE if len(tree["column_names"]) == 1 else Strength.PARTIAL
    inner, function = _strength(list(tree.values()), name), str(tree.get("function_name")).lower()
    if function in HASHES:
        return max(inner, Strength.HASHED)
    if tree.get("class") == "CASE" and all(_strength(each, name) == Strength.NONE for each in _results(tree)):
        return Strength.NONE
    is_whole = (
        function in _PRESERVING or tree.get("class") == "CAST" or tree.get("type") == "OPERATOR_COALESCE"
    )
    return inner if is_whole else max(inner, Strength.PARTIAL)


def hashed_by(expression: str) -> frozenset[str]:
    """The field of which it is a hash. A hash of several is a key, and is not meant to hide them."""
    tree = parse(expression)
    while tree["class"] == "CAST":
        tree = tree["child"]
    names = lowered(names_in(tree))
    return names if len(names) == 1 and str(tree.get("function_name")).lower() in HASHES else frozenset()


def redacts(expression: str, field: str) -> bool:
    """Whether it reads the field only to leave a hint of it, as `'***' || right(card, 4)` does."""

    def rest(tree: Json) -> Json:
        if isinstance(tree, dict):
            return None if _leaves_a_hint(tree) else {key: rest(each) for key, each in tree.items()}
        return list(map(rest, tree)) if isinstance(tree, list) else tree

    tree = parse(expression)
    return field.lower() in lowered(names_in(tree)) - lowered(names_in(rest(tree)))


def _leaves_a_hint(node: Node) -> bool:
    if node.get("class") != "FUNCTION":
        return False
    arguments = node.get("children") or [each["expression"] for each in node.get("arguments", ())]
    if any(each["class"] != "CONSTANT" for each in arguments[1:]):
        return False
    match [node["function_name"].lower(), *map(render, arguments[1:])]:
        case ["left" | "right", length] | ["substr" | "substring", _, length]:
            return length.isdigit() and int(length) <= _LONGEST_HINT
        case ["regexp_replace", pattern, replacement, *_]:
            return bool(_PLACEHOLDER.fullmatch(replacement) or _LOCAL_PART.fullmatch(pattern))
    return bool(_DOMAIN.fullmatch(render(node)))


def is_placeholder(expression: str) -> bool:
    """Whether it is a text such as `'***'`, which is only ever written in the place of something."""
    return parse(expression)["class"] == "CONSTANT" and bool(_PLACEHOLDER.fullmatch(expression.strip()))


def only_counts(expression: str, name: str | None) -> bool:
    """Whether it only counts this field, or asks if it is NULL. None stands for any field."""

    def counts(node: Node) -> bool:
        is_count = str(node.get("function_name")).lower() in _COUNTS and not node.get("filter")
        return (is_count or _is_null_test(node)) and _has_plain_operands(node)

    def rest(tree: Json) -> Json:
        if isinstance(tree, dict):
            return None if counts(tree) else {key: rest(each) for key, each in tree.items()}
        return list(map(rest, tree)) if isinstance(tree, list) else tree

    tree = parse(expression)
    before, after = lowered(names_in(tree)), lowered(names_in(rest(tree)))
    return bool(before and not after) if name is None else name in before - after


def is_extreme(expression: str) -> bool:
    """Whether it is the least or the greatest value of one field."""
    call, *operands = walk(parse(expression))
    is_plain = [each["class"] for each in operands] == ["COLUMN_REF"]
    return is_plain and str(call.get("function_name")).lower() in ("min", "max")


def only_members(expression: str, name: str) -> bool:
    """Whether it reads members of this struct by name, and never the whole."""
    paths = (each["column_names"] for each in walk(parse(expression)) if each["class"] == "COLUMN_REF")
    depths = [len(path) for path in paths if path[0].lower() == name]
    return bool(depths) and min(depths) > 1


def may_show(expression: str, name: str | None) -> bool:
    """Whether the field, or a telling part of it, may be readable in the result. None is any field."""
    return _may_show(parse(expression), name)


def _may_show(tree: Json, name: str | None) -> bool:
    if not isinstance(tree, dict):
        return isinstance(tree, list) and any(_may_show(each, name) for each in tree)
    match tree.get("class"):
        case "COLUMN_REF":
            return name is None or name in lowered(tree["column_names"])
        case "CASE":
            return _may_show(_results(tree), name)
        case "FUNCTION" if tree["function_name"].lower() in _PICKING:
            return _may_show(tree["arguments"][:1], name)
        case "FUNCTION":
            is_coarse = _is_coarse(tree)
        case other:
            is_coarse = other in ("COMPARISON", "CONJUNCTION", "BETWEEN") or tree.get("type") in _TESTS
    return not is_coarse and _may_show(list(tree.values()), name)


def _is_coarse(call: Node) -> bool:
    match function := call["function_name"].lower():
        case "strftime":
            return not _DAY.search(render(call))
        case "split_part":
            return bool(_DOMAIN.fullmatch(render(call)))
        case _:
            return function in _COARSE or (function in _ARITHMETIC and len(names_in(call)) > 1)


def _results(case: Node) -> list[Node]:
    return [case["else_expr"], *(each["then_expr"] for each in case["case_checks"])]


def _is_null_test(node: Node) -> bool:
    return node.get("type") in _NULL_TESTS


def _has_plain_operands(node: Node) -> bool:
    """Around anything but the plain field, a count or a test for NULL could ask what its value is."""
    return all(each["class"] == "COLUMN_REF" for each in list(walk(node))[1:])
