"""The SQL of each masking method."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from headrace.api.errors import StageError
from headrace.sql import json_sql, literal
from headrace.sql.casts import NULL_TYPE, as_lasting_text, is_moment, is_nested, is_number
from headrace.sql.covers import EVERY_ITEM
from headrace.sql.relational import TEXT_METHODS, MaskMethod

_SHA256_BLOCK = 64
# JSON in which no value can hide.
_EMPTY = """('null', 'true', 'false', '""', '[]', '{}')"""


@dataclass(frozen=True)
class Masker:
    method: MaskMethod
    keep: int | None = None
    key: bytes = b""

    def value(self, value: str, type_: str) -> str:
        if self.method in TEXT_METHODS:
            return self._text(as_lasting_text(value, type_))
        if self.method == "Number" and type_ == NULL_TYPE:
            return "0"
        if self.method == "SetNull" or type_ == NULL_TYPE:
            return "NULL" if type_ == NULL_TYPE else f"CAST(NULL AS {type_})"
        if self.method == "Number" and is_number(type_):
            return f"CAST(0 AS {type_})"
        if self.method == "Date" and is_moment(type_):
            return f"CAST({value} - to_days(CAST(dayofyear({value}) - 1 AS INTEGER)) AS {type_})"
        if self.method == "Date" and type_ == "VARCHAR":
            return _date_in_text(value)
        raise StageError(
            f"the method {self.method} does not fit {type_}; convert it first", reason="MaskDoesNotFit"
        )

    def at_path(self, document: str, path: str) -> str:
        """For a document that `open_document` made. A path that it lacks changes nothing."""
        *holders, last = path.strip("/").split("/")
        pointers = "['']"
        for key in holders:
            pointers = _pointers_to(key, document, pointers)
        # A pointer reaches only the first of two equal keys, so such a document is made to fail.
        is_ambiguous = f"len({pointers}) > list_unique({pointers})" if holders else "false"
        whole = f"CAST(CASE WHEN {is_ambiguous} THEN '' ELSE CAST({document} AS VARCHAR) END AS JSON)"
        so_far = "CAST(_hr_so_far AS JSON)"
        text = json_sql.text_at_pointer(so_far, "_hr_at")
        masked = {"SetNull": "NULL", "Number": "0"}.get(self.method) or self.value(text, "VARCHAR")
        replaced = f"CAST(json_replace({so_far}, _hr_at, coalesce(to_json({masked}), 'null')) AS VARCHAR)"
        places = f"list_distinct({_pointers_to(last, document, pointers)})"
        step = f"lambda _hr_so_far, _hr_at: {replaced}"
        return f"CAST(list_reduce({places}, {step}, CAST({whole} AS VARCHAR)) AS JSON)"

    def _text(self, text: str) -> str:
        keep = self.keep
        match self.method:
            case "Hash":
                return f"sha256({text})"
            case "Hmac":
                return _hmac(text, self.key)
            case "HashSkipFirst":
                return f"left({text}, {keep}) || sha256(substring({text}, {keep} + 1))"
            case "SkipEnds":
                hidden = f"length({text}) - 2 * {keep}"
                ends = f"left({text}, {keep}) || repeat('*', {hidden}) || right({text}, {keep})"
                return f"CASE WHEN {hidden} > 0 THEN {ends} ELSE repeat('*', length({text})) END"
            case _:
                return "'hidden'"


def require_shapes(document: str, paths: Sequence[str]) -> str:
    """Throws where a path meets text, or a list in place of an object. The value may be in there."""
    steps = [tuple(path.lower().strip("/").split("/")) for path in paths]
    misfits = []
    for holder in sorted({each[:depth] for each in steps for depth in range(len(each))}):
        if any(holder[: len(each)] == each for each in steps):
            continue
        keys = {each[len(holder)] for each in steps if each[: len(holder)] == holder}
        fits = [f"CAST(json_extract({document}, _hr_at) AS VARCHAR) IN {_EMPTY}"]
        for key in sorted(keys):
            shape = "ARRAY" if key.isdigit() or key == EVERY_ITEM else "OBJECT"
            fits.append(f"json_type({document}, _hr_at) = '{shape}'")
            fits += [f"json_exists({document}, _hr_at || '/{key}')"] if key.isdigit() else []
        pointers = "['']"
        for key in holder:
            pointers = _pointers_to(key, document, pointers)
        misfits.append(f"len(list_filter({pointers}, lambda _hr_at: NOT ({' OR '.join(fits)}))) > 0")
    return f"CAST(CASE WHEN {' OR '.join(misfits)} THEN '' ELSE CAST({document} AS VARCHAR) END AS JSON)"


def _pointers_to(key: str, document: str, holders: str) -> str:
    """A list of the pointers to this key, in any case, or to this position, within any of the holders."""
    wanted = literal(key)
    keys = f"list_filter(json_keys({document}, _hr_in), lambda _hr_key: lower(_hr_key) = lower({wanted}))"
    if key.isdigit():
        keys = f"CASE WHEN json_exists({document}, _hr_in || '/' || {wanted}) THEN [{wanted}] END"
    if key == EVERY_ITEM:
        keys = f"CAST(range(CAST(json_array_length({document}, _hr_in) AS BIGINT)) AS VARCHAR[])"
    pointers = f"list_transform({keys}, lambda _hr_key: _hr_in || '/' || replace(_hr_key, '~', '~0'))"
    return f"flatten(list_transform({holders}, lambda _hr_in: {pointers}))"


def open_document(value: str, type_: str) -> str:
    if type_ not in ("JSON", "VARCHAR", NULL_TYPE) and not is_nested(type_):
        raise StageError(f"paths lead into JSON, and this is {type_}", reason="MaskDoesNotFit")
    return json_sql.opened(value, type_)


def close_document(document: str, type_: str) -> str:
    return json_sql.closed(document) if type_ == "VARCHAR" else f"CAST({json_sql.closed(document)} AS JSON)"


def _hmac(text: str, key: bytes) -> str:
    """HMAC-SHA-256 as RFC 2104 defines it. DuckDB has only the hash."""
    block = (hashlib.sha256(key).digest() if len(key) > _SHA256_BLOCK else key).ljust(_SHA256_BLOCK, b"\0")
    inner, outer = (f"unhex('{bytes(byte ^ pad for byte in block).hex()}')" for pad in (0x36, 0x5C))
    return f"sha256({outer} || unhex(sha256({inner} || encode({text}))))"


def _date_in_text(text: str) -> str:
    """Keeps the time and the offset as written. The cast throws for text that is no date."""
    time = (
        f"CASE WHEN length({text}) = 10 THEN 'T00:00:00' ELSE replace(substring({text}, 11, 1), ' ', 'T') END"
    )
    is_date = rf"regexp_full_match({text}, '\d{{4}}-\d\d-\d\d([T ][\d:.]+(Z|[+-][\d:]+)?)?')"
    year = f"strftime(CAST(CASE WHEN NOT {is_date} THEN '' ELSE left({text}, 10) END AS DATE), '%Y')"
    return f"{year} || '-01-01' || {time} || substring({text}, 12)"
