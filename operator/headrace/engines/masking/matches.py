"""Whether each name in a mask or a drop has met its field. One that has not may be misspelt.

With many tables, no single batch can tell: some may lack the field, but not all.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from headrace.api.errors import StageError
from headrace.api.model import Json
from headrace.api.plan import PlannedStage
from headrace.api.wording import did_you_mean
from headrace.engines.masking.hidden_paths import HiddenPaths, HiddenTarget
from headrace.engines.masking.renames import checksum, sound_alike
from headrace.plugin.batch import Batch
from headrace.plugin.hiding import matches_nothing, nearest_field
from headrace.plugin.tables import TABLE, Fields, SourceTables
from headrace.sql.casts import is_nested
from headrace.sql.fields import spellings


class MaskMatches:
    def __init__(self, stages: Mapping[str, PlannedStage], paths: HiddenPaths, catalog: SourceTables) -> None:
        self._stages = stages
        self._paths = paths
        self._catalog = catalog
        self._has_masks = any(not each.hidden.is_dropped for each in paths.targets)
        # Checksums of the tables that the Job began with, and of later ones that are no masked table's copy.
        self._first_tables: set[int] = set()
        self.later_tables: set[int] = set()
        self._matched: set[HiddenTarget] = set()
        # The targets whose field is known to exist, if only in an origin.
        self.sighted = {each for each in paths.targets if paths.is_made_above(each)}
        self._tables_without: defaultdict[HiddenTarget, set[str]] = defaultdict(set)
        catalog.wants_columns = any(each.hidden.optional != each.hidden.is_dropped for each in paths.targets)

    def snapshot(self) -> dict[str, Json]:
        if not self._first_tables and self._has_masks:
            self._first_tables = {checksum((name,)) for name in self._catalog.tables() or ()}
        return {
            "tables": sorted(self._first_tables),
            "laterTables": sorted(self.later_tables),
            "sighted": sorted([each.stage, each.hidden.name] for each in self.sighted),
        }

    def restore(self, stored: Json) -> None:
        if self._has_masks:
            self._first_tables, self.later_tables = set(stored["tables"]), set(stored["laterTables"])
        targets = self._paths.targets
        self.sighted.update(each for each in targets if [each.stage, each.hidden.name] in stored["sighted"])

    def warnings(self) -> Iterator[str]:
        for target in self._tables_without.keys() - self._matched:
            if not target.hidden.is_dropped and self._tables_without[target] == {""}:
                yield f"stage '{target.stage}': no record had the field '{target.hidden.name}' to mask"

    def has_doubts(self) -> bool:
        """Whether a hidden name may be misspelt. A stage that holds records back keeps that from showing."""
        return any(not (each.hidden.optional or each in self.sighted) for each in self._paths.targets)

    def doubts(self, stage: str, records: Batch) -> bool:
        """Whether these records may hold, under its right name, a field that is hidden under a wrong one."""
        table = records[TABLE][0].as_py() if records.num_rows and TABLE in records.column_names else None
        names = set(records.column_names).union(*self._catalog.columns.copy().values())
        return any(
            not (each in self.sighted or spellings(each.hidden.name, names))
            and (not each.hidden.optional or (table and not each.hidden.is_dropped))
            and each.hidden.applies_to(table)
            and self._paths.shares_origin(stage, each)
            for each in self._paths.targets
        )

    def is_later(self, table: str) -> bool:
        return bool(self._first_tables) and checksum((table,)) not in self._first_tables

    def may_lack(self, target: HiddenTarget, table: str | None) -> bool:
        """A table that has come since the Job began need not have a field that is masked in others."""
        is_named = table and (target.hidden.table or "").lower() == table.lower()
        return bool(table and self.is_later(table) and target in self.sighted and not is_named)

    def check_fields(self, target: HiddenTarget, fields: Fields) -> None:
        """Some tables may lack what is `optional` in a mask, or what is dropped. Not all of them may."""
        table, hidden = fields.table_name, target.hidden
        if hidden.applies_to(table):
            self._refuse_other_xml_form(target, fields)
        if spellings(hidden.name, fields):
            self.sighted.add(target)
        if table and not (hidden.optional or hidden.is_dropped):
            self._require_in_table(target, table, fields)
        if hidden.optional == hidden.is_dropped or not hidden.applies_to(table):
            return
        if spellings(hidden.name, fields, self._catalog.repeats):
            self._matched.add(target)
        elif target not in self._matched:
            self._tables_without[target].add(table or "")
            if table and not self._may_yet_match(target):
                raise self._in_no_table(target, fields)

    def _refuse_other_xml_form(self, target: HiddenTarget, fields: Fields) -> None:
        """An element's text is `name`, but with attributes `#text`, or `name_#text` once flat."""
        hidden, is_text_of = target.hidden, self._is_text_of
        for field, type_ in fields.items() if not hidden.paths or "#text" in hidden.paths else ():
            is_same = is_text_of(field, hidden.name) or (
                is_text_of(hidden.name, field) and not is_nested(type_)
            )
            if is_same and self._paths.is_published(
                target.stage, (field,), fields.table_name, place=target.place
            ):
                raise matches_nothing(
                    f"'{field}' has the text of the same XML element as '{hidden.name}'",
                    f"Name both in the {hidden.verb}, with optional: true",
                )

    def _is_text_of(self, text: str, element: str) -> bool:
        if text == "#text":
            return element.lower() in self._catalog.text_elements
        return text.endswith("#text") and bool(re.fullmatch(rf"(?i){re.escape(element)}[\W_]*#text", text))

    def _require_in_table(self, target: HiddenTarget, table: str, fields: Fields) -> None:
        name = target.hidden.name
        if spellings(name, fields, self._catalog.repeats) or not target.hidden.applies_to(table):
            return
        if not self.may_lack(target, table):
            raise matches_nothing(f"{table} has no field '{name}' to mask{nearest_field(name, fields)}")
        own = (each.hidden for each in self._paths.targets if each.hidden.applies_to(table))
        clear = set(fields).difference(*(spellings(each.name, fields) for each in own))
        if alike := sorted(each for each in clear if sound_alike(each, name) and fields[each] != "BOOLEAN"):
            raise matches_nothing(
                f"the new table {table} has no '{name}', but '{alike[0]}', which the mask would miss",
                f"Mask that too, with optional: true. If it is harmless, set optional: true for '{name}'",
            )

    def _may_yet_match(self, target: HiddenTarget) -> bool:
        if (tables := self._catalog.tables()) is None:
            return True
        others = set(filter(target.hidden.applies_to, tables)) - self._tables_without[target]
        origins = [name for name in self._paths.above[target.stage] if not self._stages[name].inputs]
        expected = self._paths.expected(target)
        for table in others:
            if (columns := self._catalog.columns.get(table)) is None:
                return True
            paths = {(name,) for name in columns}
            if any(self._paths.follow(origin, table, paths).named.get(target) for origin in origins):
                return True
        # A stage between may make the field in some tables only.
        return bool(others) and expected is None and not target.hidden.is_dropped

    def _in_no_table(self, target: HiddenTarget, fields: Fields) -> StageError:
        hidden = target.hidden
        names = {*fields, *(name for each in self._catalog.columns.copy().values() for name in each)}
        tables = f"table of '{hidden.table}'" if hidden.table else "table"
        problem = (
            f"no {tables} has a field '{hidden.name}' to {hidden.verb}{did_you_mean(hidden.name, names)}"
        )
        advice = "set optional: true" if hidden.is_dropped else "remove it: optional excuses only some tables"
        return matches_nothing(problem, f"Correct the name, or {advice}")
