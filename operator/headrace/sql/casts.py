"""Conversions that give NULL where DuckDB's own cast would round, cut off or guess.

`CAST('2.7' AS INTEGER)` is 3, and `CAST('03/04/05' AS DATE)` is in the year 3. Nothing here
throws, and nothing uses TRY on a scalar, which is many times slower on dirty data than TRY_CAST.
"""

import re

from headrace.sql import identifier, literal
from headrace.sql.coercions import LONG_JSON
from headrace.sql.expressions import canonical_type, entry_type, struct_members

NULL_TYPE = '"NULL"'
_INTEGERS = re.compile(r"U?(TINYINT|SMALLINT|INTEGER|BIGINT|HUGEINT)")
_DECIMAL = re.compile(r"DECIMAL\(\d+,\s*(\d+)\)")
_FLOATS = ("FLOAT", "DOUBLE")
_ZONED = "TIMESTAMP WITH TIME ZONE"
_FRACTION_DIGITS = {
    "DATE": 0,
    "TIMESTAMP_S": 0,
    "TIMESTAMP_MS": 3,
    "TIMESTAMP": 6,
    _ZONED: 6,
    "TIMESTAMP_NS": 9,
}
_NUMBER = r"\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*"
_TIME_OF_DAY = r"\s*\d\d?:\d\d(:\d\d(\.\d{1,6}0*)?)?\s*"


def strict_cast(value: str, source: str, target: str, *, lossy: bool = False) -> str:
    """SQL for `value` as `target`. Both types are spelled as DuckDB does. `lossy` allows rounding."""
    if source == target:
        return value
    if source == NULL_TYPE:
        return f"CAST(NULL AS {target})"
    if is_nested(source) or is_nested(target) or target == "JSON":
        return _nested(value, source, target, lossy)
    if source == "JSON":
        return strict_cast(json_text(value), "VARCHAR", target, lossy=lossy)
    if source == "VARCHAR":
        return _from_text(value, target, lossy)
    return _between_scalars(value, source, target, lossy)


def parse_time(value: str, pattern: str, target: str, *, lossy: bool = False) -> str:
    """SQL that reads a date or time with a strptime pattern."""
    moment = f"try_strptime(CAST({value} AS VARCHAR), {literal(pattern)})"
    cast = f"TRY_CAST({moment} AS {target})"
    if target == "DATE" and not lossy:
        cast = _only_if(f"{cast} = {moment}", cast)
    # %Y takes 26 for the year 26.
    return _only_if(f"year({moment}) >= 100", cast) if "%Y" in pattern else cast


def is_nested(type_: str) -> bool:
    return type_.endswith("]") or type_.startswith(("STRUCT", "MAP", "UNION"))


def is_number(type_: str) -> bool:
    return type_ in _FLOATS or _scale(type_) is not None


def is_moment(type_: str) -> bool:
    return type_ in _FRACTION_DIGITS


def _scale(type_: str) -> int | None:
    if decimal := _DECIMAL.fullmatch(type_):
        return int(decimal[1])
    return 0 if _INTEGERS.fullmatch(type_) else None


def _only_if(condition: str, value: str) -> str:
    return f"CASE WHEN {condition} THEN {value} END"


def json_text(value: str) -> str:
    """To extract it, DuckDB reads each fraction as a double. So one with more digits keeps its own text."""
    text = f"CAST({value} AS VARCHAR)"
    return f"(CASE WHEN regexp_matches({text}, '{LONG_JSON}') THEN trim({text}) ELSE {value} ->> '$' END)"


def _nested(value: str, source: str, target: str, lossy: bool) -> str:
    if target == "VARCHAR":
        return f"CAST(to_json({value}) AS VARCHAR)"
    if source == "VARCHAR":
        value, source = f"TRY_CAST({value} AS JSON)", "JSON"
    if target.endswith("]"):
        value = _items(value, source, _item_type(target), lossy)
    elif target.startswith("STRUCT"):
        value = _members(value, source, target, lossy)
    elif target.startswith("MAP"):
        value = _entries(value, source, target, lossy)
    # TRY_CAST would put a NULL in place of each bad element, and call the whole a success.
    return f"TRY(CAST({value} AS {target}))"


def _item_type(list_type: str) -> str:
    return list_type[: list_type.rindex("[")]


def _part(value: str, source: str, target: str, lossy: bool) -> tuple[str, str]:
    """A part of a nested value as its new type, and the condition that it survived."""
    cast = strict_cast(value, source, target, lossy=lossy)
    is_null = f"coalesce(json_type({value}), 'NULL') = 'NULL'" if source == "JSON" else f"{value} IS NULL"
    return cast, f"({is_null} OR ({cast}) IS NOT NULL)"


def _items(value: str, source: str, item_type: str, lossy: bool) -> str:
    if source == "JSON":
        value, source = f"TRY_CAST({value} AS JSON[])", "JSON[]"
    if not source.endswith("]"):
        return value
    cast, survived = _part("_hr_item", _item_type(source), item_type, lossy)
    lost = f"list_filter({value}, lambda _hr_item: NOT {survived})"
    return _only_if(f"len({lost}) = 0", f"list_transform({value}, lambda _hr_item: {cast})")


def _members(value: str, source: str, target: str, lossy: bool) -> str:
    """A member that the value lacks is NULL. One that the target lacks would be lost."""
    wanted, checks = struct_members(target), [f"({value}) IS NOT NULL"]
    if source == "JSON":
        checks.append(f"json_type({value}) = 'OBJECT'")
        if not lossy:
            checks.append(
                f"list_has_all([{', '.join(literal(name) for name, _ in wanted)}], json_keys({value}))"
            )
        source = canonical_type(f"STRUCT({', '.join(f'{identifier(name)} JSON' for name, _ in wanted)})")
        value = f"TRY_CAST({value} AS {source})"
    if not (held := {name.lower(): type_ for name, type_ in struct_members(source)}):
        return value
    parts = {
        name: _part(f"({value})[{literal(name)}]", held[name.lower()], type_, lossy)
        if name.lower() in held
        else ("NULL", "true")
        for name, type_ in wanted
    }
    checks += [survived for _, survived in parts.values()]
    if not lossy:
        checks += [
            f"({value})[{literal(name)}] IS NULL" for name in sorted(held.keys() - map(str.lower, parts))
        ]
    packed = ", ".join(f"{identifier(name)} := {cast}" for name, (cast, _) in parts.items())
    return _only_if(" AND ".join(checks), f"struct_pack({packed})")


def _entries(value: str, source: str, target: str, lossy: bool) -> str:
    if not source.startswith("MAP"):
        value, source = f"TRY(CAST(to_json({value}) AS MAP(VARCHAR, JSON)))", "MAP(VARCHAR, JSON)"
    entries = _items(f"map_entries({value})", f"{entry_type(source)}[]", entry_type(target), lossy)
    return f"map_from_entries({entries})"


def _between_scalars(value: str, source: str, target: str, lossy: bool) -> str:
    cast = f"TRY_CAST({value} AS {target})"
    if source in _FLOATS and _DECIMAL.fullmatch(target):
        # Its shortest text is the number that was meant; its bits are only near it.
        return _from_text(f"CAST({value} AS VARCHAR)", target, lossy)
    if lossy or target == "VARCHAR":
        return cast
    if target in _FLOATS and not _INTEGERS.fullmatch(source):
        return _only_if(f"{cast} <> 0 OR TRY_CAST({value} AS DOUBLE) = 0", cast)
    return _only_if(f"TRY_CAST({cast} AS {source}) = {value}", cast)


def _from_text(value: str, target: str, lossy: bool) -> str:
    cast = f"TRY_CAST({value} AS {target})"
    if is_moment(target):
        return _moment_from_text(value, target, lossy)
    if target == "TIME" and not lossy:
        return _only_if(f"regexp_full_match({value}, '{_TIME_OF_DAY}')", cast)
    if not is_number(target):
        return cast
    a_number = f"regexp_full_match({value}, '{_NUMBER}')"
    if (scale := _scale(target)) is None:
        return _only_if(f"{a_number} AND isfinite({cast})", cast if lossy else _float(value, target))
    if lossy:
        return _only_if(a_number, cast)
    fits = rf"regexp_full_match({value}, '\s*[+-]?(\d+|\d*\.\d{{0,{scale}}}0*)\s*')"
    has_exponent = f"regexp_matches({value}, '[eE]') AND {a_number}"
    same_number = f"TRY_CAST(CAST({cast} AS VARCHAR) AS DOUBLE) = TRY_CAST({value} AS DOUBLE)"
    return f"CASE WHEN {fits} THEN {cast} WHEN {has_exponent} AND {same_number} THEN {cast} END"


def _float(value: str, target: str) -> str:
    """A fraction may be approximate, but may not become 0, nor a whole number another."""
    cast, whole = f"TRY_CAST({value} AS {target})", f"TRY_CAST({value} AS HUGEINT)"
    vanishes = f"{cast} = 0 AND regexp_matches({value}, '^[^eE]*[1-9]')"
    is_long = rf"abs({cast}) >= {2**24} AND regexp_full_match({value}, '\s*[+-]?\d+\s*')"
    as_printed = f"CAST(TRY_CAST(CAST({cast} AS VARCHAR) AS DECIMAL(38, 0)) AS HUGEINT)"
    same = f"{whole} IN (TRY_CAST({cast} AS HUGEINT), {as_printed})"
    return f"CASE WHEN {vanishes} THEN NULL WHEN {is_long} THEN {_only_if(same, cast)} ELSE {cast} END"


def _moment_from_text(value: str, target: str, lossy: bool) -> str:
    checks = [rf"regexp_matches({value}, '^\s*(\d{{4}}[-/]|-?infinity)')"]
    if not lossy:
        too_fine = r"[ T][0:.]*[1-9]" if target == "DATE" else rf"\.\d{{{_FRACTION_DIGITS[target]}}}0*[1-9]"
        checks.append(f"NOT regexp_matches(ltrim({value}), '{too_fine}')")
    cast = f"TRY_CAST({value} AS {target})"
    if target not in ("DATE", _ZONED):
        # A plain cast would drop the offset instead of applying it.
        in_utc = f"TRY_CAST(TRY_CAST({value} AS TIMESTAMPTZ) AS {target})"
        has_zone = rf"regexp_matches({value}, ':[\d.]+(\s*[+-]\d|\s+[A-Za-z])')"
        cast = f"CASE WHEN {has_zone} THEN {in_utc} ELSE {cast} END"
    return _only_if(" AND ".join(checks), cast)


def as_lasting_text(value: str, type_: str) -> str:
    """Text that stays the same when inference widens the type: 1.0 is `1`, and a NULL member is left out."""
    if type_.startswith("STRUCT") and type_.endswith(")"):
        return f"CAST(json_merge_patch('{{}}', to_json({value})) AS VARCHAR)"
    text = f"CAST({value} AS VARCHAR)"
    return rf"regexp_replace({text}, '\.0$', '')" if type_ in ("DOUBLE", "FLOAT") else text
