"""The type that a reader gets back for a column, once a destination has stored it."""

from dataclasses import replace

from headrace import sql
from headrace.analysis.lineage.columns import Column
from headrace.sql.casts import is_nested, is_number
from headrace.sql.expressions import canonical_type, struct_members
from headrace.sql.flow import KeptTypes


def stored(column: Column, kept: KeptTypes) -> Column:
    if kept == "All":
        return column
    if kept == "Json" and column.struct_became == "JSON":
        column = replace(column, struct_became=None)
    type_, spelt = column.type, column.text_of or column.type
    if kept == "None" and type_ == "JSON":
        # XML has elements for a list or a struct, but only text for JSON.
        column = replace(column, reshaped=(*column.reshaped, "to JSON"))
    if type_ is None or kept == "None":
        return replace(column, type="VARCHAR" if kept == "Text" else None, text_of=None, stored_as=kept)
    if kept == "Json":
        back = _from_json(type_)
    elif kept == "Text":
        back = "VARCHAR"
    elif spelt == "VARCHAR" and column.masking() not in ("masked", "hashed"):
        # Whether it is read as text or as numbers, only the data can tell.
        back = None
    else:
        back = spelt if spelt and _is_plain(spelt) else "VARCHAR"
    return replace(
        column, type=back, text_of=spelt if back != spelt or kept == "Text" else None, stored_as=kept
    )


def _is_plain(type_: str) -> bool:
    return is_number(type_) or type_ == "BOOLEAN"


def _from_json(type_: str) -> str | None:
    """Lists and structs keep their shape. JSON has no times, so those are text."""
    if type_.endswith("]"):
        item = _from_json(type_[: type_.rindex("[")])
        return item and f"{item}[]"
    if members := struct_members(type_):
        inner = (f"{sql.identifier(name)} {_from_json(each) or 'JSON'}" for name, each in members)
        return canonical_type(f"STRUCT({', '.join(inner)})")
    if type_ == "JSON" or is_nested(type_):
        return None
    return type_ if _is_plain(type_) else "VARCHAR"
