"""The stages that one CDAP stage becomes, each reading the one before.

CDAP knows each record's schema, and JEXL's operators go by type. So the chain follows the columns and their
types through every stage that it adds. A recipe can have hundreds of directives, so a step joins the last
stage where that is of its type.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from headrace.api.model import Json
from headrace.api.pipeline import UNSUPPORTED, OnError
from headrace.importers.cdap.export import Export, Node
from headrace.importers.cdap.macros import Macros
from headrace.importers.cdap.properties import Properties
from headrace.importers.cdap.schemas import ABSENT, Shape, read_schema
from headrace.importers.draft import Migration, Pipeline, Source, Stage, gap_config
from headrace.translate import GapError
from headrace.translate.jexl.values import ANY, NULL, Scope, Value
from headrace.translate.quoting import column, escaped

# Carries the record as it entered the CDAP stage, for an error collector.
ORIGINAL = "original_record"


@dataclass(frozen=True)
class Setting:
    """What holds for the whole pipeline."""

    export: Export
    migration: Migration
    source: Source
    pipeline: Pipeline
    macros: Macros
    # The claim that local paths are on.
    volume: str | None


@dataclass(frozen=True)
class Feed:
    """What comes along one connection."""

    # The name of the CDAP stage that it comes from.
    sender: str
    lanes: list[str]
    shape: Shape
    # The origin, if it reads files as lines or bytes for this reader alone. Wrangler may have it parse them.
    raw_files: Stage | None = None


@dataclass
class Chain(Scope):
    """As a Scope, it reads the record as it stands after the stages so far."""

    node: Node
    setting: Setting
    feeds: list[Feed]
    has_collector: bool = False
    stages: list[Stage] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    # The lane of the last stage for each port, if it has ports.
    ports: dict[str, str] = field(default_factory=dict)
    # What an exception does, and what the plugin's own error records do.
    on_error: OnError | None = None
    carries_original: bool = False
    macros: Macros = field(init=False)

    def __post_init__(self) -> None:
        self.macros = self.setting.macros
        self.properties = Properties(self.node.properties, self.macros)
        self.shape = self.feeds[0].shape.copy() if self.feeds else Shape(is_open=True)
        self.shape.is_open |= any(each.shape.types != self.shape.types for each in self.feeds)

    @property
    def lanes(self) -> list[str]:
        """What the next stage reads."""
        if self.stages:
            return [self.stages[-1].name]
        return list(dict.fromkeys(lane for each in self.feeds for lane in each.lanes))

    @property
    def rejection(self) -> OnError:
        """For what a plugin emits as an error: without a collector, CDAP counts it and drops it."""
        return "Route" if self.has_collector else "Discard"

    def remark(self, message: str) -> None:
        self.remarks.append(message)

    def get(self, name: str) -> Value:
        if (known := self.shape.find(name)) is None:
            return Value(column(name), ANY) if self.shape.is_open else NULL
        if self.shape.types[known] == ABSENT:
            raise GapError(f"it uses '{known}', which the origin does not give here")
        return Value(column(known), self.shape.types[known])

    def names(self, names: Iterable[str]) -> list[str]:
        """For an option that takes fields whose values matter."""
        return [escaped(name) for name in names if self.get(name)]

    def output_schema(self) -> Shape:
        if schema := self.properties.schema():
            return schema
        if not self.node.output_schema:
            raise GapError("it has no output schema")
        return read_schema(self.macros.fixed(self.node.output_schema, "its schema"))

    def all_names(self) -> list[str]:
        if self.shape.is_open:
            raise GapError("it needs all of its input's columns, and the export does not tell them")
        return list(self.shape.types)

    def add(self, type_: str, config: Mapping[str, Json] | None = None, **guards: Json) -> Stage:
        pipeline = self.setting.pipeline
        name = pipeline.stage_name(f"{self.node.name[:40]} {type_}")
        stage = Stage(name, type_, self.lanes, dict(config or {}), **{"on_error": self.on_error, **guards})
        self.stages.append(stage)
        pipeline.stages.append(stage)
        return stage

    def add_gap(self, reason: str, original: Json) -> None:
        self.add(UNSUPPORTED, gap_config(reason, original), on_error=None)

    def take_back(self, kept: int = 0) -> None:
        del self.setting.pipeline.stages[len(self.setting.pipeline.stages) - len(self.stages) + kept :]
        del self.stages[kept:]

    def table(self) -> str:
        """What the next stage reads, as one table of a query."""
        if len(self.lanes) > 1:
            self.add("filter", {"where": "true"})
        return ".".join(map(column, self.lanes[0].split(".") if self.lanes else ["input"]))

    def set(self, name: str, value: Value) -> None:
        if not name or name.lower().startswith("_hr_"):
            raise GapError(f"a field cannot be named '{name}' here")
        name = self.shape.find(name) or name
        last = self._last("compute") or self.add("compute", {"fields": []})
        last.config["fields"].append({"name": escaped(name), "expr": value.result})
        self.shape.types[name] = "VARCHAR" if value.type == NULL.type else value.type

    def convert(self, types: Mapping[str, str]) -> None:
        for name, type_ in types.items():
            last = self._last("convert")
            if last is None or any(each["name"].lower() == name.lower() for each in last.config["fields"]):
                last = self.add("convert", {"fields": []})
            is_binary = type_ in ("FLOAT", "DOUBLE")
            last.config["fields"].append({"name": escaped(name), "type": escaped(type_), "lossy": is_binary})
            self.shape.types[self.shape.find(name) or name] = type_

    def drop(self, names: Iterable[str]) -> None:
        for name in names:
            type_ = self.shape.types.pop(self.shape.find(name) or name, None)
            if type_ != ABSENT and (type_ or self.shape.is_open):
                last = self._last("select")
                if last is None or list(last.config) != ["drop", "optional"]:
                    last = self.add("select", {"drop": [], "optional": True})
                last.config["drop"].append(escaped(name))

    def keep(self, names: Iterable[str], **guards: Json) -> None:
        types = {name: self.shape.types.get(self.shape.find(name) or "", ANY) for name in names}
        kept = [*types, *[ORIGINAL] * self.carries_original]
        self.add("select", {"keep": list(map(escaped, kept))}, **guards)
        self.shape = Shape(types)

    def rename(self, new_names: Mapping[str, str]) -> None:
        """All at once."""
        changes = {self.shape.find(old) or old: new for old, new in new_names.items()}
        types = {**self.shape.types, **{old: ANY for old in changes if old not in self.shape.types}}
        renamed = {changes.get(name, name): type_ for name, type_ in types.items()}
        if len({name.lower() for name in renamed}) < len(types):
            raise GapError("it would give two columns the same name")
        if pairs := [
            {"from": escaped(old), "to": escaped(new)} for old, new in changes.items() if old != new
        ]:
            self.add("select", {"rename": pairs})
        self.shape.types = renamed

    def carry_original(self) -> None:
        """An error record holds what entered one of our stages, but a collector wants what entered CDAP's."""
        if not self.has_collector:
            return
        if self.shape.is_open:
            self.remark("its error records hold the record as it was when it failed, not as it entered")
            return
        members = [column(name) for name, type_ in self.shape.types.items() if type_ != ABSENT]
        packed = f"to_json(struct_pack({', '.join(members)}))"
        self.add("compute", {"fields": [{"name": ORIGINAL, "expr": packed}]})
        self.carries_original = True

    def conform(self, schema: Shape) -> None:
        """Leaves exactly the schema's fields, with its types."""
        absent = {
            name for name in schema.types if self.shape.types.get(self.shape.find(name) or "") == ABSENT
        }
        self.cast({name: type_ for name, type_ in schema.types.items() if name not in absent})
        required = [escaped(name) for name in schema.types if name in schema.required - absent]
        self.carries_original = False
        self.keep(schema.types, required_fields=required)

    def cast(self, types: Mapping[str, str]) -> None:
        """As CDAP does it: blank text is null in any other type."""
        left = {}
        for name, type_ in types.items():
            value = self.get(name)
            if value.type == type_:
                continue
            if value == NULL:
                self.set(name, Value(f"CAST(NULL AS {escaped(type_)})", type_))
            elif (changed := value.cast(type_)) != value:
                self.set(name, changed)
            if self.get(name).type != type_:
                left[name] = type_
        self.convert(left)

    def _last(self, type_: str) -> Stage | None:
        return self.stages[-1] if self.stages and self.stages[-1].type == type_ else None
