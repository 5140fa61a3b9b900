"""Whether one use of a column survives a change of the column's type or shape.

Each answer is True, False, or None where only the data can tell. Types are those that a reader gets back, so
a time in JSON is text. `Column.text_of` then says what that text spells.
"""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from headrace.analysis.lineage import Column, Use
from headrace.analysis.lineage.storing import stored
from headrace.analysis.lineage.types import Types, converts, family, makes_sense, result_type, survives
from headrace.sql.casts import is_moment, is_nested, is_number
from headrace.sql.comparisons import ordered, references
from headrace.sql.covers import EVERY_ITEM
from headrace.sql.expressions import Node, parse, render, struct_members, walk
from headrace.sql.requirements import Requirement

Verdict = bool | None
TEXT = ("VARCHAR", "JSON")
# One of each family, for a column whose type is not known.
STAND_INS = ("VARCHAR", "BIGINT", "BOOLEAN", "DATE", "TIMESTAMP", "VARCHAR[]", "STRUCT(a VARCHAR)")
_TIME_OF_DAY = re.compile(r"(?i:hour|minute|second)|%-?[HIMS]")
# The functions that make as much sense of a masked value as of a clear one.
FOR_ANY_TEXT = frozenset(
    {"count", "approx_count_distinct", "min", "max", "any_value", "first", "last", "list", "string_agg"}
    | {"||", "concat", "concat_ws", "upper", "lower", "trim", "len", "length", "nullif", "to_text"}
    | {"md5", "sha256", "hash", "struct_pack", "list_value", "to_json", "arg_min", "arg_max"}
)


@dataclass(frozen=True)
class Change:
    """What becomes of one column that a stage uses under `name`."""

    name: str
    old: Column
    new: Column
    # Whether its values are now worked out in another way.
    is_recomputed: bool = False
    # Whether it now holds another column, whose type may be any.
    is_replaced: bool = False

    @property
    def is_newly_masked(self) -> bool:
        return _is_hidden(self.new) and not _is_hidden(self.old)

    @property
    def is_reshaped(self) -> bool:
        """By an `explode`, or by a formula whose result has no known type."""
        old, new = self.old, self.new
        is_untyped = old.type is None and new.type is None
        differs = old.reshaped != new.reshaped or (self.is_replaced and not (old.text_of and new.text_of))
        return old.unnested != new.unnested or (is_untyped and differs)

    @property
    def is_made_a_list(self) -> bool:
        """By a formula that gives a list whatever the type of its fields, as `list(total)` does."""
        old, new = ([each.endswith(" to list") for each in x.reshaped] for x in (self.old, self.new))
        is_kept = self.new.stored_as in ("All", "Json") and self.old.unnested == self.new.unnested
        return is_kept and self.new.type is None and bool(new) and all(new) and not any(old)

    @property
    def is_no_longer_a_struct(self) -> bool:
        return bool(self.new.struct_became and not self.old.struct_became and self.old.type not in TEXT)

    def reversed(self) -> "Change":
        return Change(self.name, self.new, self.old)


def _is_hidden(column: Column) -> bool:
    is_text = column.type == "VARCHAR" or column.stored_as == "None"
    return is_text and column.masking() in ("masked", "hashed")


def _spelt(column: Column) -> str | None:
    """The type of its values, also where they are written out as text."""
    return column.text_of or (None if column.stored_as == "Text" else column.type)


def all_of(verdicts: Iterable[Verdict]) -> Verdict:
    found = set(verdicts)
    return False if False in found else None if None in found else True


def agreed(verdicts: Iterable[Verdict]) -> Verdict:
    """For cases of which it is not known which one applies."""
    found = set(verdicts)
    return found.pop() if len(found) == 1 else None


def still_works(use: Use, change: Change, others: tuple[Types, Types], peers: Sequence[Column]) -> Verdict:
    """`others` has the types of all that it reads, before and after. `peers` are the keys that it meets."""
    members = _finds_its_members(use, change)
    return False if members is False else all_of([members, _still_works(use, change, others, peers)])


def still_suits_any_code(change: Change) -> Verdict:
    """For a use of which only the column is known. Another width or precision changes no meaning."""
    old, new = change.old.type, change.new.type
    if old and new and old != new:
        are_whole = converts(old, "BIGINT") and converts(new, "BIGINT") and is_number(old) and is_number(new)
        return are_whole or (
            not is_nested(old) and old.partition("(")[0] == new.partition("(")[0] and not is_nested(new)
        )
    is_doubtful = change.is_reshaped or change.is_newly_masked or change.is_no_longer_a_struct
    is_doubtful |= change.is_replaced or not change.old.members <= change.new.members
    return None if is_doubtful or old != new or _spelt(change.old) != _spelt(change.new) else True


def _finds_its_members(use: Use, change: Change) -> Verdict:
    """Goes by the names that formulas give, for JSON and for a struct of unknown type."""
    new, needs = change.new, use.requirement
    if not (gone := change.old.members - new.members - _member_names(_spelt(new))):
        return True
    nodes = list(walk(parse(use.expression or "0")))
    named = [step for each in nodes for step in each.get("column_names", ())[1:]]
    named += [render(each) for each in nodes if each["class"] == "CONSTANT"]
    named += needs.paths if needs else ()
    if not gone.isdisjoint(re.findall(r"\w+", " ".join(named).lower())):
        return False if new.members else None
    is_unnested = any(each.get("function_name", "").lower() == "unnest" for each in nodes)
    return None if is_unnested or (needs and needs.kind in ("List", "Struct", "Type")) else True


def _still_works(use: Use, change: Change, others: tuple[Types, Types], peers: Sequence[Column]) -> Verdict:
    old, new = change.old, change.new
    if change.is_no_longer_a_struct and _needs_a_struct(use, change.name):
        return False
    if change.is_reshaped and not (verdict := _takes_new_shape(use, change, others[1])):
        return verdict
    if (
        old.stored_as != new.stored_as
        and _spelt(old) is None
        and _spelt(new) is None
        and "None" not in (old.stored_as, new.stored_as)
    ):
        # The type comes from the data, so each type that the use makes sense for is put through the change.
        forms = {each: (each, stored(Column(type=each), old.stored_as).type or each) for each in STAND_INS}
        possible = [
            x for x in forms if all(_could_work(use, change.name, each, others[0]) for each in forms[x])
        ]
        if not possible:
            return new.stored_as in ("All", "Json") or None
        return agreed(_as_if(use, change, each, others, peers) for each in possible)
    if use.requirement:
        return _meets(use.requirement, change, peers)
    if change.is_newly_masked and use.expression and _looks_into(use.expression, change.name):
        return False
    if use.expression and _casts_a_new_spelling(use.expression, change):
        return _evaluates(use.expression, change, *others) and None
    if old.type == new.type and (_spelt(old) == _spelt(new) or not use.converted_to):
        return use.converted_to in (None, *TEXT) or not change.is_newly_masked
    if use.expression:
        return _evaluates(use.expression, change, *others)
    return _converts(change, use.converted_to) if use.converted_to else True


def _needs_a_struct(use: Use, name: str) -> bool:
    """A member of JSON is JSON too, so text keeps its quotes."""
    if use.requirement:
        return use.requirement.kind == "Struct"
    paths = (each.get("column_names", ()) for each in walk(parse(use.expression or "0")))
    return any(len(path) > 1 and path[0].lower() == name.lower() for path in paths)


def _casts_a_new_spelling(expression: str, change: Change) -> bool:
    """Of the text that a formula makes of a time, only the data can tell whether it reads as one."""
    if not (change.is_recomputed and is_moment(_spelt(change.old) or "") and _spelt(change.new) == "VARCHAR"):
        return False
    operands = (each["child"] for each in walk(parse(expression)) if each["class"] == "CAST")
    return any(each.get("column_names", [""])[-1].lower() == change.name.lower() for each in operands)


def _takes_new_shape(use: Use, change: Change, others: Types) -> Verdict:
    old, new, name = change.old, change.new, change.name
    if old.unnested > new.unnested:
        return _could_work(use, name, "VARCHAR[]", others)
    if old.unnested < new.unnested:
        kind = use.requirement.kind if use.requirement else None
        is_listed = kind == "List" or (use.converted_to or "").endswith("]")
        return not (is_listed or (use.expression and _takes_a_list(use.expression, name, "VARCHAR[]")))
    is_ordered = bool(use.expression and _orders(use.expression, name))
    takes_a_list = any(_could_work(use, name, f"{each}[]", others) for each in STAND_INS)
    if change.is_made_a_list and (is_ordered or not takes_a_list):
        return False
    return (not is_ordered and all(_could_work(use, name, each, others) for each in STAND_INS)) or None


def _as_if(
    use: Use, change: Change, type_: str, others: tuple[Types, Types], peers: Sequence[Column]
) -> Verdict:
    old, new = (stored(Column(type=type_), each.stored_as) for each in (change.old, change.new))
    # Text that looks like a number is the data's own doing.
    old, new = (replace(each, type=each.type or type_) for each in (old, new))
    return still_works(use, Change(change.name, old, new), others, peers)


def still_works_inside(use: Use, change: Change, peers: Sequence[Column]) -> Verdict:
    """For a column that the reader has turned into JSON or text, whatever it was."""
    if use.requirement is None:
        if change.is_newly_masked and use.expression and _looks_into(use.expression, change.name):
            return False
        return _keeps_members_named(use.expression or "", change) and _finds_its_members(use, change)
    if use.requirement.kind in ("Document", "Time", "Key"):
        return all_of([_meets(use.requirement, change, peers), _finds_its_members(use, change)])
    if use.requirement.kind == "List":
        old, new = (Column(type="JSON", text_of=_spelt(each)) for each in (change.old, change.new))
        return _still_fits(use.requirement, replace(change, old=old, new=new))
    return not change.is_newly_masked


def _could_work(use: Use, name: str, type_: str, others: Types) -> bool:
    """Whether the use makes sense for a column of this type."""
    if use.expression:
        return makes_sense(use.expression, {**others, name: type_})
    if use.requirement:
        return _fits(replace(use.requirement, paths=()), Column(type=type_)) is not False
    return not use.converted_to or converts(type_, use.converted_to)


def _evaluates(expression: str, change: Change, before: Types, after: Types) -> Verdict:
    name, old, new = change.name, change.old.type, change.new.type

    def as_(type_: str) -> bool:
        return survives(expression, {**before, name: old}, {**after, name: type_})

    if new is None:
        # Text in CSV is read as a number if all of it looks like one.
        numbers = {**after, name: "BIGINT"}
        names_a_word = result_type(expression, numbers) and not makes_sense(expression, numbers)
        texts = ["VARCHAR"] if names_a_word else ["VARCHAR", "BIGINT"]
        return all(map(as_, texts if change.new.text_of else STAND_INS)) or None
    if not as_(new) or (new in TEXT and old not in TEXT and _takes_a_list(expression, name, old)):
        return False
    if new == "DATE" and (old or "").startswith("TIMESTAMP") and _reads_the_clock(expression, name):
        return False
    # The binder has no objection where text, in which 10 is less than 9, takes the place of a number.
    if new == "VARCHAR" and old not in ("DATE", "BOOLEAN", *TEXT) and _orders(expression, name):
        return None if old is None else False
    return _keeps_members_named(expression, change)


def _looks_into(expression: str, name: str) -> bool:
    """Whether it takes the text apart, or compares it with a constant. A mask leaves neither as it was."""

    def reads_it(node: Node) -> bool:
        return name.lower() in (x.get("column_names", [""])[-1].lower() for x in walk(node))

    for node in filter(reads_it, walk(parse(expression))):
        if node["class"] == "FUNCTION" and node["function_name"].lower() not in FOR_ANY_TEXT:
            # Arithmetic on a length or a count does not see the text.
            if any(each["class"] == "COLUMN_REF" and reads_it(each) for each in _operands(node)):
                return True
        elif node["class"] == "CAST" and node["child"]["class"] == "COLUMN_REF":
            if result_type(render(node), {name: "VARCHAR"}) != "VARCHAR":
                return True
        elif node["class"] == "COMPARISON" or node["type"] in ("COMPARE_IN", "COMPARE_NOT_IN"):
            operands = node.get("children") or [node["left"], node["right"]]
            constants = (render(each) for each in operands if each["class"] == "CONSTANT")
            if any(each.startswith("'") and each != "''" for each in constants):
                return True
    return False


def _takes_a_list(expression: str, name: str, old: str | None) -> bool:
    """Given text, these functions fail only when they run, or count and pick characters in place of items."""
    if old and not old.endswith("]"):
        return False
    for node in walk(parse(expression)):
        function = node.get("function_name", "").lower()
        is_for_both = function in ("len", "length", "contains") or node["type"] in (
            "ARRAY_EXTRACT",
            "ARRAY_SLICE",
        )
        if function.startswith(("list_", "array_")) or (old and is_for_both):
            operands = (each.get("column_names", [""])[-1] for each in _operands(node)[:1])
            if name.lower() in map(str.lower, operands) and function not in ("list_value", "array_agg"):
                return True
    return False


def _operands(node: Node) -> list[Node]:
    return node.get("children") or [each["expression"] for each in node.get("arguments", ())]


def _reads_the_clock(expression: str, name: str) -> bool:
    """DuckDB takes a date for midnight."""
    for node in (each for each in walk(parse(expression)) if each["class"] == "FUNCTION"):
        operands = _operands(node)
        if any(each.get("column_names", [""])[-1].lower() == name.lower() for each in operands):
            words = [node["function_name"], *(render(x) for x in operands if x["class"] == "CONSTANT")]
            if any(map(_TIME_OF_DAY.search, words)):
                return True
    return False


def _orders(expression: str, name: str) -> bool:
    found = (each for node in ordered([parse(expression)]) for each in references(node))
    return any(each.get("column_names", [""])[-1].lower() == name.lower() for each in found)


def _keeps_members_named(expression: str, change: Change) -> bool:
    """A path into JSON is only text to the binder."""
    gone = _member_names(_spelt(change.old)) - _member_names(_spelt(change.new))
    return _spelt(change.new) in (None, *TEXT) or gone.isdisjoint(re.findall(r"\w+", expression.lower()))


def _member_names(type_: str | None) -> set[str]:
    members = struct_members(re.sub(r"(\[\d*\])+$", "", type_ or ""))
    return {each for name, inner in members for each in (name.lower(), *_member_names(inner))}


def _converts(change: Change, target: str) -> Verdict:
    old, new = _spelt(change.old), _spelt(change.new)
    if target in TEXT or old == new or (old and not converts(old, target)):
        return True
    if new == "BOOLEAN" and change.new.stored_as != "All":
        # Written out, it is a word and no number.
        return target == "BOOLEAN"
    if new in (None, *TEXT):
        if change.is_newly_masked:
            return False
        # Without a new formula, the text spells the values that were converted before.
        return bool(new and (old in TEXT or not change.is_recomputed)) or None
    if old in (None, *TEXT) and converts(new, target):
        return _has_members(new, target)
    if change.is_recomputed and _decimals(old) <= _decimals(target) < _decimals(new):
        return converts(new, target) and None
    return converts(new, target) and _has_members(new, target, old)


def _decimals(type_: str | None) -> float:
    if found := re.fullmatch(r"DECIMAL\(\d+,(\d+)\)", type_ or ""):
        return int(found[1])
    return math.inf if type_ in ("DOUBLE", "FLOAT") else 0


def _has_members(type_: str, wanted: str, earlier: str | None = None) -> bool:
    """Whether it has each member of the wanted type, or at least those that the earlier type had."""
    if type_.endswith("]") and wanted.endswith("]"):
        return _has_members(
            _item(type_), _item(wanted), _item(earlier) if earlier and earlier.endswith("]") else None
        )
    has, had = _members(type_), _members(earlier or wanted)
    needed = {name: inner for name, inner in _members(wanted).items() if name in had}
    return converts(type_, wanted) and all(
        name in has and _has_members(has[name], inner, had[name]) for name, inner in needed.items()
    )


def _members(type_: str) -> dict[str, str]:
    return {name.lower(): inner for name, inner in struct_members(type_)}


def _item(list_type: str) -> str:
    return list_type[: list_type.rindex("[")]


def _meets(requirement: Requirement, change: Change, peers: Sequence[Column]) -> Verdict:
    old, new = change.old.type, change.new.type
    match requirement.kind:
        case "Value":
            return True
        case "Key":
            return _still_matches(change, peers)
        case "Order" | "Type":
            return _keeps_its_kind(change, is_ordered=requirement.kind == "Order")
        case _ if change.is_newly_masked:
            return False
        case "Document":
            return all_of(
                _still_fits(replace(requirement, paths=(each,)), change) for each in requirement.paths
            )
        case "Struct" if old and new and struct_members(old):
            return bool(struct_members(new)) and _keeps_leaves(old, new)
        case "List" if old and new and old.endswith("]") and new.endswith("]"):
            # What becomes of the items further on is not traced.
            return _keeps_leaves(_item(old), _item(new)) or None
    return _still_fits(requirement, change)


def _keeps_its_kind(change: Change, *, is_ordered: bool) -> Verdict:
    old, new = change.old.type, change.new.type
    if old is None:
        return None if is_ordered and new == "VARCHAR" else True
    if new is None:
        return None
    if is_ordered and new == "VARCHAR" and old not in TEXT:
        return old in ("DATE", "BOOLEAN") and change.new.text_of == old
    return _keeps_leaves(old, new) or None


def still_inferred(change: Change) -> Verdict:
    """A reader of text keeps the type that it first inferred, and rejects a value of another kind."""
    old, new = change.old, change.new
    if not {old.stored_as, new.stored_as} <= {"Json", "Csv"}:
        return True
    if old.type is None:
        if old.unnested != new.unnested or change.is_made_a_list:
            return False
        # By a mask or a conversion. Only the data can tell whether it was text before.
        is_made_text = new.type == "VARCHAR" and not (change.is_recomputed or old.text_of or new.text_of)
        return None if is_made_text or old.reshaped != new.reshaped or change.is_reshaped else True
    return _holds(old.type, new.type) if new.type else old.type in TEXT or None


def _holds(settled: str, type_: str) -> bool:
    if settled.endswith("]") and type_.endswith("]"):
        return _holds(_item(settled), _item(type_))
    had, has = _members(settled), _members(type_)
    is_alike = family(settled) == family(type_) and all(
        _holds(had[x], has[x]) for x in had.keys() & has.keys()
    )
    return is_alike or settled in TEXT


def _still_fits(requirement: Requirement, change: Change) -> Verdict:
    was, now = _fits(requirement, change.old), _fits(requirement, change.new)
    if was is False or now is not None:
        return was is False or now
    if was is None and not change.is_recomputed:
        return True

    return None


def _fits(requirement: Requirement, column: Column) -> Verdict:
    type_, spelt = column.type, _spelt(column)
    if type_ is None or spelt is None:
        return (
            False
            if (type_ or spelt) == "VARCHAR" and requirement.kind in ("List", "Struct", "Number")
            else None
        )
    match requirement.kind:
        case "List":
            return (
                (None if spelt == "JSON" else spelt.endswith("]")) if type_ == "JSON" else type_.endswith("]")
            )
        case "Struct":
            return bool(struct_members(type_)) and None
        case "Number":
            return is_number(type_)
        case "Time":
            return None if spelt in TEXT else is_moment(spelt)
        case "Text":
            return None if type_ in TEXT else False
        case "Document":
            paths = requirement.paths or ("",)
            return all_of(_has_path(spelt, [key for key in path.lower().split("/") if key]) for path in paths)
    return True


def _has_path(type_: str, keys: list[str]) -> Verdict:
    if type_ in TEXT or type_.startswith(("MAP", "UNION")):
        return None if keys else True
    if not keys:
        return True
    if type_.endswith("]"):
        return (keys[0] == EVERY_ITEM or keys[0].isdigit()) and _has_path(_item(type_), keys[1:])
    inner = _members(type_).get(keys[0])
    return inner is not None and _has_path(inner, keys[1:])


def _keeps_leaves(old: str, new: str) -> bool:
    """Each member of a struct that is flattened becomes a column, and keeps its kind."""
    if not (had := _members(old)):
        return family(old) == family(new)
    has = _members(new)
    return all(name in has and _keeps_leaves(inner, has[name]) for name, inner in had.items())


def _still_matches(change: Change, peers: Sequence[Column]) -> Verdict:
    """Beside text, a key is compared by its spelling."""
    if change.is_newly_masked:
        return None if any(map(_is_hidden, peers)) else False
    old, new = _spelt(change.old), _spelt(change.new)
    if old == new or (old and new and family(old) == family(new)):
        return True
    theirs = [_spelt(each) for each in peers]
    if new is None:
        return None
    if theirs and all(each and family(each) == family(new) for each in theirs):
        return None if new in TEXT else True
    if is_nested(new):
        return False
    if old in (None, *TEXT) and new not in TEXT:
        return not any(each not in (None, *TEXT) for each in theirs)
    return None if new in TEXT else False
