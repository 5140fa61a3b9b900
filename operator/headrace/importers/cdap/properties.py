"""A plugin's properties. What nothing has read is known at the end, so that none is dropped unsaid."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from headrace.importers.cdap.macros import MACRO, Macros
from headrace.importers.cdap.schemas import Shape, read_schema
from headrace.importers.draft import Credential
from headrace.translate import GapError

T = TypeVar("T")
# These name things in CDAP, or tune it.
_WITHOUT_EFFECT = re.compile(
    r"referenceName|workspaceId|schema|useConnection|jdbcPlugin(Name|Type)|numPartitions|numSplits|splitBy"
    r"|boundingQuery|fetchSize|batchSize|maxSplitSize|sampleSize|connectionTimeout|enableAutoCommit"
    r"|transactionIsolationLevel|autoReconnect|useCompression|project|location|serviceAccount\w+"
    r"|serviceFilePath|distribution\w+|inMemoryInputs|maxRatePerPartition|async|contentType"
)


@dataclass
class Properties:
    values: Mapping[str, str]
    macros: Macros
    _read: set[str] = field(default_factory=set)

    def raw(self, *names: str) -> str:
        """The first that is set. Versions of a plugin differ in what they call a property."""
        self._read.update(names)
        return next(filter(None, map(self.values.get, names)), "")

    def text(self, *names: str) -> str:
        return self.macros.text(self.raw(*names))

    def fixed(self, *names: str) -> str:
        return self.macros.fixed(self.raw(*names), names[0])

    def needed(self, *names: str) -> str:
        if not (value := self.fixed(*names).strip()):
            raise GapError(f"{names[0]} is not set")
        return value

    def flag(self, *names: str, default: bool = False) -> bool:
        value = self.fixed(*names).strip().lower()
        return value in ("true", "yes") if value else default

    def number(self, name: str) -> int | None:
        if not re.fullmatch(r"[0-9]{0,9}", value := self.fixed(name).strip()):
            raise GapError(f"{name} is no whole number")
        return int(value) if value else None

    def choice(self, name: str, choices: Mapping[str, T], default: str = "") -> T:
        if (value := self.fixed(name).strip().lower() or default) not in choices:
            raise GapError(f"{name} '{value}' is not translated")
        return choices[value]

    def items(self, *names: str, separator: str = ",") -> list[str]:
        return [each.strip() for each in self.fixed(*names).split(separator) if each.strip()]

    def pairs(self, name: str, separator: str = ",", joint: str = ":") -> list[tuple[str, str]]:
        parts = [each.partition(joint) for each in self.items(name, separator=separator)]
        if not all(found for _, found, _ in parts):
            raise GapError(f"{name} is no list of KEY{joint}VALUE")
        return [(key.strip(), value.strip()) for key, _, value in parts]

    def schema(self) -> Shape | None:
        text = self.fixed("schema").strip()
        return shape if text and (shape := read_schema(text)).types else None

    def credential(self, *names: str) -> Credential:
        text = self.macros.filled(self.raw(*names))
        if not (found := MACRO.search(text)):
            return Credential(text or None)
        is_secure = found[1].startswith("secure(")
        return Credential(
            origin=f"the secure key {found[1][7:-1]}" if is_secure else f"the runtime argument {found[1]}"
        )

    def refuse(self, *names: str) -> None:
        for name in names:
            if self._is_set(name):
                raise GapError(f"{name} is not translated")

    def unread(self) -> list[str]:
        others = (name for name in self.values if name not in self._read)
        return [name for name in others if self._is_set(name) and not _WITHOUT_EFFECT.fullmatch(name)]

    def _is_set(self, name: str) -> bool:
        return self.values.get(name, "").strip().lower() not in ("", "false", "none", "{}")
