"""Directives that drop, refuse or multiply rows."""

from headrace.importers.cdap.wrangler.recipe import Recipe
from headrace.translate import GapError, java
from headrace.translate.jexl.values import ANY, NULL, Value
from headrace.translate.quoting import bare, escaped, quoted
from headrace.translate.wrangler import Arguments


def drop_if_true(recipe: Recipe, arguments: Arguments) -> None:
    test = recipe.value(arguments.expression()).truth
    recipe.keep_if(f"NOT {test}" if arguments.flag(default=True) else test)


def drop_if_false(recipe: Recipe, arguments: Arguments) -> None:
    recipe.keep_if(recipe.value(arguments.expression()).truth)


def drop_if_matched(recipe: Recipe, arguments: Arguments, prefix: str = "NOT ") -> None:
    name, pattern = arguments.column(), arguments.rest()
    if pattern.lower() not in ("", "null") and (value := recipe.get(name)) != NULL:
        where = f"{prefix}regexp_full_match({value.text}, {quoted(java.regex(pattern))})"
        recipe.chain.add("filter", {"where": where}, required_fields=[escaped(name)])


def drop_unless_matched(recipe: Recipe, arguments: Arguments) -> None:
    drop_if_matched(recipe, arguments, "")


def drop_if_null(recipe: Recipe, arguments: Arguments) -> None:
    """Despite its name, it keeps empty text, and drops a row only if all of the columns are null."""
    values = [recipe.get(each) for each in arguments.columns()]
    if NULL not in values:
        recipe.keep_if(" OR ".join(f"{each.sql} IS NOT NULL" for each in values))


_FILTERS = {
    "condition-true": drop_if_true,
    "condition-false": drop_if_false,
    "empty-or-null-columns": drop_if_null,
    "regex-match": drop_if_matched,
    "if-matched": drop_if_matched,
    "regex-not-match": drop_unless_matched,
    "if-not-matched": drop_unless_matched,
}


def drop_by_kind(recipe: Recipe, arguments: Arguments) -> None:
    if (kind := arguments.word().lower()) not in _FILTERS:
        raise GapError(f"there is no filter '{kind}'")
    _FILTERS[kind](recipe, arguments)


def send_to_error(recipe: Recipe, arguments: Arguments) -> None:
    recipe.reject_unless(f"NOT {recipe.value(arguments.expression()).truth}")
    if arguments.word("") + arguments.word(""):
        recipe.remark("the metric and the message of send-to-error are left out")


def fail(recipe: Recipe, arguments: Arguments) -> None:
    """It throws, so on-error decides what follows."""
    test = recipe.value(arguments.expression()).truth
    recipe.chain.add("filter", {"where": "true"}, preconditions=[bare(f"NOT {test}")])


def split_to_rows(recipe: Recipe, arguments: Arguments) -> None:
    name, pattern = arguments.column(), arguments.rest()
    if (value := recipe.require(name)) != NULL:
        recipe.chain.set(name, Value(java.split(value.text, pattern)))
        recipe.chain.add("explode", {"field": escaped(name)})


def flatten(recipe: Recipe, arguments: Arguments) -> None:
    name, *others = arguments.columns()
    if others:
        raise GapError("flattening several columns side by side is not translated")
    value, chain = recipe.get(name), recipe.chain
    if value.is_untyped:
        explode_json(recipe, name, f"to_json({value.sql})")
    elif value.type.endswith("[]"):
        chain.add("explode", {"field": escaped(name)})
        chain.shape.types[chain.shape.find(name) or name] = value.type[:-2] or ANY


def explode_json(recipe: Recipe, name: str, document: str) -> None:
    """A row for each item of an array. Anything else stays."""
    listed = f"if(json_type({document}) = 'ARRAY', {document}, json_array({document}))"
    recipe.chain.set(name, Value(listed, "JSON"))
    recipe.chain.add("explode", {"field": escaped(name)})
