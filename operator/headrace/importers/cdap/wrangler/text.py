"""Directives that change or compute values."""

import re
from collections.abc import Callable

from headrace.importers.cdap.wrangler import coded
from headrace.importers.cdap.wrangler.columns import packed
from headrace.importers.cdap.wrangler.recipe import Recipe
from headrace.translate import GapError
from headrace.translate.java import unescaped
from headrace.translate.jexl.functions import BLANKS
from headrace.translate.jexl.values import NULL, Value
from headrace.translate.quoting import quoted
from headrace.translate.wrangler import Arguments, Sed

Translator = Callable[[Recipe, Arguments], None]

DIGESTS = {"MD5": "md5", "SHA": "sha1", "SHA1": "sha1", "SHA256": "sha256"}
_WORDS = r"regexp_extract_all(lower({}), '\s+|\S+')"
IN_PLACE = {
    "uppercase": "upper({})",
    "lowercase": "lower({})",
    "titlecase": f"array_to_string(list_transform({_WORDS}, lambda w: upper(w[1]) || w[2:]), '')",
    **{name: f"{name}({{}}, {BLANKS})" for name in ("trim", "ltrim", "rtrim")},
    "url-encode": "replace(replace(replace(url_encode({}), '%20', '+'), '%2A', '*'), '~', '%7E')",
    "url-decode": "url_decode(replace({}, '+', ' '))",
}
_CODECS = {
    "encode base64": "base64(encode({}))",
    "encode hex": "lower(hex({}))",
    "decode base64": "decode(from_base64({}))",
    "decode hex": "decode(unhex({}))",
}
_NUMBER = r"-?[0-9]+(?:\.[0-9]+)?"
_LONGEST_MASK = 64


def in_place(template: str) -> Translator:
    return lambda recipe, arguments: recipe.change(arguments.column(), template)


def codec(direction: str) -> Translator:
    def translate(recipe: Recipe, arguments: Arguments) -> None:
        method, name = arguments.word().lower(), arguments.column()
        target = f"{name}_{direction}_{method}"
        if method == "base32":
            coded.base32(recipe, direction, name, target)
        elif template := _CODECS.get(f"{direction} {method}"):
            recipe.chain.set(target, Value(template.format(recipe.get(name).text)))
        else:
            raise GapError(f"there is no encoding '{method}'")

    return translate


def fill(recipe: Recipe, arguments: Arguments) -> None:
    value, filler = recipe.get(name := arguments.column()), arguments.rest()
    recipe.chain.set(name, Value(f"coalesce(nullif({value.text}, ''), {quoted(filler)})"))


def find_and_replace(recipe: Recipe, arguments: Arguments) -> None:
    names, sed = arguments.columns(), Sed.read(arguments.rest())
    for name in names:
        recipe.change(name, sed.sql("{}"))


def merge(recipe: Recipe, arguments: Arguments) -> None:
    first, second = (recipe.get(arguments.column()) for _ in range(2))
    target, separator = arguments.column(), quoted(unescaped(arguments.rest()))
    if NULL not in (first, second):
        sql = f"concat(coalesce({first.text}, 'null'), {separator}, coalesce({second.text}, 'null'))"
        recipe.chain.set(target, Value(sql))


def cut(recipe: Recipe, arguments: Arguments) -> None:
    text, target = recipe.get(arguments.column()).text, arguments.column()
    spans = [re.fullmatch(r"([0-9]{0,6})(-?)([0-9]{0,6})", each) for each in arguments.rest().split(",")]
    if not all(each and (each[1] or each[3]) for each in spans):
        raise GapError("its ranges are not like 1-3,5")
    parts = (f"{text}[{it[1] or 1}:{it[3] if it[2] else it[0]}]" for it in spans if it)
    recipe.chain.set(target, Value(f"({' || '.join(parts)})"))


def quantize(recipe: Recipe, arguments: Arguments) -> None:
    source, target = arguments.column(), arguments.column()
    ranges = [re.fullmatch(rf"\s*({_NUMBER}):({_NUMBER})=(.*)", each) for each in arguments.rest().split(",")]
    if not all(ranges):
        raise GapError("its ranges are not like 0:4.9='low'")
    number = f"CAST({recipe.require(source).text} AS DOUBLE)"
    # Where ranges overlap, the later one counts.
    cases = [
        f"WHEN {number} BETWEEN {it[1]} AND {it[2]} THEN {quoted(Arguments(it[3].strip()).rest())}"
        for it in reversed(ranges)
        if it
    ]
    recipe.chain.set(target, Value(f"(CASE {' '.join(cases)} END)"))


def mask_number(recipe: Recipe, arguments: Arguments) -> None:
    """`#` keeps a character and `x` hides one. Any other is put in, and passes over its like in the value."""
    name, mask = arguments.column(), arguments.rest()
    if not 0 < len(mask) <= _LONGEST_MASK:
        raise GapError(f"its mask is empty, or longer than {_LONGEST_MASK} characters")
    pattern, replacement, groups = "(?s)^", "", 0
    for run in re.findall(r"#+|[xX]+|.", mask):
        if run[0] == "#":
            groups += 1
            pattern, replacement = f"{pattern}(.{{0,{len(run)}}})", f"{replacement}\\{groups}"
        elif run[0] in "xX":
            pattern, replacement = f"{pattern}.{{0,{len(run)}}}", replacement + run.lower()
        else:
            pattern += f"{re.escape(run) if run.isprintable() and run != ' ' else run}?"
            replacement += run.replace("\\", "\\\\")
    if groups > 9:
        raise GapError("its mask keeps more than 9 runs of characters")
    recipe.change(name, Sed(f"{pattern}.*", replacement, "").sql("{}"))


def hash_column(recipe: Recipe, arguments: Arguments) -> None:
    name, algorithm, is_hex = arguments.column(), arguments.word(), arguments.flag()
    if not (function := DIGESTS.get(algorithm.upper().replace("-", ""))):
        raise GapError(f"the algorithm {algorithm} is not translated")
    digest = f"{function}({recipe.require(name).sql})"
    recipe.chain.set(name, Value(f"lpad({digest}, 64, '0')") if is_hex else Value(f"unhex({digest})", "BLOB"))


def generate_uuid(recipe: Recipe, arguments: Arguments) -> None:
    recipe.chain.set(arguments.column(), Value("CAST(uuid() AS VARCHAR)"))


def parse_currency(recipe: Recipe, arguments: Arguments) -> None:
    text, target = recipe.get(arguments.column()).text, arguments.column()
    _require_dollars(arguments)
    amount = r"'^(\(?)\$([0-9][0-9,]*\.?[0-9]*|\.[0-9]+)'"
    recipe.reject_unless(f"coalesce(trim({text}), '') = '' OR regexp_matches({text}, {amount})")
    digits = f"nullif(replace(regexp_extract({text}, {amount}, 2), ',', ''), '')"
    recipe.chain.set(target, Value(f"(if({text} LIKE '(%', -1, 1) * CAST({digits} AS DOUBLE))", "DOUBLE"))


def format_currency(recipe: Recipe, arguments: Arguments) -> None:
    number, target = recipe.get(arguments.column()).number, arguments.column()
    _require_dollars(arguments)
    amount = f"'$' || format('{{:,.2f}}', CAST(abs({number}) AS DOUBLE))"
    recipe.chain.set(target, Value(f"if({number} < 0, '(' || {amount} || ')', {amount})"))


def _require_dollars(arguments: Arguments) -> None:
    if (locale := arguments.word("en_US")) != "en_US":
        raise GapError(f"the locale {locale} is not translated")


def write_json_map(recipe: Recipe, arguments: Arguments) -> None:
    # Gson leaves out what is null, and so does a merge.
    sql = f"json_merge_patch('{{}}', to_json({packed(recipe, recipe.chain.all_names())}))"
    recipe.chain.set(arguments.column(), Value(f"CAST({sql} AS VARCHAR)"))


def write_json_object(recipe: Recipe, arguments: Arguments) -> None:
    target = arguments.column()
    recipe.chain.set(target, Value(f"to_json({packed(recipe, arguments.columns())})", "JSON"))


def write_csv(recipe: Recipe, arguments: Arguments) -> None:
    target = arguments.column()
    values = ", ".join(recipe.get(each).text for each in recipe.chain.all_names())
    enclosed = """concat('"', replace(v, '"', '""'), '"')"""
    cell = rf"""if(regexp_matches(v, '[",\r\n]|^[ -#]|\s$'), {enclosed}, coalesce(v, ''))"""
    sql = f"array_to_string(list_transform([{values}], lambda v: {cell}), ',')"
    # Wrangler adds a second column of the name, and the first is the one that is read.
    if not recipe.chain.shape.find(target):
        recipe.chain.set(target, Value(sql))
    else:
        recipe.remark(f"write-as-csv has no effect, since '{target}' exists")
