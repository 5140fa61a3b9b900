"""Directives that parse a whole file, or need its first line. Where it can, the origin does that for them."""

from headrace.importers.cdap.schemas import Shape
from headrace.importers.cdap.wrangler import coded
from headrace.importers.cdap.wrangler.recipe import Recipe
from headrace.importers.draft import Stage
from headrace.translate import GapError
from headrace.translate.quoting import escaped
from headrace.translate.wrangler import Arguments

# Java writes each number of a sheet as a double.
_CELL = "if(is_number({0}), to_text(CAST(to_text({0}) AS DOUBLE)), to_text({0}))"


def parse_csv_with_header(recipe: Recipe, name: str, delimiter: str) -> None:
    origin = _origin(recipe, name, "a header is known only from the data")
    origin.config |= {"format": "csv", "delimiter": delimiter, "inferTypes": False, "shortRows": "Pad"}
    recipe.chain.add("select", {"renameAll": r"regexp_replace(name, '\s+', '_', 'g')"})
    recipe.as_parsed = "coalesce({0}, '')"
    recipe.remark("the origin parses the CSV: each file has a header, and a short row ends in empty texts")


def parse_excel(recipe: Recipe, arguments: Arguments) -> None:
    name, sheet, chain = arguments.column(), arguments.word("0"), recipe.chain
    if not arguments.flag() or (sheet.isdigit() and sheet != "0"):
        raise GapError("only a sheet with a header is translated, and only the first or one by its name")
    origin = _origin(recipe, name, "workbooks are read only from files")
    origin.config |= {"format": "xlsx", "sheet": None if sheet == "0" else escaped(sheet)}
    recipe.as_parsed = _CELL
    recipe.remark("the origin reads the sheet: dates are in ISO 8601, and a formula gives its saved value")
    if {"fwd", "bkd"} & {each.lower() for each in recipe.mentioned()}:
        rows = f"SELECT *, row_number() OVER () AS arrival_number FROM {chain.table()}"
        counted = "row_number() OVER (PARTITION BY _hr_source ORDER BY arrival_number"
        numbers = f"{counted}) AS fwd, {counted} DESC) - 1 AS bkd"
        query = f"SELECT * EXCLUDE arrival_number, {numbers} FROM ({rows}) ORDER BY arrival_number"
        chain.add("sql", {"query": query})
        chain.shape.types |= {"fwd": "BIGINT", "bkd": "BIGINT"}


def parse_avro_file(recipe: Recipe, arguments: Arguments) -> None:
    name, chain = arguments.column(), recipe.chain
    if chain.feeds[0].raw_files:
        _origin(recipe, name, "the origin must read the Avro").config["format"] = "avro"
        chain.add("flatten")
        return
    recipe.require(name)
    coded.avro_rows(recipe, name)


def _origin(recipe: Recipe, name: str, reason: str) -> Stage:
    """The origin, ready to parse the files in the directive's place."""
    chain = recipe.chain
    origin = chain.feeds[0].raw_files if len(chain.feeds) == 1 else None
    is_first = len(chain.stages) == chain.carries_original
    if not origin or not is_first or name.lower() != "body":
        raise GapError(f"{reason}, so this is translated only as the first directive on the body of files")
    if "body" in map(str.lower, recipe.mentioned()):
        raise GapError("the origin would parse the files, but 'body' is still needed afterwards")
    if chain.carries_original:
        chain.take_back()
        chain.carries_original = False
        recipe.remark("its error records hold the parsed record as it was when it failed, not the line")
    chain.shape = Shape({it: type_ for it, type_ in chain.shape.types.items() if it.lower() != "body"}, True)
    return origin
