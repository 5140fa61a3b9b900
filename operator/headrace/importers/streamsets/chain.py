"""The stages that one StreamSets stage becomes, each reading the one before."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from textwrap import indent

from headrace.api.model import Json
from headrace.importers.draft import Migration, Stage
from headrace.importers.streamsets.export import Node
from headrace.importers.streamsets.flow import TABLE_NAME, Flow, carrier
from headrace.importers.streamsets.options import Options, about
from headrace.translate import GapError
from headrace.translate.parsing import Call, Constant, walk
from headrace.translate.quoting import bare, column, escaped, pointer, quoted
from headrace.translate.streamsets.scope import Path, Scope, is_json, value_at
from headrace.translate.streamsets.syntax import parse
from headrace.translate.streamsets.translation import translate_text
from headrace.translate.streamsets.values import Value

# A function for imported `python` stages.
LEAVES = """def leaves(value, separator, name=""):
    if not isinstance(value, dict | list):
        return {name: value}
    found = {}
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        found |= leaves(item, separator, f"{name}{separator}{key}" if name else str(key))
    return found
"""
_EVENT_TYPES = ("new-file", "finished-file", "table-finished", "no-more-data", "file-closed")
_EVENT_TYPES_OF_RUNS = ("pipeline-start", "pipeline-stop")


@dataclass(frozen=True)
class Setting:
    """What holds for the whole pipeline."""

    migration: Migration
    stage_name: Callable[[str], str]
    # The claim that local paths are on.
    volume: str | None
    # Whether origins wait for more, and whether each run starts over.
    follows: bool
    starts_over: bool
    rate_limit: int
    # Filled as stages are translated. StreamSets lets a record lack any field that a stage reads.
    fields_read: set[str] = field(default_factory=set)


@dataclass
class Chain(Scope):
    """As a Scope, it reads the record as it stands after the stages so far."""

    node: Node
    options: Options
    setting: Setting
    flow: Flow
    inputs: list[str]
    # They get their names and inputs later.
    stages: list[Stage] = field(default_factory=list)
    # For each output of the node, the lane of the last stage. The empty name is the main one.
    lanes: list[str] = field(default_factory=lambda: [""])
    # What f:value(), f:name() and the like give.
    in_hand: Mapping[str, Value] = field(default_factory=dict)

    def parameter(self, name: str) -> Value:
        return self.options.parameters.parameter(name)

    def remark(self, message: str) -> None:
        self.options.remark(message)

    def field(self, path: Path) -> Value:
        if len(path) == 1 and path[0] in self.flow.derived and path[0] not in self.flow.added:
            return self.flow.derived[str(path[0])]
        path = self.flow.located(path)
        self.setting.fields_read.update(map(str, path[:1]))
        return value_at(path, in_json=bool(path) and self.flow.may_be_document(str(path[0])))

    def attribute(self, name: str) -> Value:
        if name not in self.flow.attributes:
            if not self.flow.follows_gap:
                raise GapError(f"the attribute '{name}' has no counterpart in these records")
            self.remark(
                f"the attribute {name} is read from the field {carrier(name)}; the gap above must set it"
            )
            self._carry(name)
        return self.flow.attributes[name]

    def call(self, function: str, arguments: Sequence[Value]) -> Value | None:
        if function == "record:eventType" and not (self.flow.is_events or self.flow.follows_gap):
            return Value.of(None)
        if function.startswith("record:error"):
            raise GapError(f"{function} is not translated")
        return self.in_hand.get(function) or self.options.parameters.call(function, arguments)

    def value(self, text: str) -> Value:
        with about(text):
            return translate_text(text, self)

    def condition(self, text: str) -> str:
        with about(text):
            value = translate_text(text.strip(), self)
            _check_event_types(text, self.flow)
            return bare(value.as_condition())

    def is_json(self, value: Value) -> bool:
        return is_json(value) or value.sql in map(column, self.flow.documents)

    def scalar(self, path: Path) -> str:
        """For SQL that would see a string of JSON with its quotes."""
        return value.as_text() if self.is_json(value := self.field(path)) else value.sql

    def name_of(self, path: Path) -> str:
        """For an option that takes only a field at the top."""
        if len(located := self.flow.located(path)) != 1:
            raise GapError(f"/{'/'.join(map(str, path))} is not a field at the top of the record")
        self.setting.fields_read.add(str(located[0]))
        return escaped(str(located[0]))

    def table(self) -> str:
        """What the next stage reads, as one table of a query."""
        if not self.stages and len(self.inputs) == 1:
            return as_table(self.inputs[0])
        if not self.stages:
            self.add("filter", {"where": "true"})
        self.stages[-1].name = self.setting.stage_name(f"{self.node.title[:45]} input")
        return as_table(self.stages[-1].name)

    def add(self, type_: str, config: dict[str, Json] | None = None, **guards: Json) -> None:
        self.stages.append(Stage("", type_, [], config or {}, **guards))

    def add_code(self, body: str, helper: str = "", columns: Sequence[Json] = (), **guards: Json) -> None:
        """For what depends on names that only the data tells. A user's text enters it only as a literal."""
        code = f"{helper}\n\ndef transform(record, emit):\n{indent(body, '    ')}\n".lstrip()
        self.add(
            "python", {"code": code, "columns": list(columns) or None, "keepOthers": bool(columns)}, **guards
        )

    def unpack(self, body: str, helper: str = "") -> None:
        """Code that makes fields of the members of JSON."""
        # StreamSets would take such a record, so it may not be lost as an error.
        self.add_code(body, helper, on_error="Fail")
        self.remark(
            "a member's first value settles its type, so 1.5 after 1 fails the run; "
            "declare such a field in the python stage's columns, with keepOthers"
        )

    def put(self, target: Path, name: str) -> None:
        """Moves a field of JSON that is ours to its place, which may be the record itself."""
        self.mark(name, is_document=True)
        if target:
            self.assign(target, Value(column(name), "document"))
            self.add("select", {"drop": [name]})
            self.mark(name, is_document=False)
        else:
            self.keep([name])
            self.lift(name)
            self.flow = replace(self.flow, roots=((),), derived={}, documents=frozenset())

    def compute(self, name: str, sql: str) -> None:
        if not self.stages or self.stages[-1].type != "compute":
            self.add("compute", {"fields": []})
        self.stages[-1].config["fields"].append({"name": escaped(name), "expr": sql})

    def assign(self, path: Path, value: Value) -> None:
        if len(path) == 1 and () not in self.flow.roots and path not in self.flow.roots:
            self.flow = replace(self.flow, added=self.flow.added | {str(path[0])})
        if not (path := self.flow.located(path)):
            raise GapError("replacing the whole record is not translated")
        name, inner = str(path[0]), path[1:]
        if not inner and value.sql != column(name) and value.sql.lower() == column(name).lower():
            raise GapError(f"it copies a field to '{name}', but names that differ only in case are one here")
        is_document = self.is_json(value)
        if not inner:
            self.compute(name, value.as_result())
            self.mark(name, is_document=is_document)
        # In a struct, JSON would become text.
        elif is_document or self.flow.may_be_document(name) or any(isinstance(step, int) for step in inner):
            whole, part = f"coalesce(to_json({column(name)}), '{{}}')", f"coalesce({value.as_json()}, 'null')"
            self.compute(name, f"json_set({whole}, {pointer(inner)}, {part})")
            self.mark(name, is_document=True)
        else:
            sql = value.as_result()
            for depth in range(len(path) - 1, 0, -1):
                sql = f"struct_update({value_at(path[:depth]).sql}, {column(str(path[depth]))} := {sql})"
            self.compute(name, sql)

    def assign_attribute(self, name: str, value: Value) -> None:
        if value == TABLE_NAME:
            self.flow = replace(self.flow, attributes={**self.flow.attributes, name: value})
        else:
            self.compute(carrier(name), value.as_text())
            self._carry(name)

    def remove(self, paths: Iterable[Path]) -> None:
        located = [self.flow.located(path) for path in paths]
        if not all(located):
            raise GapError("removing the whole record is not translated")
        for name, *inner in (path for path in located if len(path) > 1):
            self.compute(str(name), f"json_remove(to_json({column(str(name))}), {pointer(tuple(inner))})")
            self.mark(str(name), is_document=True)
        if names := [escaped(str(path[0])) for path in located if len(path) == 1]:
            self.add("select", {"drop": names, "optional": True})

    def keep(self, names: Iterable[str]) -> None:
        self.add("select", {"keep": list(dict.fromkeys([*names, *sorted(self.flow.carriers)]))})

    def rename_all(self, sql: str) -> None:
        if carriers := ", ".join(map(quoted, sorted(self.flow.carriers))):
            sql = f"CASE WHEN name IN ({carriers}) THEN name ELSE {sql} END"
        self.add("select", {"renameAll": sql})

    def lift(self, name: str, separator: str = ".", depth: int = 1) -> None:
        """Makes fields of a struct's members, under their own names."""
        if self.flow.may_be_document(name):
            members = f"record.pop({name!r}, None) or {{}}"
            members = f"leaves({members}, {separator!r})" if depth > 1 else members
            self.unpack(f"members = {members}\nemit(record | members)", LEAVES * (depth > 1))
            self.mark(name, is_document=False)
            self.flow = replace(
                self.flow, has_unnamed_documents=depth == 1 or self.flow.has_unnamed_documents
            )
            return
        self.add("flatten", {"fields": [name], "separator": separator, "depth": depth})
        prefix = name + separator
        self.rename_all(f"if(starts_with(name, {quoted(prefix)}), name[{len(prefix) + 1}:], name)")

    def mark(self, name: str, *, is_document: bool) -> None:
        documents = self.flow.documents
        self.flow = replace(self.flow, documents=documents | {name} if is_document else documents - {name})

    def drop_carriers(self) -> None:
        if self.flow.carriers:
            self.add("select", {"drop": sorted(self.flow.carriers), "optional": True})

    def lets_absent_pass(self, option: str = "onStagePreConditionFailure") -> None:
        if self.options.fixed(option) == "TO_ERROR":
            self.remark(
                "a record that lacks one of its fields is no error here, since absent fields are null"
            )

    def _carry(self, attribute: str) -> None:
        attributes = {**self.flow.attributes, attribute: Value(carrier(attribute), "text")}
        self.flow = replace(
            self.flow, attributes=attributes, carriers=self.flow.carriers | {carrier(attribute)}
        )


def as_table(lane: str) -> str:
    return ".".join(map(column, lane.split(".")))


def _check_event_types(text: str, flow: Flow) -> None:
    """A condition on an event that never comes would silently never hold."""
    for node in walk(*parse(text)) if flow.is_events else ():
        operands = getattr(node, "operands", ())
        if Call("record:eventType", ()) in operands:
            for each in operands:
                if isinstance(each, Constant) and each.value not in (
                    *_EVENT_TYPES,
                    *_EVENT_TYPES_OF_RUNS,
                    None,
                ):
                    raise GapError(f"there are no events of the type '{each.value}' here")
