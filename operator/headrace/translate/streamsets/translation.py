"""From a parsed expression to SQL, with the language's own rules for null and for mixed types."""

import operator as python

from headrace.translate import GapError
from headrace.translate.parsing import Call, Constant, Name, Node, Operation
from headrace.translate.quoting import bare
from headrace.translate.streamsets.functions import call
from headrace.translate.streamsets.scope import Scope
from headrace.translate.streamsets.syntax import limited_depth, parse
from headrace.translate.streamsets.values import Value, of_one_type

_LARGEST_EXACT_DOUBLE = 2**53
_WHOLE_ARITHMETIC = {"+": python.add, "-": python.sub, "*": python.mul}
_MAY_THROW = ("CAST(", "to_number(", "to_time(", " % ", "decode(")


def is_expression(condition: str) -> bool:
    """SQL can begin with `${` too, but only as a parameter."""
    text = condition.strip()
    return text.startswith("${") and not text[2:].partition("}")[0].replace(".", "_").isidentifier()


def translate_predicate(text: str, scope: Scope | None = None) -> str:
    """A SQL condition that is true for the records for which this `${...}` is."""
    try:
        if len(parse(text.strip())) > 1:
            raise GapError("it goes on after its '}'; write one ${...} and nothing else")
        return bare(translate_text(text.strip(), scope or Scope()).as_condition())
    except GapError as error:
        raise GapError(f"cannot translate {text}: {error}") from None


def translate_text(text: str, scope: Scope) -> Value:
    """One `${...}` keeps its type. With anything beside it, it is text."""
    with limited_depth():
        parts = [translate(each, scope) for each in parse(text)]
    if len(parts) == 1:
        return parts[0]
    if all(isinstance(each.constant, str | int) for each in parts):
        return Value.of("".join(str(each.constant) for each in parts))
    return Value(f"concat({', '.join(each.as_text() for each in parts)})", "text")


def translate(node: Node, scope: Scope) -> Value:
    if isinstance(node, Constant):
        return Value.of(node.value)
    if isinstance(node, Name):
        return scope.parameter(node.name)
    if isinstance(node, Call):
        return call(node.function, [translate(each, scope) for each in node.arguments], scope)
    return _operation(node, [translate(each, scope) for each in node.operands])


def _operation(node: Operation, operands: list[Value]) -> Value:
    if node.operator == "?":
        return either(operands[0].as_condition(), *operands[1:])
    if len(operands) == 1:
        return _unary(node.operator, *operands)
    if node.operator in ("&&", "||"):
        return Value(_logic(node.operator, *(each.as_condition() for each in operands)), "boolean")
    if node.operator in "+-*/%":
        return _arithmetic(node.operator, *operands)
    return Value(_comparison(node.operator, *operands), "boolean")


def either(condition: str, first: Value, second: Value) -> Value:
    then, otherwise, kind = of_one_type(first, second)
    is_chain = otherwise == second.sql and otherwise.startswith("CASE WHEN ") and otherwise.endswith(" END")
    rest = otherwise.replace("CASE ", "\n", 1) if is_chain else f" ELSE {otherwise} END"
    return Value(f"CASE WHEN {bare(condition)} THEN {then}{rest}", kind)


def _unary(operator: str, value: Value) -> Value:
    if operator == "!":
        return Value(f"({value.as_condition()} IS NOT TRUE)", "boolean")
    if operator == "empty":
        return Value(f"""(coalesce({value.as_json()}::VARCHAR, '""') IN ('""', '[]', '{{}}'))""", "boolean")
    return Value.of(-value.numeral) if value.numeral else _arithmetic("-", Value.of(0), value)


def _arithmetic(operator: str, left: Value, right: Value) -> Value:
    # SQL would work out `1000 * 86400 * 30` in 32 bits.
    if operator in _WHOLE_ARITHMETIC and isinstance(left.numeral, int) and isinstance(right.numeral, int):
        return Value.of((_WHOLE_ARITHMETIC[operator](left.numeral, right.numeral) + 2**63) % 2**64 - 2**63)
    return Value(f"({left.as_operand()} {operator} {right.as_operand()})", "number")


def _logic(operator: str, left: str, right: str) -> str:
    # SQL may evaluate both sides, and the left one is often there to keep the right one from failing.
    if any(each in right for each in _MAY_THROW):
        then, otherwise = (bare(right), "false") if operator == "&&" else ("true", bare(right))
        return f"CASE WHEN {bare(left)} THEN {then} ELSE {otherwise} END"
    return f"({left} {'AND' if operator == '&&' else 'OR'} {right})"


def _comparison(operator: str, left: Value, right: Value) -> str:
    both, kinds = (left, right), {left.kind, right.kind}
    has_constant = any(each.constant is not None for each in both)

    def compare(first: str, second: str) -> str:
        return _compare(operator, first, second, has_constant=has_constant)

    if "null" in kinds:
        return _with_null(operator, right if left.kind == "null" else left)
    if "boolean" in kinds:
        return compare(
            *(each.as_boolean() if each.kind == "boolean" else each.as_condition() for each in both)
        )
    if "time" in kinds:
        return compare(left.as_time(), right.as_time())
    if "number" in kinds:
        return compare(*_as_numbers(left, right))
    as_text = compare(left.as_text(), right.as_text())
    if "field" not in kinds or any(each.constant is not None and not _spells_number(each) for each in both):
        return as_text
    is_numeric = " OR ".join(f"is_number({each.sql})" for each in both if each.kind == "field")
    return f"CASE WHEN {is_numeric} THEN {bare(compare(*_as_numbers(left, right)))} ELSE {bare(as_text)} END"


def _spells_number(value: Value) -> bool:
    return value.constant != "" and value.numeral is not None


def _with_null(operator: str, other: Value) -> str:
    if operator in ("<", ">"):
        return "false"
    if other.kind == "boolean":
        return "true" if operator == "!=" else "false"
    return f"({other.sql} IS {'NOT NULL' if operator == '!=' else 'NULL'})"


def _as_numbers(*both: Value) -> list[str]:
    """Text becomes a double, which does not hold every 64-bit integer."""
    is_long = any(
        isinstance(each.numeral, int) and abs(each.numeral) >= _LARGEST_EXACT_DOUBLE for each in both
    )
    return [
        f"CAST({each.as_text()} AS DECIMAL(38, 9))" if is_long and each.constant is None else each.as_number()
        for each in both
    ]


def _compare(operator: str, left: str, right: str, *, has_constant: bool) -> str:
    """Null equals null, and is neither above nor below anything."""
    if operator == "!=":
        return f"({left} IS DISTINCT FROM {right})"
    if operator == "==":
        return f"({left} {'=' if has_constant else 'IS NOT DISTINCT FROM'} {right})"
    if operator in ("<=", ">=") and not has_constant:
        return f"({left} {operator} {right} OR {left} IS NULL AND {right} IS NULL)"
    return f"({left} {operator} {right})"
