"""Directives that SQL cannot express, as `python` stages. A user's text enters the code only as a literal."""

import re

from headrace.importers.cdap.schemas import ABSENT, Shape
from headrace.importers.cdap.wrangler import snippets
from headrace.importers.cdap.wrangler.recipe import Recipe
from headrace.translate import GapError
from headrace.translate.jexl.values import ANY
from headrace.translate.quoting import escaped
from headrace.translate.wrangler import Arguments

_START, _END = "def transform(record, emit):\n", "    emit(record)\n"
# A helper, the distance, and the similarity.
_MEASURES = {
    "levenshtein": (snippets.EDITS, "edits(a, b, 1)", "1 - edits(a, b, 1) / max(len(a), len(b))"),
    "longest-common-subsequence": (
        snippets.EDITS,
        "edits(a, b, 2)",
        "(len(a + b) - edits(a, b, 2)) / 2 / max(len(a), len(b))",
    ),
    "block": (snippets.BLOCKS, "blocks(a, b)", "1 - blocks(a, b) / max(len(a.split() + b.split()), 1)"),
}
_XPATH_FORM = re.compile(
    r"""((?://?[\w.-]+(?:\[(?:[0-9]+|@[\w.-]+(?:='[^']*')?)\])?)+)(?:/@([\w.-]+)|/text\(\))?"""
)


def parse_xml(recipe: Recipe, arguments: Arguments) -> None:
    """Only xpath reads the result, and that parses the text."""
    arguments.column()


def xpath(recipe: Recipe, arguments: Arguments) -> None:
    source, target = _read(recipe, arguments.column()), arguments.column()
    if not (found := _XPATH_FORM.fullmatch(arguments.rest())):
        raise GapError(
            "only a path of elements, with [1] or [@a='b'] and perhaps an attribute, is translated"
        )
    _assign(
        recipe, target, f"xpath({source}, {'.' + found[1]!r}, {found[2]!r})", snippets.XML, snippets.XPATH
    )


def xml_to_json(recipe: Recipe, name: str, *, keeps_text: bool) -> None:
    code = f"json.dumps(members(document({_read(recipe, name)}), {keeps_text}))"
    _assign(recipe, name, code, snippets.XML, snippets.AS_JSON)


def hl7_to_json(recipe: Recipe, name: str, target: str) -> None:
    _assign(recipe, target, f"segments({_read(recipe, name)})", snippets.HL7)


def avro_rows(recipe: Recipe, name: str) -> None:
    """The file's records take the row's place."""
    chain = recipe.chain
    chain.add("python", {"code": snippets.AVRO.replace("COLUMN", repr(chain.shape.find(name) or name))})
    chain.shape, chain.carries_original = Shape(is_open=True), False
    recipe.remark("an Avro map becomes columns, as a record does")


def base32(recipe: Recipe, direction: str, name: str, target: str) -> None:
    text = _read(recipe, name)
    _assign(recipe, target, f"{text} and base64.b32{direction}({text}.encode()).decode()", "import base64\n")


def shuffle(recipe: Recipe, arguments: Arguments) -> None:
    recipe.require(name := arguments.column())
    _assign(recipe, name, f"shuffled({_read(recipe, name)})", snippets.SHUFFLE)


def stem(recipe: Recipe, arguments: Arguments) -> None:
    recipe.require(name := arguments.column())
    _assign(recipe, f"{name}_porter", f"stems({_read(recipe, name)})", snippets.STEMS, type_="VARCHAR[]")


def text_distance(recipe: Recipe, arguments: Arguments, form: int = 1) -> None:
    method = arguments.word().lower()
    if not (measure := _MEASURES.get(method.removesuffix("-distance"))):
        raise GapError(f"the method {method} is not translated")
    first, second = (_read(recipe, arguments.column()) for _ in range(2))
    code = f"float({measure[form]}) if (a := {first}) and (b := {second}) else 0.0"
    _assign(recipe, arguments.column(), code, measure[0], type_="DOUBLE")


def text_metric(recipe: Recipe, arguments: Arguments) -> None:
    text_distance(recipe, arguments, 2)


def _read(recipe: Recipe, name: str) -> str:
    if recipe.get(name).type != "VARCHAR":
        recipe.chain.cast({name: "VARCHAR"})
    return f"record.get({recipe.chain.shape.find(name) or name!r})"


def _assign(recipe: Recipe, name: str, code: str, *helpers: str, type_: str = "VARCHAR") -> None:
    chain = recipe.chain
    name = chain.shape.find(name) or name
    if not chain.stages or not chain.stages[-1].config.get("keepOthers"):
        chain.add("python", {"code": _START + _END, "keepOthers": True})
    config = chain.stages[-1].config
    head, _, body = config["code"].removesuffix(_END).partition(_START)
    head += "".join(f"{each}\n\n" for each in helpers if each not in head)
    config["code"] = f"{head}{_START}{body}    record[{name!r}] = {code}\n{_END}"
    chain.shape.types[name] = type_
    inexact = (ANY, ABSENT, "STRUCT", "DECIMAL()")
    known = {it: type_ for it, type_ in chain.shape.types.items() if type_ not in inexact}
    config["columns"] = [{"name": escaped(it), "type": escaped(type_)} for it, type_ in known.items()]
