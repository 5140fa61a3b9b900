"""Compares keys from two places, whose types need not agree."""

from headrace.plugin.casts import as_lasting_text
from headrace.plugin.sql import literal
from headrace.plugin.typed_text import TRAILING_ZEROS

# In place of a type: a source's number that travels as text.
NUMBER_AS_TEXT = "NUMBER AS TEXT"
_AS_TEXT = {"VARCHAR": "{}", NUMBER_AS_TEXT: "{}", "JSON": "({} ->> '$')"}


def comparable(keys: list[tuple[str, str]]) -> list[str]:
    """From each key's SQL and type. Beside text all are text, since one odd key would fail any other cast."""
    if not any(type_ in _AS_TEXT for _, type_ in keys):
        return [key for key, _ in keys]
    texts = [
        _AS_TEXT[type_].format(key) if type_ in _AS_TEXT else as_lasting_text(key, type_)
        for key, type_ in keys
    ]
    if all(type_ != NUMBER_AS_TEXT for _, type_ in keys):
        return texts
    return [f"regexp_replace({text}, {', '.join(map(literal, TRAILING_ZEROS))})" for text in texts]
