"""Directives that SQL cannot express, as `python` stages. A user's text enters the code only as a literal."""

import re

from headrace.importers.cdap.schemas import ABSENT, Shape
from headrace.importers.cdap.wrangler.recipe import Recipe
from headrace.translate import GapError
from headrace.translate.jexl.values import ANY
from headrace.translate.quoting import escaped
from headrace.translate.wrangler import Arguments

# The functions that those stages are given.
_XML = """from functools import lru_cache
from xml.etree.ElementTree import Element

from defusedxml.ElementTree import fromstring


@lru_cache(1)
def document(text):
    top = Element("top")
    top.append(fromstring(text))
    for each in top.iter():
        each.tag = each.tag.rpartition("}")[2]
    return top
"""
_XPATH = """def xpath(text, path, attribute):
    found = [] if text is None else document(text).findall(path)
    values = (each.get(attribute) if attribute else each.text for each in found)
    return next((each for each in values if each is not None), None)
"""
_AS_JSON = r"""import json
import re


def typed(text, keeps_text):
    is_typed = re.fullmatch(r"true|false|null|-?(0|[1-9][0-9]*)(\.[0-9]+)?", text)
    return json.loads(text) if is_typed and not keeps_text else text


def members(element, keeps_text):
    found = {name: [typed(text, keeps_text)] for name, text in element.attrib.items()}
    for child in element:
        found.setdefault(child.tag, []).append(members(child, keeps_text))
    text = (element.text or "").strip()
    if found and text:
        found["content"] = [typed(text, keeps_text)]
    return {name: it if len(it) > 1 else it[0] for name, it in found.items()} or typed(text, keeps_text)
"""
_SHUFFLE = '''def shuffled(text):
    """Letters and digits give way to those that Java's Random(0) draws."""
    state, result = 0x5DEECE66D, ""
    for each in text:
        for kind in ("bcdfghjklmnpqrstvwxz", "aeiouy", "0123456789"):
            if each.lower() in kind:
                state = (state * 0x5DEECE66D + 11) % 2**48
                drawn = kind[(state >> 17) % len(kind)]
                each = drawn.upper() if each.isupper() else drawn
                break
        result += each
    return result
'''
_EDITS = """def edits(first, second, to_replace):
    row = list(range(len(second) + 1))
    for one in first:
        above, row = row, [row[0] + 1]
        for at, other in enumerate(second):
            row.append(min(row[at] + 1, above[at + 1] + 1, above[at] + to_replace * (one != other)))
    return row[-1]
"""
_BLOCKS = """from collections import Counter


def blocks(first, second):
    words = Counter(first.split())
    words.subtract(second.split())
    return sum(map(abs, words.values()))
"""
_HL7 = r"""import json
import re


def segments(text):
    if not text.startswith("MSH"):
        raise ValueError("an HL7 message begins with MSH")
    marks, found = dict(zip("FSRET", text[3:8])), {}
    escape = re.compile("{0}([FSRET]){0}".format(re.escape(marks["E"])))
    for line in filter(None, re.split(r"[\r\n]+", text)):
        name, *fields = line.strip().split(marks["F"])
        segment = {1: marks["F"], 2: fields.pop(0)} if name == "MSH" else {}
        for number, field in enumerate(fields, len(segment) + 1):
            parts = field.split(marks["R"])[-1].split(marks["S"])
            parts = [escape.sub(lambda it: marks[it[1]], each) for each in parts]
            if any(parts):
                segment[number] = {at: it for at, it in enumerate(parts, 1) if it} if parts[1:] else parts[0]
        found.setdefault(name, []).append(segment)
    return json.dumps({name: it if it[1:] else it[0] for name, it in found.items()})
"""
_AVRO = """import io
import json

import fastavro


def flat(record, prefix=""):
    for name, value in record.items():
        if isinstance(value, dict):
            yield from flat(value, f"{prefix}{name}_")
        else:
            yield prefix + name, json.dumps(value, separators=",:") if isinstance(value, list) else value


def transform(record, emit):
    for each in fastavro.reader(io.BytesIO(record[COLUMN])):
        emit(dict(flat(each)))
"""
_STEMS = r'''import re

DOUBLE = """ational:ate tional:tion enci:ence anci:ance izer:ize bli:ble alli:al entli:ent eli:e ousli:ous
ization:ize ation:ate ator:ate alism:al iveness:ive fulness:ful ousness:ous aliti:al iviti:ive
biliti:ble logi:log"""
SINGLE = "icate:ic ative: alize:al iciti:ic ical:ic ful: ness:"
LAST = "al|ance|ence|er|ic|able|ible|ant|ement|ment|ent|(?<=[st])ion|ou|ism|ate|iti|ous|ive|ize"


def form(word):
    kinds = ""
    for each in word:
        kinds += "v" if each in "aeiou" or (each == "y" and kinds.endswith("c")) else "c"
    return kinds


def measure(word):
    return form(word).count("vc")


def is_short(word):
    return measure(word) == 1 and form(word).endswith("cvc") and word[-1] not in "wxy"


def stem(word):
    """By Porter's algorithm."""
    if len(word) < 3:
        return word
    word = re.sub(r"(?<=ss)es$|(?<=i)es$|(?<!s)s$", "", word)
    if word.endswith("eed"):
        word = word[:-1] if measure(word[:-3]) else word
    elif (base := re.sub("(ed|ing)$", "", word)) != word and "v" in form(base):
        if re.search(r"([^lsz])\1$", base) and form(base).endswith("c"):
            word = base[:-1]
        else:
            word = base + "e" * (base.endswith(("at", "bl", "iz")) or is_short(base))
    if word.endswith("y") and "v" in form(word[:-1]):
        word = word[:-1] + "i"
    for rules in (DOUBLE, SINGLE):
        endings = dict(each.split(":") for each in rules.split())
        if (found := re.search(f"({'|'.join(endings)})$", word)) and measure(word[: found.start()]):
            word = word[: found.start()] + endings[found[0]]
    if (found := re.search(f"({LAST})$", word)) and measure(word[: found.start()]) > 1:
        word = word[: found.start()]
    if word.endswith("e") and measure(word[:-1]) and not is_short(word[:-1]):
        word = word[:-1]
    return word[:-1] if word.endswith("ll") and measure(word) > 1 else word


def stems(text):
    return [stem(each.lower()) for each in re.findall("[A-Za-z]+", text)]
'''

_START, _END = "def transform(record, emit):\n", "    emit(record)\n"
# A helper, the distance, and the similarity.
_MEASURES = {
    "levenshtein": (_EDITS, "edits(a, b, 1)", "1 - edits(a, b, 1) / max(len(a), len(b))"),
    "longest-common-subsequence": (
        _EDITS,
        "edits(a, b, 2)",
        "(len(a + b) - edits(a, b, 2)) / 2 / max(len(a), len(b))",
    ),
    "block": (_BLOCKS, "blocks(a, b)", "1 - blocks(a, b) / max(len(a.split() + b.split()), 1)"),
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
    _assign(recipe, target, f"xpath({source}, {'.' + found[1]!r}, {found[2]!r})", _XML, _XPATH)


def xml_to_json(recipe: Recipe, name: str, *, keeps_text: bool) -> None:
    code = f"json.dumps(members(document({_read(recipe, name)}), {keeps_text}))"
    _assign(recipe, name, code, _XML, _AS_JSON)


def hl7_to_json(recipe: Recipe, name: str, target: str) -> None:
    _assign(recipe, target, f"segments({_read(recipe, name)})", _HL7)


def avro_rows(recipe: Recipe, name: str) -> None:
    """The file's records take the row's place."""
    chain = recipe.chain
    chain.add("python", {"code": _AVRO.replace("COLUMN", repr(chain.shape.find(name) or name))})
    chain.shape, chain.carries_original = Shape(is_open=True), False
    recipe.remark("an Avro map becomes columns, as a record does")


def base32(recipe: Recipe, direction: str, name: str, target: str) -> None:
    text = _read(recipe, name)
    _assign(recipe, target, f"{text} and base64.b32{direction}({text}.encode()).decode()", "import base64\n")


def shuffle(recipe: Recipe, arguments: Arguments) -> None:
    recipe.require(name := arguments.column())
    _assign(recipe, name, f"shuffled({_read(recipe, name)})", _SHUFFLE)


def stem(recipe: Recipe, arguments: Arguments) -> None:
    recipe.require(name := arguments.column())
    _assign(recipe, f"{name}_porter", f"stems({_read(recipe, name)})", _STEMS, type_="VARCHAR[]")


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
