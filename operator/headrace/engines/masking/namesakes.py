"""Finds a hidden field among those that enter its stage, under a name or in a place that the stage misses."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from headrace.api.plan import PlannedStage
from headrace.engines.masking.hidden_paths import HiddenPaths, HiddenTarget
from headrace.engines.masking.renames import Known, is_respelling
from headrace.plugin.config import ProcessorConfig, operations_in
from headrace.plugin.hiding import is_plain_name
from headrace.plugin.tables import Fields
from headrace.sql import relational
from headrace.sql.casts import is_nested
from headrace.sql.fields import fields_named, numbered_after, spellings
from headrace.stages.registry import config_of


class Namesake(NamedTuple):
    field: str
    problem: str
    edit: str


class Namesakes:
    def __init__(self, stages: Mapping[str, PlannedStage], paths: HiddenPaths) -> None:
        self._paths = paths
        above = {name for names in paths.above.values() for name in names}
        configs = {name: config_of(stages[name]) for name in sorted(above) if stages[name].inputs}
        # The stages that add fields which no option names.
        self._adding = {
            name: each
            for name, each in configs.items()
            if isinstance(each, ProcessorConfig) and _adds_unnamed_fields(each)
        }
        self._read: set[str] = set()

    def note_read(self, names: list[str]) -> None:
        if self._adding:
            self._read.update(map(str.lower, names))

    def find(self, target: HiddenTarget, fields: Fields, known: Known) -> Iterator[Namesake]:
        """Those that would be published."""
        found = [*self._renamed_on_the_way(target, fields, known), *_in_its_place(target, fields)]
        return (
            each
            for each in found
            if fields[each.field] != "BOOLEAN"
            and is_plain_name(each.field.replace(".", "_"))
            and self._paths.is_published(target.stage, (each.field,), fields.table_name, place=target.place)
        )

    def _renamed_on_the_way(self, target: HiddenTarget, fields: Fields, known: Known) -> Iterator[Namesake]:
        name, verb = target.hidden.name, target.hidden.verb
        adding = {key: each for key, each in self._adding.items() if key in self._paths.above[target.stage]}
        lookups = (one for each in adding.values() for one in operations_in(each, relational.Lookup))
        looked_up = {each.name.lower() for lookup in lookups for each in lookup.fields}
        added = [
            each
            for each in (fields if adding else ())
            if each.lower() not in self._read
            and (each.lower() in looked_up or not self._paths.is_assigned_above(target.stage, each))
        ]
        for stage, config in adding.items():
            if operations_in(config, relational.Lookup):
                continue
            prefixed = (f"{each.replace('.', '_')}_{name}" for each in config.named_inputs() or ())
            joined = [field for each in prefixed for field in fields_named(each, added)]
            for field in joined if operations_in(config, relational.Join) else numbered_after(name, added):
                problem = f"'{stage}' has two fields '{name}', and calls one of them '{field}'"
                yield Namesake(field, problem, f"Name it in the {verb} too")
        if any(operations_in(each, relational.Lookup) for each in adding.values()):
            if spellings(name, added):
                known.learn((each,) for each in added)
            elif known.companions and not spellings(name, fields):
                for field in (each for each in added if not known.has((each,))):
                    problem = f"the rows of a lookup lack '{name}' and have the new field '{field}'"
                    yield Namesake(field, problem, f"Name both in the {verb}, with optional: true")


def _in_its_place(target: HiddenTarget, fields: Fields) -> Iterator[Namesake]:
    """`optional` excuses records that lack the field, not those that spell or nest it in another way."""
    hidden = target.hidden
    if spellings(hidden.name, fields):
        return
    holder, *path = re.split(r"[./]", hidden.name)
    for field in fields_named(holder, fields) if path else ():
        if is_nested(fields[field]) or fields[field] == "JSON":
            method = ", method: SetNull" * hidden.is_dropped
            edit = f"Hide it in a mask, with {{name: {field}, paths: [{'/'.join(path)}]{method}}}"
            yield Namesake(field, f"'{hidden.name}' is no field, but a member of '{field}'", edit)
    if hidden.optional or (hidden.is_dropped and fields.table):
        for field in (each for each in fields if is_respelling(each, hidden.name)):
            problem = f"{fields.table_name or 'some input'} has no '{hidden.name}', but '{field}'"
            yield Namesake(field, problem, f"Name it in the {hidden.verb} too, with optional: true")


def _adds_unnamed_fields(config: ProcessorConfig) -> bool:
    match config.relational_plan():
        case [relational.Join(fields=fields)]:
            return not fields
        case [relational.Lookup(fields=fields, adds_all=adds_all)]:
            return adds_all or not fields
        case [relational.Query()]:
            return len(config.named_inputs() or ()) > 1
    return False
