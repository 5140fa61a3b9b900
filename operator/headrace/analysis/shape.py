"""Checks a value against a model's JSON Schema and then against the model, and words the findings.

The schema comes first because it converts nothing, as the API server converts nothing: to pydantic alone,
"5" would be a number. No message repeats a value other than a misspelt choice, since it might be a secret.
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import TypeVar

import jsonschema
import pydantic
from jsonschema import Draft202012Validator

from headrace.analysis.issues import MAX_ERRORS, Steps, listed, path_text
from headrace.api.model import Json, Model
from headrace.api.schema import strict_schema
from headrace.api.wording import did_you_mean

Schema = dict[str, Json]
M = TypeVar("M", bound=Model)

_TYPE_WORDS = {
    "null": "empty",
    "boolean": "true or false",
    "integer": "a whole number",
    "number": "a number",
    "string": "text",
    "array": "a list",
    "object": "a mapping",
}
_BOUNDS = {
    "minimum": "must be at least {}",
    "maximum": "must be at most {}",
    "exclusiveMinimum": "must be above {}",
    "exclusiveMaximum": "must be below {}",
    "minLength": "must have at least {} characters",
    "maxLength": "may have at most {} characters",
    "minItems": "must have at least {} items",
    "maxItems": "may have at most {} items",
    "minProperties": "must have at least {} entries",
    "maxProperties": "may have at most {} entries",
    "uniqueItems": "must not repeat an item",
}
_DOTTED_NAME = "a name of lower-case letters, digits, '-' and '.', with neither sign at an end"
# Each pattern that users meet often, by a part that no other has.
_PATTERN_WORDS = {
    "(ms|s|m|h|d)": "a duration, such as 500ms, 30s, 5m, 1h30m or 2d",
    "(Ki|Mi|Gi)": "a size, such as 512Ki, 64Mi or 1Gi",
    "^[a-z0-9]([-a-z0-9.]": _DOTTED_NAME,
    "^[a-z0-9]([-a-z0-9]*[a-z0-9])?(": _DOTTED_NAME,
    "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$": "a name of lower-case letters, digits and '-', with no '-' at an end",
    "{0,61}": "a name of at most 63 letters, digits, '-', '_' and '.', with no sign at an end",
    "^[A-Za-z0-9][-A-Za-z0-9_]*$": "a name of letters, digits, '-' and '_' that starts with neither sign",
    "^[A-Za-z_][A-Za-z0-9_]*$": "a name of letters, digits and '_' that does not start with a digit",
}


@dataclass(frozen=True)
class Mismatch:
    code: str
    steps: Steps
    message: str


def _pattern(_: object, pattern: str, value: Json, __: Schema) -> Iterator[jsonschema.ValidationError]:
    """Python's `$` also matches before a last line break, and the API server's does not."""
    if isinstance(value, str) and not re.search(re.sub(r"(?<!\\)\$$", r"\\Z", pattern), value):
        yield jsonschema.ValidationError("no match")


_Validator = jsonschema.validators.extend(Draft202012Validator, {"pattern": _pattern})  # type: ignore[no-untyped-call]


@cache
def schema_of(model: type[Model]) -> Schema:
    return strict_schema(model)


def has_type(value: Json, type_: str) -> bool:
    return bool(Draft202012Validator.TYPE_CHECKER.is_type(value, type_))


def alternatives(schema: Schema) -> list[Schema]:
    """The schema and, if it is a union, each of its members."""
    members = [*schema.get("anyOf", []), *schema.get("oneOf", [])]
    return [schema, *(each for member in members for each in alternatives(member))]


def child_schema(schema: Schema, step: str | int) -> Schema:
    """What the schema says about one field or item. It is empty if anything may stand there."""
    found = [
        each.get("items")
        if isinstance(step, int)
        else each.get("properties", {}).get(step, each.get("additionalProperties"))
        for each in alternatives(schema)
    ]
    schemas = [each for each in found if isinstance(each, dict)]
    return {"anyOf": schemas} if len(schemas) > 1 else next(iter(schemas), {})


def schema_mismatches(value: Json, schema: Schema, noun: str, root: Steps = ()) -> list[Mismatch]:
    """`noun` is what a key is called here, and `root` is where the value stands."""
    found = _Validator(schema).iter_errors(value)
    explained = (each for error in found for each in _explain(error, noun, root))
    return list(dict.fromkeys(islice(explained, MAX_ERRORS)))


def build(model: type[M], value: Json, root: Steps = ()) -> tuple[M | None, list[Mismatch]]:
    """The model, or what its own validators have against the value."""
    try:
        return model.model_validate(value), []
    except pydantic.ValidationError as error:
        found = []
        for each in error.errors():
            steps = (*root, *_existing(each["loc"], value))
            message = each["msg"].removeprefix("Value error, ")
            place = f"{path_text(steps)}: " if steps != root else ""
            found.append(Mismatch("InvalidValue", steps, place + message))
        return None, found


def wrong_type(value: Json, wanted: Iterable[str]) -> str:
    types = [each for each in wanted if each != "null"]
    actual = next((each for each in _TYPE_WORDS if has_type(value, each)), "object")
    found = "a number" if actual == "integer" else _TYPE_WORDS[actual]
    message = f"must be {' or '.join(_TYPE_WORDS[each] for each in types)}, but it is "
    if "string" in types and actual == "boolean":
        return (
            message + f"{json.dumps(value)}; put it in quotes, since YAML reads yes, no, on, off, y and n so"
        )
    if types == ["integer"] and actual == "number":
        return message + "a fraction"
    if "string" in types and actual in ("integer", "number"):
        return message + "a number; put it in quotes"
    return message + (json.dumps(value) if actual == "boolean" else found)


def _existing(location: Steps, value: Json) -> Iterator[str | int]:
    """pydantic's location, without the names of the union members that it tried."""
    for step in location:
        if (isinstance(value, dict) and step in value) or (isinstance(value, list) and isinstance(step, int)):
            value = value[step]  # type: ignore[index]
            yield step


def _explain(error: jsonschema.ValidationError, noun: str, root: Steps) -> Iterator[Mismatch]:
    steps = (*root, *error.absolute_path)
    schema: Json = error.schema
    if error.validator == "additionalProperties":
        yield from _unknown_keys(error.instance, schema, steps, noun)
    elif error.validator == "required":
        yield from _missing_keys(error.instance, schema, steps)
    elif "propertyNames" in error.relative_schema_path:
        key = str(error.instance)
        yield Mismatch(
            "InvalidValue", (*steps, key), f"the key '{key}' in {path_text(steps)} {_demand(error)}"
        )
    elif closest := _closest_member(error):
        for each in closest:
            yield from _explain(each, noun, root)
    else:
        yield Mismatch("InvalidValue", steps, f"{path_text(steps) or 'the document'} {_demand(error)}")


def _unknown_keys(value: Json, schema: Schema, steps: Steps, noun: str) -> Iterator[Mismatch]:
    known = schema.get("properties", {})
    for key in value:
        if key not in known:
            hint = did_you_mean(key, known) or f"; the {noun}s here are {listed(known) or 'none'}"
            place = f" in {path_text(steps)}" if steps else ""
            yield Mismatch(f"Unknown{noun.title()}", (*steps, key), f"unknown {noun} '{key}'{place}{hint}")


def _missing_keys(value: Json, schema: Schema, steps: Steps) -> Iterator[Mismatch]:
    known = schema.get("properties", {})
    # A misspelt key is one mistake, and has been reported as such.
    meant = {did_you_mean(key, known) for key in islice(value, MAX_ERRORS) if key not in known}
    for key in schema["required"]:
        if key not in value and did_you_mean(key, known) not in meant - {""}:
            yield Mismatch("Required", steps, f"{path_text((*steps, key))} is required")


def _closest_member(error: jsonschema.ValidationError) -> list[jsonschema.ValidationError]:
    """For a union, the complaints of the member that the user most likely meant."""
    by_member: dict[str | int, list[jsonschema.ValidationError]] = {}
    for each in error.context or []:
        by_member.setdefault(each.relative_schema_path[0], []).append(each)
    right_type = [
        complaints
        for complaints in by_member.values()
        if not any(each.validator == "type" and not each.relative_path for each in complaints)
    ]
    return min(
        right_type, key=lambda found: (any(e.validator == "const" for e in found), len(found)), default=[]
    )


def _demand(error: jsonschema.ValidationError) -> str:
    keyword = str(error.validator)
    bound: Json = error.validator_value
    schema: Json = error.schema
    types = _types_of(schema)
    if "enum" in schema or keyword == "const":
        return _one_of(error.instance, schema.get("enum", [bound]))
    if keyword in ("type", "anyOf", "oneOf") and types:
        return _pattern_words(schema) or wrong_type(error.instance, types)
    if keyword == "pattern":
        return _pattern_words(schema, named=True) or f"must match {bound}"
    if keyword in ("minLength", "minItems", "minProperties") and bound == 1:
        return "must not be empty"
    return _BOUNDS.get(keyword, "is not valid").format(bound)


def _types_of(schema: Schema) -> list[str]:
    declared = [each.get("type", []) for each in alternatives(schema)]
    return list(
        dict.fromkeys(name for each in declared for name in ([each] if isinstance(each, str) else each))
    )


def _pattern_words(schema: Schema, *, named: bool = False) -> str | None:
    """A name of the wrong type only needs quotes, but a duration of the wrong type needs its unit."""
    for part, words in _PATTERN_WORDS.items():
        if part in schema.get("pattern", "") and (named or not words.startswith("a name")):
            return f"must be {words}"
    return None


def _one_of(value: Json, choices: list[Json]) -> str:
    texts = [str(each) for each in choices if each is not None]
    hint = did_you_mean(value, texts) if isinstance(value, str) and len(texts) > 1 else ""
    return f"must be {listed(texts, 'or')}{hint}"
