"""Directives that name, choose and type columns."""

import re
from collections.abc import Callable

from headrace.importers.cdap.chain import ORIGINAL
from headrace.importers.cdap.schemas import ABSENT, SIMPLE
from headrace.importers.cdap.wrangler.recipe import Recipe
from headrace.translate import GapError
from headrace.translate.jexl.values import INTEGERS, NULL, Value
from headrace.translate.quoting import column, quoted
from headrace.translate.wrangler import Arguments, Sed

_TYPES = SIMPLE | {"integer": "INTEGER", "i64": "INTEGER", "short": "SMALLINT", "i32": "SMALLINT"}
_TYPES |= {"bool": "BOOLEAN", "decimal": "DECIMAL"}
_ROUNDINGS = {"HALF_EVEN": "round_even", "HALF_UP": "round", "DOWN": "trunc"}


def drop(recipe: Recipe, arguments: Arguments) -> None:
    recipe.chain.drop(arguments.columns())


def keep(recipe: Recipe, arguments: Arguments) -> None:
    names = {each.lower(): each for each in arguments.columns()}
    shape = recipe.chain.shape
    for name in names.values():
        if not shape.find(name) and shape.is_open:
            shape.types[name] = recipe.get(name).type
    recipe.chain.keep([each for each in shape.types if each.lower() in names] + [*recipe.variables.values()])


def rename(recipe: Recipe, arguments: Arguments) -> None:
    old, new = arguments.column(), arguments.column()
    if recipe.chain.shape.find(old) or recipe.get(old) != NULL:
        recipe.chain.rename({old: new})
    else:
        recipe.remark(f"it renames '{old}', which is no column there")


def swap(recipe: Recipe, arguments: Arguments) -> None:
    first, second = arguments.column(), arguments.column()
    if NULL in (recipe.get(first), recipe.get(second)):
        raise GapError("it swaps a column that is not there")
    recipe.chain.rename({first: second, second: first})


def copy(recipe: Recipe, arguments: Arguments) -> None:
    source, target, is_forced = arguments.column(), arguments.column(), arguments.flag()
    if recipe.chain.shape.find(target) and not is_forced:
        raise GapError(f"'{target}' exists, so it fails on every record")
    recipe.chain.set(target, recipe.get(source))


def set_headers(recipe: Recipe, arguments: Arguments) -> None:
    names = [each for each in recipe.chain.all_names() if each not in recipe.variables.values()]
    recipe.chain.rename(dict(zip(names, arguments.columns(), strict=False)))


def cleanse_names(recipe: Recipe, arguments: Arguments) -> None:
    _rename_all(recipe, cleansed, cleansed_sql("name"))


def cleansed(name: str) -> str:
    return re.sub(r"[^a-z0-9_]", "_", name.strip().lower())


def cleansed_sql(name: str) -> str:
    return f"regexp_replace(lower(trim({name})), '[^a-z0-9_]', '_', 'g')"


def change_case(recipe: Recipe, arguments: Arguments) -> None:
    if arguments.word("lower").lower() in ("upper", "uppercase"):
        _rename_all(recipe, str.upper, "upper(name)")
    else:
        _rename_all(recipe, str.lower, "lower(name)")


def replace_in_names(recipe: Recipe, arguments: Arguments) -> None:
    sed = Sed.read(arguments.rest())
    _rename_all(recipe, sed.apply, sed.sql("name"))


def _rename_all(recipe: Recipe, new_name: Callable[[str], str], sql: str) -> None:
    chain = recipe.chain
    names = {each: new_name(each) for each in chain.shape.types if each not in recipe.variables.values()}
    if not all(names.values()):
        raise GapError("it would leave a column without a name")
    if not chain.shape.is_open:
        chain.rename(names)
        return
    if spared := [*recipe.variables.values(), *[ORIGINAL] * chain.carries_original]:
        sql = f"if(name IN ({', '.join(map(quoted, spared))}), name, {sql})"
    chain.add("select", {"renameAll": sql})
    chain.shape.types = {names.get(name, name): type_ for name, type_ in chain.shape.types.items()}


def set_column(recipe: Recipe, arguments: Arguments) -> None:
    recipe.chain.set(arguments.column(), recipe.value(arguments.expression()))


def set_variable(recipe: Recipe, arguments: Arguments) -> None:
    """In a pipeline, a variable lasts for one record."""
    name = arguments.word()
    recipe.chain.set(f"variable_{name}", recipe.value(arguments.expression()))
    recipe.variables[name] = f"variable_{name}"


def set_type(recipe: Recipe, arguments: Arguments) -> None:
    name, wanted = arguments.column(), arguments.word().lower()
    if (type_ := _TYPES.get(wanted)) is None:
        raise GapError(f"there is no type '{wanted}'")
    scale, rounding = arguments.number(99), arguments.word("HALF_EVEN").upper()
    chain = recipe.chain
    if chain.shape.types.get(chain.shape.find(name) or "") == ABSENT or (value := recipe.get(name)) == NULL:
        return
    if type_ == "DECIMAL":
        type_ = f"DECIMAL(38,{min(scale, 18)})"
        if scale < 18:
            if rounding not in _ROUNDINGS:
                raise GapError(f"the rounding {rounding} is not translated")
            exact = f"CAST(nullif(trim({value.text}), '') AS DECIMAL(38,18))"
            chain.set(name, Value(f"CAST({_ROUNDINGS[rounding]}({exact}, {scale}) AS {type_})", type_))
    elif type_ in INTEGERS and value.is_number and value.type not in INTEGERS:
        chain.set(name, Value(f"trunc({value.sql})", value.type))
    elif type_ in INTEGERS and value.is_untyped:
        whole = f"split_part({value.text}, '.', 1)"
        chain.set(
            name, Value(f"if(is_number({value.sql}) AND {value.text} NOT ILIKE '%e%', {whole}, {value.text})")
        )
    elif type_ == "BOOLEAN" and value.is_number:
        chain.set(name, Value(f"({value.sql} > 0)", type_))
    chain.cast({name: type_})


def create_record(recipe: Recipe, arguments: Arguments) -> None:
    target, names = arguments.column(), arguments.columns()
    recipe.chain.set(target, Value(packed(recipe, names), "STRUCT"))


def packed(recipe: Recipe, names: list[str]) -> str:
    return f"struct_pack({', '.join(f'{column(each)} := {recipe.get(each).sql}' for each in names)})"
