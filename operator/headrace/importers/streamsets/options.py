"""A stage's options by the ends of their names, since versions move them from one bean to another."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TypeVar

from headrace.api.model import Json
from headrace.importers.draft import Credential
from headrace.importers.streamsets.flow import NoFieldError
from headrace.importers.streamsets.parameters import Parameters, names_in
from headrace.translate import GapError
from headrace.translate.streamsets.scope import Path, parse_path

T = TypeVar("T")

# These say how fast or with how much memory a stage works, and not what comes of it.
_TUNING = re.compile(
    r"batch|thread|pool|timeout|cache|retr(y|ies)|interval|waittime|keepalive|lifetime|minidle|fetchsize"
    r"|max\w*(len|size|files|line|columns?)|overrun|persecond|spoolingperiod|logging|displayformats",
    re.IGNORECASE,
)


def is_set(value: Json) -> bool:
    """Lists are padded with entries that say nothing."""
    if isinstance(value, list | dict):
        return any(map(is_set, value.values() if isinstance(value, dict) else value))
    return value not in (None, "", False, "NONE")


@dataclass
class Options:
    values: Mapping[str, Json] = field(repr=False)
    parameters: Parameters
    remark: Callable[[str], None]
    seen: set[str] = field(default_factory=set)

    def raw(self, *names: str) -> Json:
        """The value of the first of these that the stage has."""
        for name in names:
            if found := [each for each in self.values if each == name or each.endswith(f".{name}")]:
                self.seen.add(nearest := min(found, key=len))
                return self.values[nearest]
        return None

    def written(self, *names: str) -> str:
        value = self.raw(*names)
        if isinstance(value, list | dict):
            raise GapError(f"the option {names[0]} is not a single value")
        return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)

    def fixed(self, *names: str) -> str:
        """With parameters and expressions worked out."""
        text = self.written(*names)
        with about(names[0]):
            return self.parameters.fixed(text, self.remark)

    def address(self, *names: str) -> str:
        text = self.written(*names)
        with about(names[0]):
            return self.parameters.address(text)

    def credential(self, *names: str) -> Credential | None:
        text = self.written(*names)
        with about(names[0]):
            return self.parameters.credential(text)

    def template(self, *names: str) -> str:
        text = self.written(*names)
        with about(names[0]):
            return self.parameters.template(text, self.remark)

    def needed(self, *names: str) -> str:
        """A template that cannot be empty."""
        if not (text := self.template(*names)):
            raise GapError(f"the option {names[0]} is empty")
        self.parameters.needed |= names_in(text) if re.fullmatch(r"\$\{\w+\}", text) else set()
        return text

    def flag(self, *names: str, default: bool = False) -> bool:
        return text.lower() == "true" if (text := self.fixed(*names)) else default

    def number(self, *names: str, default: int = 0) -> int:
        if not re.fullmatch(r"(-?[0-9]{1,18})?", text := self.fixed(*names).removesuffix(".0")):
            raise GapError(f"the option {names[0]} is not a whole number")
        return int(text) if text else default

    def choice(self, name: str, choices: Mapping[str, T]) -> T:
        """The first choice is the default."""
        if (value := self.fixed(name) or next(iter(choices))) not in choices:
            raise GapError(f"{name} is {value}, which is not translated")
        return choices[value]

    def only(self, name: str, *allowed: str) -> str:
        return self.choice(name, {each: each for each in allowed})

    def refuse(self, *names: str) -> None:
        """Each of these would change the result if it were set."""
        for name in names:
            value = self.raw(name)
            if is_set(value) and not (
                isinstance(value, str) and "${" in value and self.fixed(name) == "false"
            ):
                raise GapError(f"the option {name} changes the result, and is not translated")

    def texts(self, *names: str) -> list[str]:
        found = self.raw(*names) or []
        return [str(each) for each in (found if isinstance(found, list) else [found]) if is_set(each)]

    def entries(self, *names: str) -> list["Options"]:
        found = self.raw(*names) or []
        if not isinstance(found, list) or not all(isinstance(each, dict | None) for each in found):
            raise GapError(f"the option {names[0]} is not a list of entries")
        return [replace(self, values=each, seen=set()) for each in found if is_set(each)]

    def pairs(self, *names: str) -> dict[str, str]:
        return {each.fixed("key"): each.address("value") for each in self.entries(*names)}

    def path(self, *names: str) -> Path:
        return self.as_path(self.written(*names))

    def paths(self, *names: str) -> list[Path]:
        return [self.as_path(each) for each in self.texts(*names)]

    def as_path(self, text: str) -> Path:
        if "f:" in text and "${" in text:
            raise GapError(f"the field path '{text}' chooses fields by an expression; name them instead")
        return parse_path(self.parameters.fixed(text, self.remark))

    def pass_over(self, pattern: str) -> None:
        """Options that have no effect, given those that were read."""
        self.seen |= {name for name in self.values if re.search(pattern, name)}

    def unread(self) -> list[str]:
        left = (name for name, value in self.values.items() if name not in self.seen and is_set(value))
        return [name for name in left if not _TUNING.search(name)]


@contextmanager
def about(subject: str) -> Iterator[None]:
    try:
        yield
    except NoFieldError:
        raise
    except GapError as error:
        raise GapError(f"{subject}: {error}") from None
