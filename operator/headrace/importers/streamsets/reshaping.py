"""Processors that take a field apart, or put one together."""

import re
from dataclasses import replace

from headrace.importers.streamsets import formats, xml_documents
from headrace.importers.streamsets.chain import LEAVES, Chain
from headrace.translate import GapError, java
from headrace.translate.quoting import column, quoted
from headrace.translate.streamsets.scope import Path
from headrace.translate.streamsets.values import Value

_ITEM, _PARSED, _FLAT = "pivoted_item", "parsed_json", "flattened"


def pivoter(chain: Chain) -> None:
    options = chain.options
    options.refuse("saveOriginalFieldName")
    options.pass_over("originalFieldNamePath")
    source, copies = options.path("listPath"), options.flag("copyFields")
    target = options.path("newPath") or source
    items = chain.field(source)
    name = chain.name_of(target) if len(target) == 1 else _ITEM
    if items.sql != column(name):
        chain.assign((name,), items)
    is_required = options.fixed("onStagePreConditionFailure") == "TO_ERROR"
    chain.add("explode", {"field": name, "keepEmpty": False}, required_fields=[name] * is_required)
    replaces = options.flag("replaceListField")
    if not copies:
        chain.keep([name])
        chain.lift(name)
        return
    if name == _ITEM:
        chain.assign(target, chain.field((name,)))
        chain.remove([(name,)])
    if replaces and target != source:
        chain.remove([source])


def splitter(chain: Chain) -> None:
    options = chain.options
    source, targets = options.path("fieldPath"), options.paths("fieldPathsForSplits")
    separator = options.fixed("separator")
    # The first version takes a character, and the later ones a pattern.
    if chain.node.version == "1" and re.fullmatch(r"[.$|()\[{^?*+\\]", separator):
        separator = f"\\{separator}"
    text, pattern = chain.field(source).as_text(), java.regex(separator)
    to_list = options.only("tooManySplitsAction", "TO_LAST_FIELD", "TO_LIST") == "TO_LIST"
    parts = (
        java.split_by_sql(text, quoted(pattern))
        if to_list
        else f"regexp_split_to_array({text}, {quoted(pattern)})"
    )
    values = [f"{parts}[{at}]" for at in range(1, len(targets) + 1)]
    if targets and not to_list:
        rest = quoted(f"^(?s:.*?(?:{pattern})){{{len(targets) - 1}}}")
        values[-1] = f"CASE WHEN regexp_matches({text}, {rest}) THEN regexp_replace({text}, {rest}, '') END"
    assignments = list(zip(targets, values, strict=True))
    if remainder := options.path("remainingSplitsPath") if to_list else ():
        assignments.append((remainder, f"nullif({parts}[{len(targets) + 1}:], [])"))
    is_strict = options.fixed("onStagePreConditionFailure", "onNotEnoughSplits") != "CONTINUE"
    chain.add("compute", {"fields": []}, preconditions=[f"len({parts}) >= {len(targets)}"] * is_strict)
    # The field itself goes last, since the others are made of it.
    for path, sql in sorted(assignments, key=lambda each: each[0] == source):
        chain.assign(path, Value(sql, "field"))
    if options.fixed("originalFieldAction") != "KEEP":
        chain.remove([source])


def flattener(chain: Chain) -> None:
    options = chain.options
    separator = options.fixed("nameSeparator")
    options.pass_over("collisionFieldAction|flattenInPlace|flattenTargetField|removeFlattenedField|fields$")
    if options.only("flattenType", "ENTIRE_RECORD", "SPECIFIC_FIELDS") == "ENTIRE_RECORD":
        if chain.flow.documents or chain.flow.has_unnamed_documents:
            chain.unpack(f"emit(leaves(record, {separator!r}))", LEAVES)
            chain.flow = replace(chain.flow, documents=frozenset(), has_unnamed_documents=False)
        else:
            chain.add("flatten", {"separator": separator})
    elif options.flag("flattenInPlace", default=True):
        for path in options.paths("fields"):
            _flatten_in_place(chain, path, separator)
    elif options.path("flattenTargetField"):
        raise GapError("flattening is translated only in place, or into the top of the record")
    else:
        for path in options.paths("fields"):
            _flatten_into_top(chain, path, separator)
    if any(each.type == "flatten" for each in chain.stages):
        chain.remark("lists stay as they are; StreamSets makes a field of each item")


def _flatten_in_place(chain: Chain, path: Path, separator: str) -> None:
    chain.compute(_FLAT, chain.field(path).as_json())
    flat = f"record[{_FLAT!r}] and leaves(record[{_FLAT!r}], {separator!r})"
    chain.add_code(f"emit(record | {{{_FLAT!r}: {flat}}})", LEAVES, [{"name": _FLAT, "type": "JSON"}])
    chain.put(path, _FLAT)


def _flatten_into_top(chain: Chain, path: Path, separator: str) -> None:
    removes = chain.options.flag("removeFlattenedField")
    if removes and len(chain.flow.located(path)) == 1:
        chain.lift(chain.name_of(path), separator, depth=32)
        return
    chain.assign((_FLAT,), chain.field(path))
    if removes:
        chain.remove([path])
    chain.lift(_FLAT, separator, depth=32)


def merger(chain: Chain) -> None:
    chain.lets_absent_pass()
    chain.options.pass_over("overwriteExisting")
    for each in chain.options.entries("mergeMapping"):
        if each.path("toField"):
            raise GapError("merging is translated only into the top of the record")
        chain.lift(chain.name_of(each.path("fromField")))
    chain.remark("if the record has a field of a member's name already, the run fails")


def zipper(chain: Chain) -> None:
    chain.lets_absent_pass()
    has_names = not chain.options.flag("valuesOnly")
    for each in chain.options.entries("fieldZipConfigs"):
        paths = [each.path("firstField"), each.path("secondField")]
        if not all(paths):
            raise GapError("it does not name two lists")
        pair = "[to_json(pair[1]), to_json(pair[2])]"
        if has_names:
            pair = "{{{}: pair[1], {}: pair[2]}}".format(*(quoted(str(path[-1])) for path in paths))
        lists = ", ".join(chain.field(path).sql for path in paths)
        zipped = f"list_transform(list_zip({lists}, true), lambda pair: {pair})"
        chain.assign(each.path("zippedFieldPath"), Value(zipped, "field"))


def json_parser(chain: Chain) -> None:
    options = chain.options
    options.refuse("removeCtrlChars")
    source, target = options.path("fieldPathToParse"), options.path("parsedFieldPath")
    document = Value(f"CAST({chain.field(source).as_text()} AS JSON)", "document")
    if target:
        chain.assign(target, document)
    else:
        chain.compute(_PARSED, document.sql)
        chain.put(target, _PARSED)


def data_parser(chain: Chain) -> None:
    if chain.options.only("dataFormat", "JSON", "XML") == "XML":
        chain.options.pass_over("dataFormatConfig")
        xml_documents.parser(chain)
        return
    chain.options.only("jsonContent", "MULTIPLE_OBJECTS")
    chain.options.pass_over("dataFormatConfig|multipleValuesBehavior")
    json_parser(chain)


def log_parser(chain: Chain) -> None:
    name = chain.name_of(chain.options.path("fieldPathToParse"))
    columns = formats.parse_log(chain, name, keep=True)
    chain.options.pass_over(formats.OF_LOGS)
    if target := chain.options.path("parsedFieldPath"):
        members = ", ".join(f"{column(each)} := {column(each)}" for each in columns)
        chain.assign(target, Value(f"struct_pack({members})", "field"))
        chain.remove((each,) for each in columns if (each,) != target)
    else:
        chain.keep(columns)


def json_generator(chain: Chain) -> None:
    value = chain.field(chain.options.path("fieldPathToSerialize"))
    chain.assign(chain.options.path("outputFieldPath"), Value(f"{value.as_json()}::VARCHAR", "text"))


def base64_encoder(chain: Chain) -> None:
    text = f"base64({chain.field(chain.options.path('originFieldPath')).sql})"
    safe = f"translate({text}, '+/=', '-_')" if chain.options.flag("urlSafe") else text
    chain.assign(chain.options.path("resultFieldPath"), Value(f"encode({safe})", "field"))


def base64_decoder(chain: Chain) -> None:
    text = chain.field(chain.options.path("originFieldPath")).as_text()
    chain.assign(chain.options.path("resultFieldPath"), Value(f"from_base64({text})", "field"))
