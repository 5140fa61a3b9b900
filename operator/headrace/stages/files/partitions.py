"""Hive's way to put a value in a folder's name, as in `country=DE`."""

import re
from urllib.parse import unquote

from headrace.plugin.tables import TABLE

NULL = "__HIVE_DEFAULT_PARTITION__"
_UNSAFE = re.compile(r"""[\x00-\x1f\x7f"#%'*/:<=>?\\\[\]^{|}]|[ .]\Z""")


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


def _percent(found: re.Match[str]) -> str:
    return f"%{ord(found[0]):02X}"
