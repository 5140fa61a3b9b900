"""Compares keys from two places, whose types need not agree."""

import pyarrow as pa

from headrace.sql import literal
from headrace.sql.casts import as_lasting_text, is_number, json_text
from headrace.sql.typed_text import TRAILING_ZEROS, marks_in

# In place of a type: a source's number that travels as text.
NUMBER_AS_TEXT = "NUMBER AS TEXT"
# And text that has a collation, with what makes equal values alike.
_FOLDS = {"Padded": "rtrim({}, ' ')", "Caseless": "lower({})"}
_AS_TEXT = dict.fromkeys(["VARCHAR", NUMBER_AS_TEXT, *_FOLDS], "{}") | {"JSON": "({} ->> '$')"}
_LAST_ZEROS = (r"^\s*(-?\d+\.\d+?)0+\s*$", r"\1")
_LEADING_ZEROS = (r"^\s*(?:\+|(-))?0*(\d+(?:\.\d*)?)\s*$", r"\1\2")


def key_types(schema: pa.Schema) -> dict[str, str]:
    """What stands in place of a type, for each field that is not compared by its spelling."""
    found = {
        name: NUMBER_AS_TEXT if each.is_number else each.collation for name, each in marks_in(schema).items()
    }
    return {name: each for name, each in found.items() if each and each in _AS_TEXT}


def comparable(keys: list[tuple[str, str]], *, folds: bool = True) -> list[str]:
    """From each key's SQL and type. Beside text all are text, since one odd key would fail any other cast."""
    if not any(type_ in _AS_TEXT for _, type_ in keys):
        if not _rounds(types := {type_ for _, type_ in keys}):
            return [key for key, _ in keys]
        shared = "DOUBLE" if "DOUBLE" in types else "FLOAT"
        return [_with_all_digits(key) if folds else _unrounded(key, type_, shared) for key, type_ in keys]
    has_float = any(type_ in ("FLOAT", "DOUBLE") for _, type_ in keys)
    texts = [_text(key, type_, has_float=has_float) for key, type_ in keys]
    for fold in (_FOLDS[each] for each in _FOLDS if folds and any(type_ == each for _, type_ in keys)):
        texts = list(map(fold.format, texts))
    if not any(type_ == NUMBER_AS_TEXT or is_number(type_) for _, type_ in keys):
        return texts
    return [_by_value(text, type_) for text, (_, type_) in zip(texts, keys, strict=True)]


def _text(key: str, type_: str, *, has_float: bool) -> str:
    """A fraction in JSON keeps all its digits, unless it is to equal a float."""
    if type_ == "JSON" and not has_float:
        short = f"regexp_replace(CAST({key} AS VARCHAR), {', '.join(map(literal, _LAST_ZEROS))})"
        return json_text(f"CAST({short} AS JSON)")
    return _AS_TEXT[type_].format(key) if type_ in _AS_TEXT else as_lasting_text(key, type_)


def _rounds(types: set[str]) -> bool:
    """Whether DuckDB would compare them as floats, which many whole numbers round to."""
    exact = [each for each in types - {"FLOAT", "DOUBLE"} if is_number(each)]
    return bool(exact) and ("DOUBLE" in types or ("FLOAT" in types and all("INT" in each for each in exact)))


def _unrounded(key: str, type_: str, shared: str) -> str:
    """For a field that takes the key of whichever input has one."""
    if type_ in ("FLOAT", "DOUBLE") or not is_number(type_):
        return key
    near = f"CAST({key} AS {shared})"
    message = f"a key has more digits than the {shared} of another input holds; convert that one to {type_}"
    is_rounded = f"TRY_CAST({near} AS {type_}) IS DISTINCT FROM {key}"
    return f"CASE WHEN {is_rounded} THEN error({literal(message)}) ELSE {near} END"


def _with_all_digits(key: str) -> str:
    near = f"CAST({key} AS DOUBLE)"
    whole = f"coalesce(CASE WHEN abs({near}) >= {2**53} THEN TRY_CAST({key} AS HUGEINT) END, 0)"
    return f"CASE WHEN {key} IS NOT NULL THEN {{'near': {near}, 'whole': {whole}}} END"


def _by_value(text: str, type_: str) -> str:
    """A number has no spelling of its own, so `007` and `7.0` are both 7 beside it."""
    if type_ in _AS_TEXT and type_ != NUMBER_AS_TEXT:
        text = f"regexp_replace({text}, {', '.join(map(literal, _LEADING_ZEROS))})"
    return text if "INT" in type_ else f"regexp_replace({text}, {', '.join(map(literal, TRAILING_ZEROS))})"
