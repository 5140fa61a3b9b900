"""The Field Type Converter. Java cuts off what does not fit, so most of it is no strict `convert`."""

from headrace.importers.streamsets.chain import Chain
from headrace.importers.streamsets.options import Options
from headrace.translate import GapError
from headrace.translate.streamsets import times
from headrace.translate.streamsets.scope import Path
from headrace.translate.streamsets.values import Value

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


def converter(chain: Chain) -> None:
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
