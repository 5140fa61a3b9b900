"""JEXL's operators, with its rules for null and for mixed types."""

from collections.abc import Sequence
from decimal import Decimal

from headrace.translate import GapError, java
from headrace.translate.jexl.functions import ON_NULL, call
from headrace.translate.jexl.syntax import parse
from headrace.translate.jexl.values import ANY, INTEGERS, NULL, Scope, Value, of_one_type, truth
from headrace.translate.parsing import Call, Constant, Name, Node, Operation
from headrace.translate.quoting import bare, pointer, quoted

_DEEPEST = 150
_ENDS = {"^": "starts_with", "$": "ends_with"}


def translate(text: str, scope: Scope) -> Value:
    """Raises GapError."""
    return _value(parse(text), scope, 0)


def _value(tree: Node, scope: Scope, depth: int) -> Value:
    if depth > _DEEPEST:
        raise GapError(f"the expression has more than {_DEEPEST} operators in a row")
    match tree:
        case Constant(value):
            return _constant(value, scope)
        case Name(name):
            return Value(scope.macros.sql(name[2:-1]), ANY) if name.startswith("$") else scope.get(name)
        case Operation("[", (Name("runtime"), Constant(str(key)))) if (
            scope.get("runtime").type == "ARGUMENTS"
        ):
            return Value(f"to_text({scope.macros.sql(key)})")
        case Operation("=~" | "!~", (left, Call("[]", items))):
            sought = _value(left, scope, depth + 1)
            tests = [bare(_compared("==", sought, _value(each, scope, depth + 1)).sql) for each in items]
            return _negated(truth(f"({' OR '.join(tests) or 'false'})"), tree.operator == "!~")
        case Call(function, arguments):
            return call(function, [_value(each, scope, depth + 1) for each in arguments], scope)
    return _operation(tree.operator, [_value(each, scope, depth + 1) for each in tree.operands], scope)


def _constant(value: str | int | Decimal | bool | None, scope: Scope) -> Value:
    if value is None:
        return NULL
    if isinstance(value, bool):
        return truth(str(value).lower())
    if isinstance(value, str):
        return (
            Value(scope.macros.sql_text(value), may_be_null=False)
            if scope.macros.are_in(value)
            else Value.of(value)
        )
    if isinstance(value, int):
        return Value(str(value), "BIGINT", may_be_null=False)
    return Value(f"{float(value)!r}::DOUBLE", "DOUBLE", may_be_null=False)


def _operation(name: str, operands: Sequence[Value], scope: Scope) -> Value:
    match name, operands:
        case "!", [value]:
            return _negated(value, is_negated=True)
        case "-", [value]:
            return Value(
                f"(- {value.number})", value.type if value.is_number else "DOUBLE", value.may_be_null
            )
        case "&&" | "||", [left, right]:
            return truth(f"({left.truth} {'AND' if name == '&&' else 'OR'} {right.truth})")
        case "==" | "!=" | "<" | "<=" | ">" | ">=", [left, right]:
            return _compared(name, left, right)
        case "=~" | "!~" | "=^" | "!^" | "=$" | "!$", [left, right]:
            return _negated(_matched(name[1], left, right), name[0] == "!")
        case "+" | "-" | "*" | "/" | "%", [left, right]:
            if left.may_be_null or right.may_be_null:
                scope.remark(ON_NULL)
            return _calculated(name, left, right)
        case "[", [owner, key]:
            return _item(owner, key)
    return _chosen(name, operands)


def _chosen(operator: str, operands: Sequence[Value]) -> Value:
    (first, second), type_ = of_one_type(*operands[-2:])
    if operator == "??":
        return Value(f"coalesce({bare(first)}, {bare(second)})", type_)
    test = operands[0].truth
    if operator == "?:" and operands[0].type != "BOOLEAN":
        test = f"{operands[0].sql} IS NOT NULL AND {test}"
    return Value(f"if({bare(test)}, {bare(first)}, {bare(second)})", type_)


def _negated(value: Value, is_negated: bool) -> Value:
    return truth(f"(NOT {value.truth})") if is_negated else value


def _compared(operator: str, left: Value, right: Value) -> Value:
    if NULL in (left, right) and operator in ("==", "!="):
        other = right if left == NULL else left
        return truth(f"({other.sql} IS {'NULL' if operator == '==' else 'NOT NULL'})")
    if left.is_number or right.is_number:
        first, second = left.number, right.number
    elif left.type == right.type != "JSON":
        first, second = left.sql, right.sql
    elif left.is_untyped and right.is_untyped and operator not in ("==", "!="):
        raise GapError(f"the export does not tell whether {operator} compares numbers or texts")
    else:
        first, second = left.text, right.text
    if operator in ("==", "!="):
        return truth(f"({first} IS {'NOT ' * (operator == '==')}DISTINCT FROM {second})")
    return truth(f"coalesce({first} {operator} {second}, false)")


def _matched(kind: str, left: Value, right: Value) -> Value:
    if kind in _ENDS:
        return truth(f"coalesce({_ENDS[kind]}({left.text}, {right.text}), false)")
    if right.type != "VARCHAR":
        raise GapError("=~ is translated only with a text or an array on its right")
    pattern = right.sql if right.literal is None else quoted(java.regex(right.literal))
    return truth(f"coalesce(regexp_full_match({left.text}, {pattern}), false)")


def _calculated(operator: str, left: Value, right: Value) -> Value:
    both = (left, right)
    if operator == "+" and "VARCHAR" in (left.type, right.type):
        return Value(f"({left.text} || {right.text})", may_be_null=left.may_be_null or right.may_be_null)
    if operator == "+" and left.is_untyped and right.is_untyped:
        raise GapError("the export does not tell whether + adds numbers or joins texts")
    if all(each.type in INTEGERS for each in both):
        # JEXL's integers grow as needed.
        wide = left.sql if left.type == "BIGINT" and not left.sql.isdigit() else f"{left.sql}::BIGINT"
        return Value(f"({wide} {'//' if operator == '/' else operator} {right.sql})", "BIGINT")
    sql = f"{left.number} {operator} {right.number}"
    if operator == "/":
        sql = f"{left.number} / nullif({right.number}, 0)"
        # A numeral without a point is an integer, and integers divide without a remainder.
        if not any(each.is_number and each.type not in INTEGERS for each in both):
            numerals = ", ".join(each.text for each in both if not each.is_number)
            return Value(f"if(regexp_matches(concat({numerals}), '[.eE]'), {sql}, trunc({sql}))", "DOUBLE")
    is_exact = operator != "/" and all(it.type.startswith("DECIMAL") or it.type in INTEGERS for it in both)
    return Value(f"({sql})", "DECIMAL()" if is_exact else "DOUBLE")


def _item(owner: Value, key: Value) -> Value:
    if owner.type.endswith("[]") and key.type in INTEGERS:
        return Value(f"list_extract({owner.result}, {key.sql} + 1)", owner.type[:-2])
    if key.literal and owner.type.startswith("STRUCT"):
        return Value(f"struct_extract({owner.result}, {key.sql})", ANY)
    if owner.type.startswith("MAP"):
        return Value(f"map_extract_value({owner.result}, {key.sql})", ANY)
    if owner.is_untyped and (key.literal or key.sql.isdigit()):
        step = pointer((key.literal or key.sql,))
        return Value(f"nullif(json_extract(to_json({owner.result}), {step}), 'null')", "JSON")
    raise GapError("a member is translated only of a record, a map, a list or JSON")
