"""Runtime parameters, and the values of options that are settled before any record is read."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import duckdb

from headrace import sql
from headrace.api.model import Json
from headrace.importers.credentials import is_credential, is_secret_name
from headrace.importers.draft import Credential
from headrace.importers.streamsets.export import Export
from headrace.translate import GapError
from headrace.translate.parsing import Call, Name, Node, walk
from headrace.translate.quoting import escaped
from headrace.translate.streamsets.scope import Path, Scope
from headrace.translate.streamsets.syntax import parse
from headrace.translate.streamsets.translation import translate, translate_text
from headrace.translate.streamsets.values import Value

_UNITS = {"SECONDS": 1, "MINUTES": 60, "HOURS": 3600, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "NULL": None}
OF_PIPELINE = ("pipeline:title", "pipeline:name")
# Functions that fetch a value which the export does not hold.
ELSEWHERE = {
    "runtime:conf": "the runtime property",
    "runtime:loadResource": "the resource file",
    "runtime:loadResourceRaw": "the resource file",
    "credential:get": "the stored credential",
    "credential:getWithOptions": "the stored credential",
}


class NoValueError(GapError):
    def __init__(self, name: str, origin: str) -> None:
        super().__init__(f"the export has no value for {origin}; give it with --param {name}=VALUE")
        self.origin = origin


class _WithoutRecord(Scope):
    def field(self, path: Path) -> Value:
        raise GapError("it cannot depend on the record here")

    def attribute(self, name: str) -> Value:
        return self.field(())


class Parameters(_WithoutRecord):
    """As a Scope, it leaves parameters as they are, for a Job to give."""

    def __init__(self, export: Export, given: Mapping[str, str]) -> None:
        self.title = export.title
        self.given = given
        self.values = {name: given.get(name, value) for name, value in export.constants.items()}
        self.secret = {name for name, value in self.values.items() if is_credential(name, value)}
        self.hidden: set[str] = set()
        for text in (each for node in export.all_nodes() for each in _secret_texts(node.options)):
            self.secret |= names_in(text)
            self.hidden.add(text)
        self.hidden |= {str(self.values.get(name) or "") for name in self.secret}
        self.hidden = {each for each in self.hidden if "${" not in each}
        # Those that the manifest names, and those of them that cannot stay blank.
        self.used: dict[str, None] = {}
        self.needed: set[str] = set()
        self.settled: set[str] = set()

    def names(self) -> set[str]:
        return {*self.values, *self.used, *self.settled}

    def parameter(self, name: str) -> Value:
        if name in _UNITS and name not in self.values:
            return Value.of(_UNITS[name])
        if name in self.secret:
            raise GapError(f"the parameter {name} is a credential, and only a Connection takes one")
        self.used[name] = None
        return Value(f"${{{name}}}", "text" if isinstance(self.values.get(name) or "", str) else "field")

    def call(self, function: str, arguments: Sequence[Value]) -> Value | None:
        if function.startswith("runtime:") and function in ELSEWHERE:
            return self.parameter(self.stand_in(function, arguments)[0])
        return Value.of(self.title) if function in OF_PIPELINE else None

    def stand_in(self, function: str, arguments: Sequence[Value]) -> tuple[str, str]:
        """A parameter for what such a function would fetch, and where from."""
        if not arguments:
            raise GapError(f"{function} takes a name")
        key = arguments[min(2, len(arguments) - 1) if "credential" in function else 0].written("its name")
        name = re.sub(r"[^A-Za-z0-9_]|^(?=[0-9])", "_", key)
        if is_secret_name(name) or "credential" in function:
            self.secret.add(name)
        return name, f"{ELSEWHERE[function]} {key}"

    def template(self, text: str, remark: Callable[[str], None]) -> str:
        """For a stage's config, where a parameter can stand but no function of one."""

        def part(node: Node) -> str:
            is_parameter = isinstance(node, Name) and node.name not in _UNITS
            if is_parameter or (isinstance(node, Call) and node.function.startswith("runtime:")):
                return translate(node, self).sql
            return escaped(_evaluated(translate(node, _Settled(self, remark))))

        return "".join(map(part, parse(text)))

    def fixed(self, text: str, remark: Callable[[str], None]) -> str:
        return _Settled(self, remark).text(text)

    def address(self, text: str) -> str:
        """For a Connection. It may hold a credential, which the caller takes out."""
        return _Settled(self, lambda _: None, takes_secrets=True).text(text)

    def credential(self, text: str) -> Credential | None:
        """None if the option is empty. An export blanks credentials unless it is told not to."""
        try:
            value = self.address(text)
        except NoValueError as error:
            return Credential(origin=error.origin)
        return Credential(value) if value else None

    def declarations(self) -> Iterator[Json]:
        for name in list(self.used):
            value = self.values.get(name, self.given.get(name))
            if isinstance(value, str) and name not in self.given:
                try:
                    value = self.fixed(value, lambda _: None)
                except GapError:
                    value = None
            default = None if value == "" and name in self.needed else value
            yield {
                "name": name,
                "type": "string" if isinstance(value or "", str) else None,
                "default": default,
            }


@dataclass
class _Settled(_WithoutRecord):
    """Puts each parameter's value in its place."""

    all: Parameters
    tell: Callable[[str], None]
    takes_secrets: bool = False
    # The parameters whose own values are being worked out.
    within: tuple[str, ...] = ()

    def text(self, text: str) -> str:
        return _evaluated(translate_text(text, self)) if "${" in text else text

    def parameter(self, name: str) -> Value:
        if name in _UNITS and name not in self.all.values:
            return Value.of(_UNITS[name])
        return self._value(name, f"the parameter {name}")

    def call(self, function: str, arguments: Sequence[Value]) -> Value | None:
        if function in ELSEWHERE:
            return self._value(*self.all.stand_in(function, arguments))
        return self.all.call(function, arguments)

    def _value(self, name: str, origin: str) -> Value:
        self.all.settled.add(name)
        value = None if name in self.within else self.all.values.get(name)
        if name not in self.all.given and value in (None, ""):
            raise NoValueError(name, origin)
        if name in self.all.secret and not self.takes_secrets:
            return self.all.parameter(name)
        self.tell(f"the parameter {name} is fixed at its value, since no Job can set this option")
        if name in self.all.given:
            return Value.of(self.all.given[name])
        inner = replace(self, within=(*self.within, name))
        return Value.of(value if isinstance(value, int) else inner.text(str(value)))


def _evaluated(value: Value) -> str:
    if value.constant is not None:
        return str(value.constant)
    if "now()" in value.sql or "uuid()" in value.sql:
        raise GapError("it cannot depend on the time or on chance here")
    try:
        with sql.parser() as connection:
            return str(
                connection.execute(f"SELECT {value.as_string().replace('$${', '${')}").fetchall()[0][0]
            )
    except duckdb.Error:
        raise GapError("it cannot be evaluated") from None


def names_in(text: str) -> set[str]:
    with suppress(GapError, RecursionError):
        return {each.name for each in walk(*parse(text)) if isinstance(each, Name)}
    return set()


def _secret_texts(options: Mapping[str, Json]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, str) and is_secret_name(name):
            yield value
        for pair in value if isinstance(value, list) else ():
            if isinstance(pair, dict) and (is_secret_name(str(pair.get("key"))) or "secure" in name):
                yield str(pair.get("value") or "")
