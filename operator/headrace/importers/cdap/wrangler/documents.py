"""Directives that make columns of the members of JSON and XML."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations

from headrace.importers.cdap.wrangler import coded
from headrace.importers.cdap.wrangler.columns import cleansed, cleansed_sql
from headrace.importers.cdap.wrangler.recipe import Recipe
from headrace.importers.cdap.wrangler.rows import explode_json
from headrace.translate import GapError
from headrace.translate.jexl.values import NULL, Value
from headrace.translate.quoting import escaped, pointer, quoted
from headrace.translate.wrangler import Arguments, Sed

_ANY_DEPTH = 99
_MOST_PATHS = 64
SIMPLE_PATH = re.compile(r"\$(\.\w+|\[[0-9]+\])*")


def wanted_members(recipe: Recipe, name: str) -> list[str]:
    """What follows `NAME_` in the columns that the rest of the recipe, or its schema, asks for."""
    prefix, words = f"{name}_", recipe.mentioned()
    found = [word[len(prefix) :] for word in words if word.lower().startswith(prefix.lower())]
    for at, directive in enumerate(recipe.later):
        if directive.name == "columns-replace":
            with suppress(GapError):
                sed = Sed.read(Arguments(directive.arguments).rest())
                after = Recipe(recipe.chain, recipe.output, recipe.later[at + 1 :]).mentioned()
                found += _before_renaming(sed, prefix, after)
    made = {
        it.arguments.split()[-1].removeprefix(":").lower()
        for it in recipe.later
        if it.name == "rename" and it.arguments
    }
    members = {each.lower(): each for each in reversed(found) if each}
    taken = made | {each.lower() for each in recipe.chain.shape.types} - recipe.tentative
    return [each for each in reversed(members.values()) if (prefix + each).lower() not in taken]


def _before_renaming(sed: Sed, prefix: str, words: list[str]) -> Iterator[str]:
    """Members that become one of the words, for a script that changes the start of names."""
    removed = sed.pattern.removeprefix("^")
    for word in words:
        names = dict.fromkeys([removed + word.removeprefix(sed.replacement), prefix + word])
        fitting = (it for it in names if it.lower().startswith(prefix.lower()))
        yield from (it[len(prefix) :] for it in fitting if sed.apply(it).lower() == word.lower())


def parse_json(recipe: Recipe, arguments: Arguments) -> None:
    name, depth, chain = arguments.column(), arguments.number(_ANY_DEPTH), recipe.chain
    if (value := recipe.get(name)) == NULL:
        return
    recipe.keep_if(f"{value.sql} IS NOT NULL")
    if value.type != "JSON":
        chain.cast({name: "VARCHAR"})
        chain.add("parse", {"field": escaped(name), "format": "json"})
    document = Value(chain.get(name).sql, "JSON")
    members = _members(recipe, name, document, depth)
    chain.shape.types[chain.shape.find(name) or name] = "JSON"
    if not _is_read_again(recipe, name):
        chain.add("filter", {"where": "true"}, preconditions=[f"json_type({document.sql}) <> 'ARRAY'"])
    for member, part in members.items():
        chain.set(member, part)
    if _is_read_again(recipe, name):
        # An array makes a row of each item, which stays in the column. An object leaves it.
        chain.set(name, Value(f"if(json_type({document.sql}) = 'OBJECT', NULL, {document.sql})", "JSON"))
        explode_json(recipe, name, document.sql)
    else:
        chain.drop([name])


def _is_read_again(recipe: Recipe, name: str) -> bool:
    return name.lower() in map(str.lower, recipe.mentioned())


def parse_xml_to_json(recipe: Recipe, arguments: Arguments) -> None:
    name, depth, keeps_text = arguments.column(), arguments.number(_ANY_DEPTH), arguments.flag()
    recipe.require(name)
    coded.xml_to_json(recipe, name, keeps_text=keeps_text)
    document = Value(f"CAST({recipe.get(name).sql} AS JSON)", "JSON")
    for member, part in _members(recipe, name, document, depth).items():
        recipe.chain.set(member, part)
    recipe.chain.drop([name])


def parse_hl7(recipe: Recipe, arguments: Arguments) -> None:
    name, depth = arguments.column(), arguments.number(_ANY_DEPTH)
    recipe.require(name)
    coded.hl7_to_json(recipe, name, held := f"{name}_hl7")
    document = Value(f"CAST({recipe.get(held).sql} AS JSON)", "JSON")
    for member, part in _members(recipe, held, document, depth).items():
        recipe.chain.set(member, part)
    recipe.chain.drop([held])
    recipe.remark("HL7's subcomponents stay in their component's text, and every repeat of a segment is kept")


def _members(recipe: Recipe, name: str, document: Value, depth: int) -> dict[str, Value]:
    """`a_b` may be a key, or the member b of a, so each reading is tried."""
    is_loose = recipe.is_followed_by("cleanse-column-names", "change-column-case")
    found = {}
    for member in wanted_members(recipe, name):
        whole = f"{name}_{member}"
        parts = [_at(document.sql, path, is_loose) for path in _paths(member, depth)]
        if whole.lower() in recipe.tentative:
            parts.append(recipe.get(whole).sql)
        first = parts[0] if len(parts) == 1 else f"coalesce({', '.join(parts)})"
        found[whole] = Value(f"nullif({first}, 'null')", "JSON")
    recipe.tentative |= {each.lower() for each in found}
    return found


def _paths(member: str, depth: int) -> Iterator[list[str]]:
    joints = [found.start() for found in re.finditer(r"(?<=.)_(?=.)", member)]
    cuts = (each for count in range(min(depth, len(joints) + 1) or 1) for each in combinations(joints, count))
    for number, cut in enumerate(cuts):
        if number == _MOST_PATHS:
            raise GapError(f"'{member}' could be too many different members; give a smaller depth")
        yield [member[start + 1 : end] for start, end in zip((-1, *cut), (*cut, len(member)), strict=True)]


def _at(document: str, path: list[str], is_loose: bool) -> str:
    if not is_loose:
        return f"json_extract({document}, {pointer(tuple(path))})"
    for key in path:
        keys = f"list_filter(json_keys({document}), lambda k: {cleansed_sql('k')} = {quoted(cleansed(key))})"
        document = f"json_extract({document}, '/' || replace(replace({keys}[1], '~', '~0'), '/', '~1'))"
    return document


def json_path(recipe: Recipe, arguments: Arguments) -> None:
    value, target, path = recipe.get(arguments.column()), arguments.column(), arguments.rest()
    if not SIMPLE_PATH.fullmatch(path):
        raise GapError("only a path of names and indexes, such as $.a.b[0], is translated")
    document = value.sql if value.type == "JSON" else value.text
    recipe.chain.set(target, Value(f"nullif(json_extract({document}, {quoted(path)}), 'null')", "JSON"))
