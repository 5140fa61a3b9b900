"""`{name}` in the path, the query and the body of a request. A value never changes what surrounds it."""

import re
from collections.abc import Callable, Iterator, Mapping
from urllib.parse import quote

from headrace.api.model import Json

_NAME = r"[^\W\d][-\w]*(?:\.[-\w]+)*"
# `${name}` is a parameter that has no value yet.
_FIELD = re.compile(rf"\{{\{{(?P<plain>{_NAME})\}}\}}|(?<!\$)\{{(?P<name>{_NAME})\}}")
_PARAMETER = re.compile(r"\$\{[^{}]*\}")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")

# As JSON has them, with numbers as text.
Values = Mapping[str, Json]


class UnfitValueError(Exception):
    """The message names the field, and quotes no value."""


def names_in(template: Json) -> Iterator[str]:
    if isinstance(template, str):
        yield from (each["name"] for each in _FIELD.finditer(template) if each["name"])
    elif isinstance(template, dict | list):
        for each in template.values() if isinstance(template, dict) else template:
            yield from names_in(each)


def has_stray_brace(path: str) -> bool:
    return "{{" in path or bool(re.search("[{}]", _FIELD.sub("", _PARAMETER.sub("", path))))


def filled_path(template: str, values: Values) -> str:
    def segment(name: str) -> str:
        text = _text(name, values)
        # Some servers undo the escape of a slash before they look for dots, and some cut at a semicolon.
        parts = (each.partition(";")[0].strip() for each in re.split(r"[/\\]", text))
        if _CONTROL.search(text) or any(each in ("", ".", "..") for each in parts):
            raise UnfitValueError(f"the value of '{name}' could lead to another resource")
        return quote(text, safe="")

    # A percent sign of the template's own must not make an escape of the value after it.
    return _filled(re.sub("%(?![0-9A-Fa-f]{2})", "%25", template), segment)


def filled_text(template: str, values: Values) -> str:
    return _filled(template, lambda name: _text(name, values))


def filled_json(template: Json, values: Values) -> Json:
    """A text that is one field becomes that field's value, of whatever type."""
    if isinstance(template, dict):
        return {name: filled_json(each, values) for name, each in template.items()}
    if isinstance(template, list):
        return [filled_json(each, values) for each in template]
    if type(template) is not str:
        return template
    whole = _FIELD.fullmatch(template)
    return _value(whole["name"], values) if whole and whole["name"] else filled_text(template, values)


def _filled(template: str, spell: Callable[[str], str]) -> str:
    return _FIELD.sub(lambda each: spell(each["name"]) if each["name"] else f"{{{each['plain']}}}", template)


def _value(name: str, values: Values) -> Json:
    """A service that is given nothing to filter by may well answer with everything."""
    if (value := values[name]) is None:
        raise UnfitValueError(f"the request needs '{name}', which is absent or null")
    return value


def _text(name: str, values: Values) -> str:
    if isinstance(value := _value(name, values), dict | list):
        raise UnfitValueError(f"'{name}' is a list or a struct, which only a value of the body can be")
    if value == "":
        raise UnfitValueError(f"the request needs '{name}', which is empty")
    return str(value).lower() if isinstance(value, bool) else str(value)
