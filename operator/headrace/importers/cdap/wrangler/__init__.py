"""Wrangler's recipes as stages. A directive without a translation is a gap of its own, in its place."""

from headrace.api.pipeline import UNSUPPORTED, OnError
from headrace.importers.cdap.chain import Chain
from headrace.importers.cdap.schemas import Shape
from headrace.importers.cdap.wrangler import (
    coded,
    columns,
    documents,
    rows,
    splitting,
    text,
    times,
    whole_files,
)
from headrace.importers.cdap.wrangler.recipe import Recipe
from headrace.translate import GapError
from headrace.translate.wrangler import Arguments, Directive, parse_recipe

DIRECTIVES: dict[str, text.Translator] = {
    "change-column-case": columns.change_case,
    "cleanse-column-names": columns.cleanse_names,
    "columns-replace": columns.replace_in_names,
    "copy": columns.copy,
    "create-record": columns.create_record,
    "drop": columns.drop,
    "keep": columns.keep,
    "rename": columns.rename,
    "set-column": columns.set_column,
    "set-columns": columns.set_headers,
    "set-headers": columns.set_headers,
    "set-type": columns.set_type,
    "set-variable": columns.set_variable,
    "swap": columns.swap,
    **{name: text.in_place(template) for name, template in text.IN_PLACE.items()},
    "cut-character": text.cut,
    "decode": text.codec("decode"),
    "encode": text.codec("encode"),
    "fill-null-or-empty": text.fill,
    "find-and-replace": text.find_and_replace,
    "format-as-currency": text.format_currency,
    "generate-uuid": text.generate_uuid,
    "hash": text.hash_column,
    "mask-number": text.mask_number,
    "merge": text.merge,
    "parse-as-currency": text.parse_currency,
    "quantize": text.quantize,
    "write-as-csv": text.write_csv,
    "write-as-json-map": text.write_json_map,
    "write-as-json-object": text.write_json_object,
    "fail": rows.fail,
    "filter-by-regex": rows.drop_by_kind,
    "filter-empty-or-null": rows.drop_if_null,
    "filter-row": rows.drop_if_true,
    "filter-row-if-false": rows.drop_if_false,
    "filter-row-if-matched": rows.drop_if_matched,
    "filter-row-if-not-matched": rows.drop_unless_matched,
    "filter-row-if-true": rows.drop_if_true,
    "filter-rows-on": rows.drop_by_kind,
    "flatten": rows.flatten,
    "send-to-error": rows.send_to_error,
    "split-to-rows": rows.split_to_rows,
    "extract-regex-groups": splitting.extract_groups,
    "parse-as-avro-file": whole_files.parse_avro_file,
    "parse-as-excel": whole_files.parse_excel,
    "parse-as-csv": splitting.parse_csv,
    "parse-as-fixed-length": splitting.parse_fixed_length,
    "parse-as-log": splitting.parse_log,
    "split-email": splitting.split_email,
    "split-to-columns": splitting.split_to_columns,
    "split-url": splitting.split_url,
    "json-path": documents.json_path,
    "parse-as-hl7": documents.parse_hl7,
    "parse-as-json": documents.parse_json,
    "parse-xml-to-json": documents.parse_xml_to_json,
    "current-datetime": times.current_datetime,
    "datetime-to-timestamp": times.to_timestamp,
    "diff-date": times.diff_date,
    "format-date": times.format_date,
    "format-datetime": times.format_date,
    "parse-as-datetime": times.parse_datetime,
    "parse-as-simple-date": times.parse_date,
    "parse-timestamp": times.parse_timestamp,
    "timestamp-to-datetime": times.to_datetime,
    "mask-shuffle": coded.shuffle,
    "parse-as-xml": coded.parse_xml,
    "stemming": coded.stem,
    "text-distance": coded.text_distance,
    "text-metric": coded.text_metric,
    "xpath": coded.xpath,
}


def wrangler(chain: Chain) -> None:
    properties = chain.properties
    policies: dict[str, OnError] = {
        "skip-error": "Discard",
        "send-to-error-port": chain.rejection,
        "fail-pipeline": "Fail",
    }
    chain.on_error = properties.choice("on-error", policies, "skip-error")
    properties.choice("expressionLanguage", {"jexl": None}, "jexl")
    properties.raw("preconditionSQL", "udd")
    if (threshold := properties.fixed("threshold")) not in ("", "-1"):
        chain.remark(f"its threshold of {threshold} errors is left out")
    directives = parse_recipe(chain.macros.filled(properties.raw("directives")))
    output = chain.output_schema()
    recipe = Recipe(chain, output)
    chain.carry_original()
    _choose_input(chain)
    if (precondition := chain.macros.filled(properties.raw("precondition")).strip()) not in ("", "false"):
        directives.insert(0, Directive(0, "filter-row-if-true", precondition))
    for at, directive in enumerate(directives):
        recipe.later = directives[at + 1 :]
        _translate(recipe, directive)
    for name in output.types:
        if not chain.shape.find(name) and not chain.shape.is_open:
            chain.remark(f"no directive makes '{name}' of its schema, so it is null")
        elif not chain.shape.find(name):
            recipe.get(name)
    chain.conform(output)


def _choose_input(chain: Chain) -> None:
    if (only := chain.properties.fixed("field")) in ("", "*") or list(chain.shape.types) == [only]:
        return
    if only == "#":
        raise GapError("the whole record as one column is not translated")
    if chain.feeds[0].raw_files and only == "body":
        # All that goes is the offset, which is not there.
        chain.shape = Shape({only: chain.get(only).type})
    else:
        chain.keep([only])


def _translate(recipe: Recipe, directive: Directive) -> None:
    chain = recipe.chain
    before, reason = len(chain.stages), None
    try:
        if directive.name not in DIRECTIVES:
            raise GapError("this directive is not translated")
        DIRECTIVES[directive.name](recipe, arguments := Arguments(directive.arguments))
        arguments.end()
    except GapError as error:
        place = f"{directive.name[:40]} on line {directive.line}" if directive.line else "its precondition"
        reason = f"{place}: {error}"
        chain.take_back(before)
        chain.add_gap(reason, str(directive))
        chain.shape.is_open, recipe.as_parsed = True, None
    places = chain.setting.pipeline.places(chain.stages[max(before - 1, 0) :])
    is_after_gap = bool(before) and chain.stages[before - 1].type == UNSUPPORTED
    chain.setting.source.count("directives", reason is None, places[is_after_gap:])
