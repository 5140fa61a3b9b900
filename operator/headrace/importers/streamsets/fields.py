"""Processors that set, remove, order, rename and convert fields."""

import re
from dataclasses import replace

from headrace.importers.streamsets.chain import Chain
from headrace.importers.streamsets.options import Options
from headrace.translate import GapError, java
from headrace.translate.parsing import Call, Constant, Node, Operation
from headrace.translate.quoting import column, escaped, quoted
from headrace.translate.streamsets import times
from headrace.translate.streamsets.scope import Path, value_at
from headrace.translate.streamsets.syntax import parse
from headrace.translate.streamsets.translation import either, translate
from headrace.translate.streamsets.values import Value

_NAME = Value("name", "text")
_TOP_ONLY = "only fields at the top of the record are renamed, and not those inside them"
_PATTERNS = {
    "YYYY_MM_DD": "yyyy-MM-dd",
    "DD_MM_YYYY": "dd-MMM-yyyy",
    "YYYY_MM_DD_HH_MM_SS": "yyyy-MM-dd HH:mm:ss",
    "YYYY_MM_DD_HH_MM_SS_SSS": "yyyy-MM-dd HH:mm:ss.SSS",
    "YYYY_MM_DD_HH_MM_SS_SSS_Z": "yyyy-MM-dd HH:mm:ss.SSS Z",
    "YYYY_MM_DD_T_HH_MM_Z": "yyyy-MM-dd'T'HH:mm'Z'",
    "YYYY_MM_DD_T_HH_MM_SS_SSS_Z": "yyyy-MM-dd'T'HH:mm:ss.SSS'Z'",
    "OTHER": "",
}
_NUMBERS = {
    "BYTE": "leading_integer({})::TINYINT",
    "SHORT": "leading_integer({})::SMALLINT",
    "INTEGER": "leading_integer({})::INTEGER",
    "LONG": "leading_integer({})",
    "FLOAT": "leading_number({})::FLOAT",
    "DOUBLE": "leading_number({})::DOUBLE",
}
_TIMES = {"DATETIME": "{}", "DATE": "{}::DATE", "TIME": "{}::TIMESTAMP::TIME"}
_DEFAULT_SCALE = 9


def evaluator(chain: Chain) -> None:
    for each in chain.options.entries("expressionProcessorConfigs"):
        if each.raw("expression") is not None and each.written("fieldToSet"):
            path = each.path("fieldToSet")
            if path or each.written("expression") != "${record:value('/')}":
                _set(chain, path, each.written("expression"))
    for each in chain.options.entries("headerAttributeConfigs"):
        if (name := each.fixed("attributeToSet")) not in ("", "/"):
            chain.assign_attribute(name, chain.value(each.written("headerAttributeExpression")))
    if any(each.written("attributeToSet") for each in chain.options.entries("fieldAttributeConfigs")):
        raise GapError("fields have no attributes here")


def _set(chain: Chain, path: Path, expression: str) -> None:
    match parse(expression):
        case [Call("record:value", (Constant(str(source)),))] if not path:
            name = chain.name_of(chain.options.as_path(source))
            chain.keep([name])
            chain.lift(name)
        case _:
            chain.assign(path, chain.value(expression))


def remover(chain: Chain) -> None:
    options = chain.options
    blanks = {"REMOVE_NULL": None, "REMOVE_EMPTY": "", "REMOVE_NULL_EMPTY": ""}
    blanks["REMOVE_CONSTANT"] = options.fixed("constant")
    action = options.only("filterOperation", "REMOVE", "KEEP", *blanks)
    texts = options.texts("fields")
    if action in blanks:
        chain.remark("a field that is removed from only some records is null in those")
        for path in options.paths("fields") if (blank := blanks[action]) is not None else ():
            value = chain.field(path)
            chain.assign(
                path, Value(f"if({value.as_text()} = {quoted(blank or '')}, NULL, {value.sql})", "field")
            )
    elif any(re.fullmatch(r"/[\w -]*[*?][\w *?-]*", each) for each in texts):
        _remove_by_wildcards(chain, texts, keeps=action == "KEEP")
    elif action == "KEEP":
        _keep(chain, [chain.flow.located(each) for each in options.paths("fields")])
    else:
        chain.remove(options.paths("fields"))


def _keep(chain: Chain, paths: list[Path]) -> None:
    if not paths or not all(paths) or any(isinstance(step, int) for path in paths for step in path):
        raise GapError("it keeps nothing, the whole record, or items of a list")
    names = list(dict.fromkeys(str(path[0]) for path in paths))
    for name in (each for each in names if (each,) not in paths):
        chain.compute(name, _pruned((name,), paths, in_json=chain.flow.may_be_document(name)))
    chain.keep(map(escaped, names))


def _pruned(path: Path, kept: list[Path], *, in_json: bool) -> str:
    """The field with only those of its members that are kept, or lead to one that is."""
    if path in kept:
        return value_at(path, in_json=in_json).sql
    names = dict.fromkeys(str(each[len(path)]) for each in kept if each[: len(path)] == path)
    members = {name: _pruned((*path, name), kept, in_json=in_json) for name in names}
    if in_json:
        return f"json_object({', '.join(f'{quoted(name)}, {sql}' for name, sql in members.items())})"
    return f"struct_pack({', '.join(f'{column(name)} := {sql}' for name, sql in members.items())})"


def _remove_by_wildcards(chain: Chain, texts: list[str], *, keeps: bool) -> None:
    if not all(re.fullmatch(r"/[\w *?-]+", each) for each in texts):
        raise GapError("wildcards are translated only for plain names at the top of the record")
    pattern = "|".join(each[1:].replace("*", ".*").replace("?", ".") for each in texts)
    chain.rename_all(
        f"CASE WHEN {'' if keeps else 'NOT '}regexp_full_match(name, {quoted(pattern)}) THEN name END"
    )


def order(chain: Chain) -> None:
    options = chain.options
    options.only("outputType", "LIST_MAP")
    paths = options.paths("fields")
    names = [".".join(map(str, path)) for path in paths]
    has_default = options.only("missingFieldAction", "TO_ERROR", "USE_DEFAULT") == "USE_DEFAULT"
    default = options.fixed("defaultValue") if has_default else ""
    if default:
        options.only("dataType", "STRING")
        chain.remark("the default also takes the place of null, and its fields are all text")
    for name, path in zip(names, paths, strict=True):
        if default:
            chain.compute(name, f"coalesce({chain.field(path).as_text()}, {quoted(default)})")
        elif len(path) > 1:
            chain.compute(name, chain.field(path).as_result())
    chain.lets_absent_pass("missingFieldAction")
    if options.fixed("extraFieldAction") == "TO_ERROR":
        chain.remark("a field that is not listed is dropped, and makes no error")
    options.pass_over("discardFields|dataType|defaultValue")
    chain.keep(map(escaped, names))


def renamer(chain: Chain) -> None:
    options = chain.options
    may_lack = options.fixed("nonExistingFromFieldHandling", "onStagePreConditionFailure") != "TO_ERROR"
    chain.lets_absent_pass("nonExistingFromFieldHandling")
    replaces = options.fixed("existingToFieldHandling") == "REPLACE" or options.flag("overwriteExisting")
    if not replaces:
        chain.remark("if a field of the new name is there already, the run fails")
    options.pass_over("multipleFromFieldsMatching")
    for each in options.entries("renameMapping"):
        old, new = (
            each.fixed("fromFieldExpression", "fromField"),
            each.written("toFieldExpression", "toField"),
        )
        if re.search(r"[(*+?|^\\]|\[[^0-9]", old):
            _rename_by_pattern(chain, old, new)
        else:
            _rename(chain, options.as_path(old), options.as_path(new), replaces=replaces, may_lack=may_lack)


def _rename(chain: Chain, old: Path, new: Path, *, replaces: bool, may_lack: bool) -> None:
    flow = chain.flow
    if old in flow.roots and new in flow.roots:
        return
    if replaces and may_lack and str(old).lower() != str(new).lower():
        chain.remark("a field that is null does not replace another")
        chain.assign(new, Value(f"coalesce({chain.field(old).sql}, {chain.field(new).sql})", "field"))
        chain.remove([old])
    elif len(old) > 1 or len(new) > 1:
        chain.assign(new, chain.field(old))
        chain.remove([old])
    else:
        source, target = chain.name_of(old), chain.name_of(new)
        dropped = [target] if replaces and source.lower() != target.lower() else []
        last = chain.stages[-1].config if chain.stages and chain.stages[-1].type == "select" else {}
        named = {name.lower() for each in last.get("rename", ()) for name in each.values()}
        if not named or named & {source.lower(), target.lower()}:
            chain.add("select", last := {"drop": [], "rename": []})
        if dropped:
            last |= {"drop": [*last["drop"], *dropped], "optional": True}
        last["rename"].append({"from": source, "to": target})
        chain.mark(target, is_document=source in flow.documents)


def _rename_by_pattern(chain: Chain, old: str, new: str) -> None:
    pattern, target = (re.fullmatch(r"/(?:'(.*)'|(.*))", each, re.DOTALL) for each in (old, new))
    if (
        not pattern
        or not target
        or "/" in re.sub(r"\[\^.*?\]", "", old[1:]) + re.sub(r"\$\{.*\}", "", new[1:])
    ):
        raise GapError("a pattern is translated only for fields at the top of the record")
    regex = quoted(java.regex(f"^(?:{pattern[1] or pattern[2]})$"))
    is_all = old == "/(.*)"
    groups = {f"${at}": Value(f"regexp_extract(name, {regex}, {at})", "text") for at in range(10)}
    scope = replace(chain, in_hand=groups | ({"$1": _NAME} if is_all else {}))
    parts = [translate(_with_groups(each), scope).as_text() for each in parse(target[1] or target[2])]
    sql = parts[0] if len(parts) == 1 else f"concat({', '.join(parts)})"
    chain.rename_all(sql if is_all else f"if(regexp_matches(name, {regex}), {sql}, name)")
    chain.remark(_TOP_ONLY)


def _with_groups(node: Node) -> Node:
    """`$1` stands for a group, also in a string inside an expression."""
    match node:
        case Constant(str(text)) if found := re.search(r"\$[0-9]", text):
            joined: Node = Call(found[0], ())
            if before := text[: found.start()]:
                joined = Call("str:concat", (Constant(before), joined))
            after = text[found.end() :]
            return Call("str:concat", (joined, _with_groups(Constant(after)))) if after else joined
        case Call(function, arguments):
            return Call(function, tuple(map(_with_groups, arguments)))
        case Operation(operator, operands):
            return Operation(operator, tuple(map(_with_groups, operands)))
    return node


def mapper(chain: Chain) -> None:
    options = chain.options
    maps_values = options.only("operateOn", "FIELD_VALUES", "FIELD_NAMES") == "FIELD_VALUES"
    options.refuse("maintainOriginalPaths", "appendListValues")
    options.pass_over("aggregationExpression|structureChangeAllowed")
    if maps_values:
        _map_values(chain)
        return
    scope = replace(chain, in_hand={"f:name": _NAME})
    name = scope.value(options.written("mappingExpression"))
    if condition := options.written("conditionalExpression"):
        name = either(scope.condition(condition), name, _NAME)
    chain.rename_all(name.as_text())
    chain.remark(_TOP_ONLY)


def _map_values(chain: Chain) -> None:
    carriers = ", ".join(sorted(chain.flow.carriers))
    each = Value(f"COLUMNS(* EXCLUDE ({carriers}))" if carriers else "COLUMNS(*)", "field")
    scope = replace(chain, in_hand={"f:value": each})
    value = scope.value(chain.options.written("mappingExpression"))
    if condition := chain.options.written("conditionalExpression"):
        if value.kind not in ("null", "field"):
            chain.remark("its fields become JSON, so that each value can have its own type")
            value = Value(value.as_json(), "document")
        value = either(scope.condition(condition), value, each)
    if each.sql not in value.sql:
        raise GapError("its new value does not depend on the field; name the fields in a compute stage")
    selected = ", ".join(filter(None, [value.as_result(), carriers]))
    chain.add("sql", {"query": f"SELECT {selected} FROM {chain.table()}"})
    chain.remark("only fields at the top of the record are mapped, and not those inside them")


def replacer(chain: Chain) -> None:
    chain.lets_absent_pass()
    for rule in chain.options.entries("rules"):
        text = rule.written("fields")
        chosen = re.fullmatch(r"(.*?)\[(\$\{.*\})\]", text)
        path = rule.as_path(chosen[1] if chosen else text)
        value = chain.field(path)
        scope = replace(chain, in_hand={"f:value": value, "f:name": Value.of(str(path[-1]))})
        new = Value.of(None) if rule.flag("setToNull") else scope.value(rule.written("replacement"))
        chain.assign(path, either(scope.condition(chosen[2]), new, value) if chosen else new)


def value_replacer(chain: Chain) -> None:
    """A new value gets the type that the field has."""
    options, null = chain.options, Value.of(None)
    chain.lets_absent_pass()
    for each in (options, *options.entries("nullReplacerConditionalConfigs")):
        condition = chain.condition(text) if (text := each.written("condition")) else "true"
        if condition != "true" and len(each.texts("fieldsToNull")) > 1:
            chain.assign_attribute("nulling", Value(f"({condition})", "boolean"))
            condition = chain.attribute("nulling").as_condition()
        for path in each.paths("fieldsToNull"):
            chain.assign(path, either(condition, null, chain.field(path)))
    for each in options.entries("fieldsToReplaceIfNull"):
        for path in each.paths("fields"):
            new = chain.value(each.written("newValue")).sql
            chain.assign(path, Value(f"coalesce({chain.scalar(path)}, {new})", "field"))
    for each in options.entries("fieldsToConditionallyReplace"):
        sign = each.choice("operator", {"ALL": "", "EQUALS": "=", "LESS_THAN": "<", "GREATER_THAN": ">"})
        for path in each.paths("fieldNames"):
            old = chain.scalar(path)
            test = f"{old} {sign} {quoted(each.fixed('comparisonValue'))}" if sign else "true"
            chain.assign(path, Value(f"if({test}, {quoted(each.fixed('replacementValue'))}, {old})", "field"))


def converter(chain: Chain) -> None:
    """Java cuts off what does not fit, so most of it is no strict `convert`."""
    options = chain.options
    if options.fixed("convertBy") == "BY_TYPE":
        raise GapError("the export does not tell which fields have a type; name them in a convert stage")
    options.pass_over("wholeTypeConverterConfigs")
    for each in options.entries("fieldTypeConverterConfigs"):
        for path in each.paths("fields"):
            target = each.fixed("targetType")
            if target in (*_NUMBERS, "DECIMAL"):
                _to_number(chain, each, path, target)
            else:
                chain.assign(path, Value(_converted(chain, each, chain.field(path), target), "field"))


def _to_number(chain: Chain, entry: Options, path: Path, target: str) -> None:
    if not (locale := entry.fixed("dataLocale") or "en").startswith("en"):
        raise GapError(f"numbers in the locale {locale} are not translated; files.read has decimalSeparator")
    value = chain.field(path).sql
    if target in _NUMBERS:
        chain.assign(path, Value(_NUMBERS[target].format(value), "number"))
        return
    if is_free := (scale := entry.number("scale", default=-1)) < 0:
        chain.remark(f"a decimal without a scale gets {_DEFAULT_SCALE} places, and more make an error")
    rounding = {"ROUND_UNNECESSARY": False, "ROUND_HALF_UP": True}
    is_lossy = not is_free and entry.choice("decimalScaleRoundingStrategy", rounding)
    type_ = f"DECIMAL(38, {_DEFAULT_SCALE if is_free else scale})"
    chain.assign(path, Value(f"leading_number({value})", "text"))
    chain.add("convert", {"fields": [{"name": chain.name_of(path), "type": type_, "lossy": is_lossy}]})


def _converted(chain: Chain, entry: Options, value: Value, target: str) -> str:
    if target in _TIMES:
        return _TIMES[target].format(times.converted(chain, value, _pattern(entry)).sql)
    if target == "STRING":
        types = "DATE|TIMESTAMP.*" + "|BIGINT" * entry.flag("treatInputFieldAsDate")
        is_time = f"typeof({value.sql}) SIMILAR TO '{types}'"
        as_time = times.printed(chain, value, _pattern(entry) or "yyyy-MM-dd").sql
        return f"CASE WHEN {is_time} THEN {as_time} ELSE {value.as_text()} END"
    if target == "BOOLEAN":
        return f"if(is_number({value.sql}), to_number({value.sql}) != 0, lower({value.as_text()}) = 'true')"
    if target in ("CHAR", "BYTE_ARRAY"):
        return f"left({value.as_text()}, 1)" if target == "CHAR" else f"encode({value.as_text()})"
    if target == "ZONED_DATETIME":
        entry.only("zonedDateTimeFormat", "ISO_ZONED_DATE_TIME", "ISO_OFFSET_DATE_TIME")
        chain.remark("a zoned time keeps its instant, and not its zone")
        return rf"to_time(regexp_replace({value.as_text()}, '\[.*\]$', ''))"
    raise GapError(f"the type {target} is not translated")


def _pattern(entry: Options) -> str:
    return entry.choice("dateFormat", _PATTERNS) or entry.fixed("otherDateFormat")
