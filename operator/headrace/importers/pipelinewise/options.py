"""A mapping of a tap's or target's file, which remembers what has been read of it."""

import re
from collections.abc import Iterator

from headrace.api.model import Json
from headrace.importers.draft import Credential
from headrace.importers.pipelinewise.documents import Withheld
from headrace.translate import GapError

_PLACEHOLDER = re.compile(r"<[^<>]+>")


class Options:
    """Its methods raise GapError for a value that is missing, withheld or of the wrong kind."""

    def __init__(self, values: Json, place: str) -> None:
        if not isinstance(values, dict):
            raise GapError(f"{place} must be a mapping")
        self.values: dict[str, Json] = {key: each for key, each in values.items() if each is not None}
        # Also those whose value is null.
        self.keys = set(values)
        self._place = place
        self._read: set[str] = set()

    def take(self, *keys: str) -> list[str]:
        """Counts them as read, and returns those that are set."""
        self._read.update(keys)
        return [key for key in keys if key in self.values]

    def unread(self) -> dict[str, Json]:
        return {key: each for key, each in self.values.items() if key not in self._read}

    def require(self, *keys: str) -> None:
        """Tells of all their problems at once."""
        problems = [
            problem
            for key in keys
            for problem in (_problems(key, self.values[key]) if key in self.values else [f"{key} is missing"])
        ]
        if problems:
            raise GapError(f"in {self._place}, {'; '.join(problems)}")

    def get(self, key: str, default: Json = None) -> Json:
        if not self.take(key):
            return default
        self.require(key)
        return self.values[key]

    def text(self, key: str) -> str:
        self.require(key)
        if text := self.optional(key):
            return text
        raise GapError(f"in {self._place}, {key} is empty")

    def optional(self, key: str) -> str | None:
        return self._scalar(key, self.get(key, "")) or None

    def texts(self, key: str) -> list[str]:
        value = self.get(key, [])
        return [self._scalar(key, each) for each in (value if isinstance(value, list) else [value])]

    def flag(self, key: str, *, default: bool = False) -> bool:
        word = str(self.get(key, default)).lower()
        if word not in ("true", "false"):
            raise GapError(f"in {self._place}, {key} must be true or false")
        return word == "true"

    def number(self, key: str) -> int | None:
        text = self.optional(key)
        if text and not re.fullmatch(r"[0-9]{1,18}", text):
            raise GapError(f"in {self._place}, {key} must be a whole number")
        return int(text) if text else None

    def section(self, key: str) -> "Options":
        self.take(key)
        return Options(self.values.get(key, {}), key)

    def sections(self, key: str) -> list["Options"]:
        self.take(key)
        if not isinstance(items := self.values.get(key, []), list):
            raise GapError(f"in {self._place}, {key} must be a list")
        return [Options(each, f"entry {number} of {key}") for number, each in enumerate(items, 1)]

    def secrets(self, **options: str) -> dict[str, Credential]:
        """For each secret option of a Connection, the key that holds it."""
        return {
            option: credential(self.values[key])
            for option, key in options.items()
            if self.take(key) and self.values[key] != ""
        }

    def _scalar(self, key: str, value: Json) -> str:
        if value is None or isinstance(value, dict | list):
            raise GapError(f"in {self._place}, {key} must be text")
        return str(value)


def credential(value: Json) -> Credential:
    if isinstance(value, Withheld):
        return Credential(value.value, value.origin)
    return Credential() if _PLACEHOLDER.fullmatch(str(value)) else Credential(str(value))


def _problems(key: str, value: Json) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _problems(key, item)
    elif isinstance(value, Withheld) and value.variables:
        flags = " ".join(f"--var {name}" for name in value.variables)
        yield f"{key} comes from a variable and cannot be a Secret, so write it out with {flags}"
    elif isinstance(value, Withheld):
        yield f"{key} is encrypted and cannot be a Secret, so write it out with --reveal {key}"
    elif isinstance(value, str) and _PLACEHOLDER.fullmatch(value):
        yield f"{key} is still a placeholder"
