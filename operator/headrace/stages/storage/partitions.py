"""Hive's way to put a value in a folder's name, as in `country=DE`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from decimal import Decimal
from urllib.parse import unquote

from headrace.plugin.tables import TABLE

NULL = "__HIVE_DEFAULT_PARTITION__"
_UNSAFE = re.compile(r"""[\x00-\x1f\x7f"#%'*/:<=>?\\\[\]^{|}]|[ .]\Z""")
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")


def key_of(field: str) -> str:
    """Metadata goes without its underscore, as not every reader undoes an escape in a key."""
    return visible_name(field[1:].lower() if field.lower().startswith("_hr_") else field)


def visible_name(text: str) -> str:
    """One name in a path. If it started with a dot or an underscore, it would be hidden."""
    return re.sub("^[._]", _percent, _UNSAFE.sub(_percent, text))


def folder_name(field: str, value: str | None) -> str:
    if value is None:
        return f"{key_of(field)}={NULL}"
    return f"{key_of(field)}={'%5F' + value[1:] if value == NULL else _UNSAFE.sub(_percent, value)}"


def fields_in(relative: str) -> dict[str, str | None]:
    """The fields that the folders of a file's path give."""
    pairs = (folder.partition("=") for folder in relative.split("/")[:-1])
    return {
        unquote(key): None if value == NULL else unquote(value)
        for key, equals, value in pairs
        if key and equals
    }


def values_in(relative: str) -> dict[str, str | None]:
    """Those fields, and the table that a record had when it was written."""
    values = fields_in(relative)
    return values | {TABLE: values[key]} if (key := TABLE[1:]) in values else values


def misordered(folders: Iterable[Mapping[str, str | None]]) -> list[str]:
    """The fields whose values are all numbers, and have another order as text."""
    values = defaultdict[str, set[str]](set)
    for folder in folders:
        for name, value in folder.items():
            values[name].update([value] if value else [])
    texts = {name: sorted(each) for name, each in values.items() if all(map(_NUMBER.fullmatch, each))}
    return [name for name, each in texts.items() if each != sorted(each, key=Decimal)]


def _percent(found: re.Match[str]) -> str:
    return f"%{ord(found[0]):02X}"
