"""Transformations as a `mask` stage."""

import re

from headrace.api.model import Json
from headrace.importers.pipelinewise.options import Options
from headrace.importers.pipelinewise.tap import Feed, Table, Tap
from headrace.sql import identifier, json_sql, literal
from headrace.translate import GapError, java

_METHODS = {
    "SET-NULL": "SetNull",
    "HASH": "Hash",
    "MASK-DATE": "Date",
    "MASK-NUMBER": "Number",
    "MASK-HIDDEN": "Hidden",
}
_KEEPING = {"HASH-SKIP-FIRST": "HashSkipFirst", "MASK-STRING-SKIP-ENDS": "SkipEnds"}


def mask(tap: Tap, title: str, feed: Feed) -> str:
    """The lane of the masked records. If one transformation is a gap, all are, and in the records' way."""
    tables = [each for each in feed.tables if each.options.take("transformations")]
    try:
        fields = [field for table in tables for field in _fields(tap, table)]
    except GapError as error:
        original = {each.name: each.options.values["transformations"] for each in tables}
        lane = tap.gap(title, str(error), {"transformations": original}, feed.lane)
    else:
        lane = tap.add(title, "mask", [feed.lane], {"fields": fields}) if fields else feed.lane
    for table in tables:
        listed = table.options.values["transformations"]
        for _ in listed if isinstance(listed, list) else ():
            tap.source.count("transformations", True, [f"{tap.pipeline.name}/{lane}"])
    return lane


def _fields(tap: Tap, table: Table) -> list[dict[str, Json]]:
    fields: list[dict[str, Json]] = []
    for each in table.options.sections("transformations"):
        conditions = each.sections("when")
        if {one.text("column") for one in conditions} & {field["name"] for field in fields}:
            tap.note(
                f"a condition in {table.name} sees its column unmasked, though an earlier entry masks it"
            )
        fields.append(
            {
                "table": table.label,
                "name": each.text("column"),
                **_method(each.text("type")),
                "paths": [_path(path) for path in each.texts("field_paths")],
                # PipelineWise leaves a document alone that lacks a path.
                "optional": bool(each.texts("field_paths")) or None,
                "when": " AND ".join(_condition(tap, one) for one in conditions) or None,
            }
        )
        for options in (each, *conditions):
            if unread := options.unread():
                raise GapError(f"the option {next(iter(unread))} of a transformation is not translated")
    return fields


def _method(name: str) -> dict[str, Json]:
    if name in _METHODS:
        return {"method": _METHODS[name]}
    stem, _, keep = name.rpartition("-")
    if stem not in _KEEPING or not re.fullmatch("[1-9]", keep):
        raise GapError(f"there is no transformation {name}")
    return {"method": _KEEPING[stem], "keep": int(keep)}


def _condition(tap: Tap, condition: Options) -> str:
    value, present = identifier(condition.text("column")), ""
    if path := condition.optional("field_path"):
        document = f"CAST({value} AS JSON)"
        value = f"({document} ->> {pointer(path)})"
        present = f"json_exists({document}, {pointer(path)}) IS TRUE AND "
    if len(tests := condition.keys & {"equals", "regex_match"}) != 1:
        raise GapError("a condition needs either equals or regex_match")
    if "regex_match" in tests:
        pattern = java.regex(condition.text("regex_match").replace(r"\Z", r"\z"))
        tap.note("where regex_match meets a null, the value is masked; PipelineWise let it through")
        return f"{present}regexp_matches(to_text({value}), {literal(pattern)})"
    wanted = condition.get("equals")
    if not wanted:
        tap.note("a condition on null, 0, false or empty text always counts, as it did only in FastSync")
    return present + _equality(value, wanted, is_text=bool(path))


def _equality(value: str, wanted: Json, *, is_text: bool) -> str:
    if isinstance(wanted, dict | list):
        raise GapError("equals with a list or a mapping is not translated")
    if wanted is None:
        return f"{value} IS NULL"
    if isinstance(wanted, str):
        return f"{value} IS NOT DISTINCT FROM {literal(wanted)}"
    if is_text:
        value = f"TRY_CAST({value} AS {'BOOLEAN' if isinstance(wanted, bool) else 'DOUBLE'})"
    return f"{value} IS NOT DISTINCT FROM {str(wanted).lower()}"


def pointer(path: str) -> str:
    return json_sql.pointer(_path(path))


def _path(path: str) -> str:
    """From `/a/b/0`, or from the `$.a.b[0]` of older files."""
    if path.startswith("$.") and ".." not in path:
        path = re.sub(r"\[([0-9]+)\]", r".\1", path[2:]).replace(".", "/")
    if re.search(r"[*?\[]|^\$", path):
        raise GapError(f"the path {path} has a wildcard")
    return path.strip("/")
