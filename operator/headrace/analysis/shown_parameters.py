"""Which parameters a run's history may show. It keeps their values long after the Job has changed.

A parameter may hold a credential, or a value of a field that the pipeline hides, as in `email = ${who}`.
It is shown only if neither its name nor any place where it is used suggests that.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

from headrace.api.model import Json
from headrace.api.pipeline import PipelineSpec
from headrace.sql.fields import FieldSet

_SECRET = re.compile(
    r"(?i)secret|passw|passphrase|pwd|token|credential|auth(?!or(?!i[sz]))|bearer|cookie|signature|salt|pepper|private|dsn"
    r"|(api|access|hmac|signing|license)[-_]?key|(\b|_)(key|pass|sig)(\b|_)|webhook"
)
_LOGIN_IN_URL = re.compile(r"://[^/\s]*@")
# These name a dataset, and hold no field's value unless they say which.
_PLACES = ("connection", "path", "schema", "table", "topic", "topics", "stream")


def shown_parameters(
    pipeline: PipelineSpec, values: Mapping[str, Json], covered: Mapping[str, list[str]]
) -> list[str]:
    """`covered` has what masks and drops hide at each stage."""
    hidden = FieldSet()
    for fields in covered.values():
        hidden |= FieldSet.load(fields)
    stages = [
        list(_texts([stage.config, stage.preconditions, stage.run_if])) for stage in pipeline.stages if values
    ]

    def is_shown(name: str) -> bool:
        if looks_secret(name, values[name]):
            return False
        uses = [(texts, each) for texts in stages for each in texts if f"${{{name}}}" in each[1]]
        if any(_SECRET.search(" ".join([*keys, text])) for _, (keys, text) in uses):
            return False
        if hidden.inverted:
            # Any word may be a hidden field.
            return all(keys and keys[-1] in _PLACES and "=" not in text for _, (keys, text) in uses)
        around = [*(texts for texts, _ in uses), list(_texts({name: values[name]}))]
        words = " ".join(word for texts in around for keys, text in texts for word in (*keys, text))
        return not any(
            re.search(rf"(?i)(?<![a-z]){re.escape(each)}(?![a-z])", words) for each in hidden.names
        )

    return sorted(filter(is_shown, values))


def looks_secret(name: str, value: Json) -> bool:
    # So that `sshKey` has the word key in it.
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)
    return any(
        _SECRET.search(" ".join([*keys, *re.findall(r"([\w-]+)[=: ]", text)])) or _LOGIN_IN_URL.search(text)
        for keys, text in _texts({name: value})
    )


def _texts(value: Json, keys: Sequence[str] = ()) -> Iterator[tuple[Sequence[str], str]]:
    """Each scalar, with the keys that lead to it. In `{name: N, value: V}`, N is one of them."""
    if isinstance(value, dict):
        named = [value["name"]] if isinstance(value.get("name"), str) else []
        for key, item in value.items():
            yield from _texts(item, [*keys, *named, key])
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, keys)
    elif value is not None:
        yield keys, str(value)
