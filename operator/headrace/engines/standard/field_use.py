"""Stops a run before it commits the output of a stage that reads a field which is not there.

Such a field is NULL, so a filter would drop every record and the offsets would move past them. But JSON
leaves out what it has no value for, and tables differ, so only four things count:

- No record has ever had the field. It is misspelt, or has yet to be declared.
- The input had it and has lost it: a table, a file with a header, or JSON in which a new field has come, and
  so many records in a row lack the old one that it cannot be chance.
- Earlier input of this run lacked it and had a field that is now gone, as files from before a rename do.
- One of several tables lacks it, so that a filter keeps no row of that table.

What the records have had is checkpointed, so that a later run knows it. Names are stored as checksums,
since a file without a header has values where the names should be.
"""

import json
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from headrace.api.errors import StageError
from headrace.api.model import digest
from headrace.api.plan import Plan, PlannedStage
from headrace.api.wording import SLIP, did_you_mean
from headrace.plugin.batch import METADATA, SOURCE, Batch, absent_in
from headrace.plugin.binding import Program
from headrace.plugin.code.config import BaseCodeConfig
from headrace.plugin.config import (
    OriginConfig,
    ProcessorConfig,
    StageConfig,
    does_only,
    operations_in,
    plan_in,
)
from headrace.plugin.tables import TABLE, SourceTables, table_of
from headrace.sql import relational
from headrace.sql.expressions import parse, rejects_null, walk
from headrace.sql.flow import ColumnFlow, fields_in
from headrace.sql.plan_flows import flow_of
from headrace.sql.relational import input_name
from headrace.stages.registry import config_of
from headrace.stages.storage.paths import WITH_HEADER, format_of

# These stages only pass on the NULL of a column that a file lacks. Others decide by it.
_ONLY_COPYING = (
    relational.Compute
    | relational.Cast
    | relational.Project
    | relational.Drop
    | relational.Rename
    | relational.RenameAll
)
# A stream may mix kinds of messages, so its first few do not show which fields all have.
_MESSAGES_TO_TRUST = 1000
_MOST_REMEMBERED = 4000
_TOO_UNLIKELY = 1e-6
_DECLARE = "if records may lack it, list it in the Pipeline's optionalFields"


@dataclass
class _Input:
    """What an origin has delivered."""

    # For each field, the share of recent records that lacked it.
    lacking: dict[str, float] = field(default_factory=dict)
    tables: set[str] = field(default_factory=set)
    records: int = 0

    def would_have(self, name: str, records: int) -> bool:
        """Whether one of so many records is all but sure to have the field."""
        return self.lacking.get(name, 1) ** records < _TOO_UNLIKELY

    def note(self, lacking: Mapping[str, int], records: int) -> None:
        for name, count in lacking.items() if records else ():
            if name in self.lacking or len(self.lacking) < _MOST_REMEMBERED:
                before = self.lacking.get(name, 1) * self.records
                self.lacking[name] = (before + count) / (self.records + records)
        self.records = min(self.records + records, _MESSAGES_TO_TRUST)


@dataclass(frozen=True)
class _Loss:
    """What the batch that is on its way lacks, of the fields that its origin used to have."""

    source: str = ""
    fields: frozenset[str] = frozenset()
    # The batch's other fields, which are not lost.
    others: frozenset[str] = frozenset()
    is_rename: bool = False
    # In lower case, the declared ones that went as another came. The origin pads them as if they were there.
    declared: frozenset[str] = frozenset()

    def covers(self, name: str) -> bool:
        """A name that the origin does not have is what a stage has renamed one of its fields to."""
        return bool(self.fields) and _sum(name) not in self.others


@dataclass(frozen=True)
class _Read:
    stage: str
    # Set where the stage needs the field of just this input.
    input: str
    name: str


class FieldUse:
    def __init__(self, plan: Plan, catalog: SourceTables) -> None:
        stages = plan.stages
        self._optional = {name.lower() for name in plan.optional_fields}
        self._stages = {stage.name: stage for stage in stages}
        self._configs = {stage.name: config_of(stage) for stage in stages}
        self._catalog = catalog
        self._only_warns = plan.is_trial
        self._inputs: defaultdict[str, _Input] = defaultdict(_Input)
        # An edit of a stage, or of one above it, voids what it has had.
        self._editions: dict[str, str] = {}
        for stage in stages:
            above = [self._editions.get(lane.stage) for lane in stage.inputs]
            self._editions[stage.name] = digest([stage.type, stage.config, above] if above else stage.source)[
                -8:
            ]
        # The fields that stages have found, in this engine and in earlier ones.
        self._had: set[str] = set()
        self._had_before: set[str] = set()
        # With a hint for each.
        self._missing: dict[_Read, str] = {}
        # The table, for each field without which a filter drops all its rows.
        self._emptied: dict[_Read, str] = {}
        self._needs = lru_cache(maxsize=None)(self._find_needs)
        self._noted: set[tuple[object, ...]] = set()
        # For a stage that tells its inputs apart, those from which it has had records.
        self._entered: defaultdict[str, set[str]] = defaultdict(set)
        self._loss = _Loss()
        # By origin, since this engine started: the fields that it has had, and those that stages lacked.
        self._seen: defaultdict[str, set[str]] = defaultdict(set)
        self._lacked: defaultdict[str, dict[str, _Read]] = defaultdict(dict)
        self._origin = ""

    def read(self, origin: str, batch: Batch) -> None:
        """Notes a batch that an origin delivers, before any stage has it."""
        known, config, table = self._inputs[origin], self._configs[origin], table_of(batch)
        assert isinstance(config, OriginConfig)
        self._catalog.fields[origin] = batch.column_names
        is_file = (stage := self._stages[origin]).type == "files.read"
        source = str(batch[SOURCE][0].as_py()) if batch.num_rows and SOURCE in batch.column_names else origin
        has_header = is_file and (stage.config.get("format") or format_of(source)) in WITH_HEADER
        absent = {_sum(name) for name in absent_in(batch)}
        rows = batch.num_rows
        lacking = {
            _sum(name): rows if table or _sum(name) in absent else 0 if has_header else column.null_count
            for name, column in zip(batch.column_names, batch.columns, strict=True)
            if name not in METADATA
        }
        is_trusted = is_file or not config.continuous() or known.records >= _MESSAGES_TO_TRUST
        is_rename = (
            is_trusted and bool(known.lacking) and bool(lacking.keys() - absent - known.lacking.keys())
        )
        lost = frozenset(
            each for each in absent if has_header or (is_rename and known.would_have(each, rows))
        )
        flow = config.column_flow() if is_rename and lost else None
        had = {each for each in lost if known.lacking.get(each, 1) < 1}
        declared = frozenset(name.lower() for name in (flow.assigned if flow else ()) if _sum(name) in had)
        self._loss = _Loss(source, lost, frozenset(lacking.keys() - lost), is_rename, declared)
        self._origin = origin
        if rows and is_trusted and not (table or self._only_warns):
            self._refuse_renamed(origin, lacking.keys() - absent, has_header=has_header)
        known.note(lacking, rows)
        known.tables.update([_sum(table.name)] if table else ())

    def _refuse_renamed(self, origin: str, present: set[str], *, has_header: bool) -> None:
        """A field that merely comes late is NULL until then. If another goes, the values were in that one."""
        gone = self._seen[origin] - present
        self._seen[origin] |= present
        if not (gone if has_header else gone & self._loss.fields):
            return
        for name, read in self._lacked[origin].items():
            if name in present:
                message = (
                    f"earlier input lacks the field '{read.name}', and has one that later input lacks. If it "
                    f"was renamed, read both, as with coalesce({read.name}, OLD_NAME), and list both in the "
                    "Pipeline's optionalFields. If it is new, list only it there"
                )
                raise StageError(message, reason="UnknownField").at(read.stage)

    def _note_lacking(
        self, stage: PlannedStage, input_: str, program: Program, absent: Collection[str]
    ) -> None:
        if does_only(self._configs[stage.name], relational.Mask):
            return
        had = {name.lower() for name, _ in program.input}.difference(map(str.lower, absent))
        for name, read in self._needs(stage.name, input_).items():
            if name.lower() not in had and not self._may_lack(stage, name):
                self._lacked[self._origin].setdefault(_sum(name), read)

    def enter(self, program: Program, absent: Collection[str], table: str, input_: str) -> None:
        """Notes that records have reached a stage. `absent` are the columns that only pad them."""
        stage = self._stages[program.stage]
        if (absent or self._loss.declared) and stage.inputs and not self._only_warns:
            self._refuse_lost(stage, input_, {name.lower() for name in absent} | self._loss.declared)
        key = (program.stage, table, input_, program.input)
        if stage.inputs and not table and (absent or key not in self._noted):
            self._note_lacking(stage, input_, program, absent)
        if key in self._noted:
            return
        self._noted.add(key)
        self._entered[stage.name].update([input_] if input_ else ())
        fields = {name.lower() for name, _ in program.input} | {name.lower() for name in program.found}
        needs = {name: _Read(stage.name, "", name) for name in (*program.absent, *program.members)}
        for name, read in (needs | self._needs(stage.name, input_)).items():
            if name.lower() in fields and name not in program.absent:
                self._had |= {self._mark(read), self._mark(read, table)}
            elif self._is_excused(stage, name) or (self._is_untraced(stage.name) and name not in needs):
                continue
            elif table and any(self._mark(read, table) in each for each in (self._had, self._had_before)):
                raise _lost(stage.name, name, f"the table '{table}'")
            elif name in (asked := _asked_by_code(self._configs[stage.name])):
                # Code can deal with a field that has yet to come, so only a slip of the pen counts.
                others = (each for each, _ in program.input if each not in asked and each not in METADATA)
                if hint := did_you_mean(name, others, likeness=SLIP):
                    self._missing[read] = hint
            else:
                self._note_missing(read, program, table)

    def _note_missing(self, read: _Read, program: Program, table: str) -> None:
        stage = self._stages[read.stage]
        if table and _drops_all_without(self._configs[stage.name], read.name):
            self._emptied[read] = table
        hint = did_you_mean(read.name, [each for each, _ in program.input if each not in METADATA])
        # `convert` gives a type to a field that has yet to come, unless the name looks misspelt.
        if (
            hint
            or not does_only(self._configs[stage.name], relational.Cast)
            or read.name in fields_in(*stage.preconditions)
        ):
            self._missing[read] = hint or self._missing.get(read, "")

    def miss(self, stage: str, names: Collection[str]) -> None:
        """Only the running query can tell which of its names are fields, where no flow does."""
        for name in names if self._is_untraced(stage) else ():
            if not self._may_lack(self._stages[stage], name):
                self._missing.setdefault(_Read(stage, "", name), "")

    def _is_untraced(self, stage: str) -> bool:
        config = self._configs[stage]
        if not (isinstance(config, ProcessorConfig) and operations_in(config, relational.Query)):
            return False
        return config.input_flows(config.named_inputs() or ()) is None

    def _refuse_lost(self, stage: PlannedStage, input_: str, absent: Collection[str]) -> None:
        # A mask has a rule of its own, by which a field may be optional.
        config = self._configs[stage.name]
        if does_only(config, relational.Mask) or (
            does_only(config, _ONLY_COPYING) and not self._loss.is_rename
        ):
            return
        for name in self._needs(stage.name, input_):
            if name.lower() in absent and self._loss.covers(name) and not self._may_lack(stage, name):
                # A folder's name may hold a value that a mask covers.
                has_masks = any(each.covered for each in self._stages.values())
                raise _lost(stage.name, name, "the newest input" if has_masks else self._loss.source)

    def _may_lack(self, stage: PlannedStage, name: str) -> bool:
        """Without a required field a record is an error record, which is no loss unless it is discarded."""
        if name.lower() in map(str.lower, stage.required_fields):
            return stage.on_error != "Discard" or name.lower() in self._optional
        parts = name.lower().split(".")
        return any(".".join(parts[: end + 1]) in self._optional for end in range(len(parts)))

    def _is_excused(self, stage: PlannedStage, name: str) -> bool:
        flow = None if stage.inputs else self._configs[stage.name].column_flow()
        return self._may_lack(stage, name) or name.lower() in map(str.lower, flow.assigned if flow else ())

    def _find_needs(self, stage: str, input_: str) -> dict[str, _Read]:
        planned, config = self._stages[stage], self._configs[stage]
        if self._is_untraced(stage):
            names = {part for path in _column_paths(config) for part in path} - METADATA
            return {name: _Read(stage, "", name) for name in sorted(names)}
        own = _input_flow(planned, config, input_)
        flow = own or (_flow_without_masks(config) if planned.inputs else None)
        # A name that a query does not qualify may be meant for any of its inputs.
        bare = {path[0] for path in _column_paths(config)}
        of_one = {name.lower() for name in own.used} - bare if own else set()
        used = fields_in(*planned.preconditions).union(flow.used if flow else (), _asked_by_code(config))
        return {
            name: _Read(stage, input_ if name.lower() in of_one else "", name)
            for name in sorted(used)
            if name.lower() not in METADATA
        }

    def _mark(self, read: _Read, table: str = "") -> str:
        return f"{self._editions[read.stage]}:{_sum(f'{read.input}/{read.name}/{table}')}"

    def _unknown(self) -> Iterator[tuple[_Read, str]]:
        self._missing = {
            read: hint for read, hint in self._missing.items() if self._mark(read) not in self._had
        }
        if not self._missing:
            return
        always = {name for each in self._inputs.values() for name, share in each.lacking.items() if not share}
        of_tables = {name for each in self._inputs.values() if len(each.tables) > 1 for name in each.lacking}
        for read, hint in self._missing.items():
            was_sparse = self._mark(read) in self._had_before and _sum(read.name) not in always
            # The input that has the field may have had no record yet.
            is_early = not read.input and 0 < len(self._entered[read.stage]) < len(
                self._stages[read.stage].inputs
            )
            if not (was_sparse or is_early or _sum(read.name) in of_tables):
                yield read, hint

    @property
    def is_in_doubt(self) -> bool:
        return not self._only_warns and (bool(self._emptied) or any(self._unknown()))

    def judge(self) -> None:
        """A table that has sent no record may be the one with the field, unless the name looks misspelt."""
        for read, hint in () if self._only_warns else self._unknown():
            seen = {table for each in self._inputs.values() for table in each.tables}
            announced = {table for name in self._stages for table in self._catalog.tables_of(name) or ()}
            if hint or seen.issuperset(map(_sum, announced)):
                raise StageError(self._explain(read, hint), reason="UnknownField").at(read.stage)
        for read, table in () if self._only_warns else self._emptied.items():
            message = (
                f"the table '{table}' has no field '{read.name}', so none of its rows would pass. "
                f"To keep them, add OR _hr_table = '{table}' to the condition. "
                "To drop them, list the field in the Pipeline's optionalFields"
            )
            raise StageError(message, reason="UnknownField").at(read.stage)

    def warnings(self) -> Iterator[str]:
        for read, hint in self._unknown():
            yield f"stage '{read.stage}': {self._explain(read, hint)}"

    def _explain(self, read: _Read, hint: str) -> str:
        whose = f" of '{read.input}'" if read.input and len(self._stages[read.stage].inputs) > 1 else ""
        return f"no record{whose} has the field '{read.name}'{hint or '.'} Correct the name; or, {_DECLARE}"

    def snapshot(self) -> bytes | None:
        had = self._had | self._had_before
        if not (had or any(len(each.tables) > 1 for each in self._inputs.values())):
            return None
        inputs = {
            self._editions[name] + name: [each.lacking, sorted(each.tables), each.records]
            for name, each in self._inputs.items()
        }
        return zlib.compress(json.dumps({"had": sorted(had), "inputs": inputs}).encode())

    def restore(self, snapshot: bytes) -> None:
        stored, editions = json.loads(zlib.decompress(snapshot)), set(self._editions.values())
        self._had_before = {each for each in stored["had"] if each.partition(":")[0] in editions}
        for name, edition in self._editions.items():
            if known := stored["inputs"].get(edition + name):
                self._inputs[name] = _Input(known[0], set(known[1]), known[2])


def _drops_all_without(config: StageConfig, name: str) -> bool:
    """Unless the condition names `_hr_table`, and so chooses its tables on purpose."""
    conditions = (each.where for each in operations_in(config, relational.Filter))
    blind = (each for each in conditions if TABLE not in map(str.lower, fields_in(each)))
    return any(rejects_null(parse(each), name) for each in blind)


def _flow_without_masks(config: StageConfig) -> ColumnFlow | None:
    """A mask has a rule of its own for a field that is missing."""
    if not operations_in(config, relational.Mask):
        return config.column_flow()
    return flow_of([each for each in plan_in(config) if not isinstance(each, relational.Mask)])


def _asked_by_code(config: StageConfig) -> frozenset[str]:
    """Where `reads` names the fields, the stage's flow has them."""
    if isinstance(config, BaseCodeConfig) and config.input_fields() is None:
        return config.outline().asks_for
    return frozenset()


def _input_flow(stage: PlannedStage, config: StageConfig, input_: str) -> ColumnFlow | None:
    if not (input_ and isinstance(config, ProcessorConfig)):
        return None
    flows = config.input_flows([str(lane) for lane in stage.inputs]) or {}
    return next((flow for lane, flow in flows.items() if input_name(lane) == input_), None)


def _column_paths(config: StageConfig) -> list[list[str]]:
    if not (queries := operations_in(config, relational.Query)):
        return []
    from headrace.sql.queries.query import Query

    nodes = walk(Query.of(queries[0].text).tree)
    return [list(map(str.lower, each["column_names"])) for each in nodes if each.get("class") == "COLUMN_REF"]


def _lost(stage: str, name: str, where: str) -> StageError:
    message = (
        f"{where} lacks the field '{name}', which earlier input had. If it was renamed, correct the input "
        f"or the pipeline; or, {_DECLARE}"
    )
    return StageError(message, reason="UnknownField").at(stage)


@lru_cache(maxsize=8192)
def _sum(name: str) -> str:
    return f"{zlib.crc32(name.lower().encode(errors='replace')):x}"
