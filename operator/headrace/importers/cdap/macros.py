"""CDAP's `${key}`, which it pastes into any property before a run.

Where an option here takes a parameter, the macro becomes one, so that a Job can still set it. Where the
translation itself depends on the value, as on a format or a bucket, the user must give it with --param.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from headrace.api.model import Json
from headrace.importers.credentials import is_secret_name
from headrace.importers.names import unused
from headrace.translate import GapError
from headrace.translate.java import date_format
from headrace.translate.quoting import escaped, quoted

MACRO = re.compile(r"(?<!\\)\$\{((?:[^${}]|\$(?!\{))*)\}")
_START_TIME = re.compile(r"logicalStartTime\(([^,]*)(?:,([^,]*))?(?:,([^,]*))?\)")
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_LEVELS = 10
_LONGEST = 2**20


@dataclass
class Macros:
    given: Mapping[str, str] = field(default_factory=dict)
    # The parameter that each key became.
    names: dict[str, str] = field(default_factory=dict)
    # The given keys that were met.
    used: set[str] = field(default_factory=set)

    def are_in(self, text: str) -> bool:
        return bool(MACRO.search(text))

    def filled(self, text: str) -> str:
        """With the given values pasted in. Other macros stay."""
        for _ in range(_LEVELS + 1):
            before, text = text, MACRO.sub(self._given, text)
            if text == before:
                return text
            if len(text) > max(_LONGEST, len(before)):
                break
        raise GapError(f"its macros are nested more than {_LEVELS} deep, or grow too long")

    def fixed(self, text: str, what: str) -> str:
        if found := MACRO.search(text := self.filled(text)):
            if "(" in found[1]:
                raise GapError(f"{what} holds the macro {found[1]}, which is not translated there")
            raise GapError(f"{what} cannot be a parameter here; import with --param {found[1]}=VALUE")
        return text.replace("\\${", "${")

    def text(self, text: str) -> str:
        """For an option of a stage."""
        return "".join(
            self._placeholder(part) if at % 2 else escaped(part) for at, part in enumerate(self._parts(text))
        )

    def sql_text(self, text: str) -> str:
        """SQL that gives the text."""
        parts = [
            f"to_text({self.sql(part)})" if at % 2 else quoted(part)
            for at, part in enumerate(self._parts(text))
            if part or at % 2
        ]
        return f"concat({', '.join(parts)})" if len(parts) > 1 else parts[0] if parts else "''"

    def sql(self, key: str) -> str:
        """SQL that gives one macro's value."""
        if not (found := _START_TIME.fullmatch(key)):
            return self._placeholder(key)
        pattern, offset, zone = ((each or "").strip() for each in found.groups())
        time = "CAST(${run.scheduledTime} AS TIMESTAMPTZ)"
        if not re.fullmatch(r"([+-]?[0-9]{1,9}[dhms])*", offset):
            raise GapError(f"'{offset}' is no offset of logicalStartTime")
        terms = re.findall(r"([+-]?[0-9]+)(.)", offset)
        if seconds := sum(int(number) * _SECONDS[unit] for number, unit in terms):
            time = f"{time} - to_seconds({seconds})"
        if not pattern:
            return f"epoch_ms({time})"
        time = f"timezone({quoted(zone)}, {time})" if zone else time
        return f"strftime({time}, {quoted(date_format(pattern, printing=True))})"

    def declarations(self) -> list[Json]:
        return [
            {
                "name": name,
                "default": None if is_secret_name(key) else self.given.get(key),
                "description": None if name == key else f"The runtime argument {key}.",
            }
            for key, name in self.names.items()
        ]

    def _given(self, found: re.Match[str]) -> str:
        self.used |= {found[1]} & self.given.keys()
        return self.given.get(found[1], found[0])

    def _parts(self, text: str) -> list[str]:
        """Plain text and keys in turn."""
        keys = MACRO.findall(text)
        if re.search(r"(?<!\\)\$\{", MACRO.sub("", text)) or any(
            "${" in self.given.get(it, "") for it in keys
        ):
            text = self.filled(text)
        parts = MACRO.split(text)
        if any(re.search(r"(?<!\\)\$\{", each) for each in parts[::2]):
            raise GapError("a macro is not closed, or is named by another one that --param does not give")
        return [part if at % 2 else part.replace("\\${", "${") for at, part in enumerate(parts)]

    def _placeholder(self, key: str) -> str:
        if key == "logicalStartTime(yyyy-MM-dd)":
            return "${run.date}"
        if "(" in key:
            raise GapError(f"the macro {key} is not translated in this option")
        self.used |= {key} & self.given.keys()
        if key not in self.names:
            name = re.sub(r"[^A-Za-z0-9_]|^(?=[0-9]|$)", "_", key)[:56]
            self.names[key] = unused(name, self.names.values(), "_")
        return f"${{{self.names[key]}}}"
