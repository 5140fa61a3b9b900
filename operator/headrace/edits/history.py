"""What a Job's Checkpoints say of the version that last ran, and how a plan compares with that."""

import base64
import json
import re
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from headrace.api.checkpoint import CheckpointSpec, Delivery, spend, was_spent
from headrace.api.errors import StageError
from headrace.api.model import Json, Model, digest
from headrace.api.orphans import living_layouts
from headrace.api.plan import Plan, PlannedStage
from headrace.edits.outline import Outline, OutlinedStage, tables_told_apart, upstream
from headrace.edits.replicas import described, idle_stall, keeping, newly_hidden, reload_stall
from headrace.edits.stalls import Stall, consent
from headrace.plugin.config import DestinationConfig, OriginConfig, StageConfig
from headrace.sql.fields import FieldSet
from headrace.stages.registry import config_of

if TYPE_CHECKING:
    from headrace.edits.held import HeldEdit

# For each of the two packed parts of a Delivery. The offsets need the rest of the Checkpoint.
_MOST_BYTES = 12 * 2**10
_OUTLINED = {"name", "type", "config", "inputs", "digest", "run_if", "redact", "covered"}


class Written(Model):
    """What one destination has written of one source table."""

    # None if they are not known.
    columns: list[str] | None = None
    has_keys: bool = True
    # A digest of the datasets that they went to.
    place: str = ""
    # The places that they went to before that, which have missed the changes since.
    left: list[str] = []
    # Stands for the keys that values were hashed with.
    key_mark: str = ""
    # The Job had run before it kept this record, so it may have written none of this table.
    is_assumed: bool = False
    # Someone takes the output away as it comes.
    is_swept: bool = False
    # The last record left a row, so the target is empty only if someone else has emptied it.
    has_rows: bool = False


# By destination and source table. Records of no table are under "".
Tables = dict[str, dict[str, Written]]


def delivery_of(plan: Plan, epoch: int) -> Delivery:
    return Delivery(epoch=epoch, digest=_wiring(plan), version=_pack_version(plan))


def _wiring(plan: Plan) -> str:
    return digest({each.name: [each.digest, *map(str, each.inputs)] for each in plan.stages})[-16:]


def _pack_version(plan: Plan) -> str:
    """The largest options are left out if they must be. Such a stage is still known by its digest."""
    stages = [each.model_dump(mode="json", include=_OUTLINED) for each in plan.stages]
    parameters = {name: value for name, value in plan.parameters.items() if not name.startswith("run.")}
    for stage in sorted(stages, key=lambda each: -len(str(each["config"]))):
        if len(packed := _packed([stages, parameters])) <= _MOST_BYTES:
            return packed
        stage["type"], stage["config"] = "", {}
    return _packed([stages, parameters])


def pack_tables(tables: Tables) -> str:
    def packed(*left_out: str) -> str:
        return _packed(
            {
                stage: {
                    name: each.model_dump(exclude=set(left_out), exclude_defaults=True)
                    for name, each in own.items()
                }
                for stage, own in tables.items()
            }
        )

    return whole if len(whole := packed()) <= _MOST_BYTES else packed("columns")


def _supposed_delivery(plan: Plan, epoch: int) -> Delivery:
    """What a Job would have on record, had it run with this plan."""
    outline = _outline(plan.stages, plan.parameters)
    tables: Tables = {}
    for name in (name for name, each in outline.items() if isinstance(each.config, DestinationConfig)):
        origins = {key: each for key, each in upstream(outline, [name]).items() if each.is_origin}
        named = [each for each in tables_told_apart(origins) if each]
        tables[name] = dict.fromkeys(named or [""], Written(is_assumed=True))
    return delivery_of(plan, epoch).but(tables=pack_tables(tables), reset_tables=plan.reset_tables)


def with_supposed_delivery(checkpoints: Iterable[CheckpointSpec], plan: Plan) -> list[CheckpointSpec]:
    """For Checkpoints that do not say what wrote them, where it is known to have been this plan."""
    return [
        each.but(state=each.state.but(delivery=_supposed_delivery(plan, each.state.epoch)))
        if each.state.delivery is None and each.state.totals.out + len(each.state.layouts)
        else each
        for each in checkpoints
    ]


@dataclass
class History:
    plan: Plan
    checkpoints: Sequence[CheckpointSpec]
    _versions: dict[str, dict[str, PlannedStage]] = field(default_factory=dict)

    def stalls(self) -> list[Stall]:
        """Those that the Job has neither consented to nor settled with a reset."""
        agreed = set(self.plan.discard_offsets)
        held = (each for spec in self.checkpoints for each in self.held_edits(spec))
        found = [each.stall() for each in held if agreed.isdisjoint({each.discard, each.keep})]
        for stage, stale in self.stale_replicas.items():
            if waiting := {table: names for table, names in stale.items() if not self.reloads(table)}:
                found.append(self.reload_stall(stage, waiting))
        return list(dict.fromkeys(found))

    def held_edits(self, spec: CheckpointSpec) -> Iterator["HeldEdit"]:
        delivery = spec.state.delivery
        if delivery is None or not spec.state.layouts or self._is_current(delivery):
            return
        from headrace.edits.held import held_edit

        before = self._outline_of(delivery)
        for name, layout, heir in living_layouts(spec, self.plan, self._reset_epoch):
            fits = heir and heir.state_layout == layout and name in before
            if heir and fits and (edit := held_edit(before, name, self.outline, heir.name)):
                yield edit

    @cached_property
    def latest(self) -> Delivery | None:
        deliveries = (spec.state.delivery for spec in self.checkpoints if spec.state.delivery)
        return max(deliveries, key=lambda each: each.epoch, default=None)

    @cached_property
    def outline(self) -> Outline:
        return _outline(self.plan.stages, self.plan.parameters)

    @cached_property
    def tables(self) -> Tables:
        """What all instances have written, under the present names of the destinations."""
        found: Tables = {}
        count = max(
            (each.state.instances for each in self.checkpoints if each.state.delivery == self.latest),
            default=0,
        )
        active = [each.state for each in self.checkpoints if each.instance < count]
        deliveries = [each.delivery for each in active if each.delivery and each.delivery != self.latest]
        for delivery in filter(None, [*deliveries, self.latest]):
            stored = _unpacked(delivery.tables)
            for heir, name in self._predecessors(delivery).items():
                own = {table: Written.model_validate(each) for table, each in stored.get(name, {}).items()}
                found[heir] = found.get(heir, {}) | own
        return found

    def edit(self) -> tuple[Outline, Outline] | None:
        """The version that last ran and the plan's, if they differ and anything has been written."""
        has_written = any(spec.state.totals.out for spec in self.checkpoints)
        if not (self.latest and has_written) or self.latest.version == _pack_version(self.plan):
            return None
        before = _with_redaction(self._outline_of(self.latest), self._version(self.latest).values())
        return before, _with_redaction(self.outline, self.plan.stages)

    def idle_stall(self, stage: str) -> Stall | None:
        """For a destination that replaces its output, in a run that has nothing to replace it with."""
        found = (
            each for kind in ("Replaced", "History") for each in self._hidden_in(kind).get(stage, {}).values()
        )
        if not (hidden := set[str]().union(*found)) or self._token(stage) in self.plan.discard_offsets:
            return None
        return idle_stall(stage, hidden, self._token(stage))

    def earlier(self, destination: str) -> PlannedStage | None:
        """The destination as it was when the Job last ran."""
        name = self.latest and self._predecessors(self.latest).get(destination)
        return self._version(self.latest)[name] if self.latest and name else None

    def was_adding(self, destination: str) -> bool:
        """Whether it kept the output of earlier runs when the Job last ran."""
        config = (earlier := self.earlier(destination)) and _config(earlier)
        return isinstance(config, DestinationConfig) and config.write_mode(None) != "Replace"

    def was_one_load(self, origin: str, destination: str) -> bool:
        """Whether all of the origin went there with no `mode`, which is refused after the first time."""
        stages = self._version(self.latest) if self.latest else {}
        reader, writer = (each and _config(each) for each in (stages.get(origin), self.earlier(destination)))
        return (
            isinstance(reader, OriginConfig)
            and isinstance(writer, DestinationConfig)
            and reader.delivers_everything()
            and writer.write_mode(None) == "Unstated"
        )

    @property
    def is_reset(self) -> bool:
        """Whether the Job starts over, and has stored nothing since."""
        return self.latest is not None and self.latest.epoch < self._reset_epoch

    @cached_property
    def new_table_resets(self) -> dict[str, str]:
        """Of the Job's resetTables. A token that a table had before, as after a revert, asks for nothing."""
        last = self.latest or Delivery()
        return {
            table: token
            for table, token in self.plan.reset_tables.items()
            if token != last.reset_tables.get(table) and not was_spent(f"{table} {token}", last.spent_tokens)
        }

    def after_resets(self, tokens: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
        """The tokens in force, which one stays when the Job no longer has it, and the spent ones."""
        last = self.latest or Delivery()
        spent = last.spent_tokens
        for table in sorted(tokens.keys() & last.reset_tables.keys()):
            spent = spend(f"{table} {last.reset_tables[table]}", spent)
        return {**last.reset_tables, **tokens}, spent

    def reloads(self, table: str | None) -> bool:
        return self.is_reset or table in self.new_table_resets

    @cached_property
    def stale_replicas(self) -> dict[str, dict[str | None, set[str]]]:
        """By destination, the tables that wait to be loaded anew, and what is newly hidden in each."""
        found = self._hidden_in("Replica")
        for stage, table in self._outdated:
            if table not in self.renewals:
                found.setdefault(stage, {}).setdefault(table, set())
        return {
            stage: each
            for stage, each in found.items()
            if self._token(stage) not in self.plan.discard_offsets
        }

    @cached_property
    def renewals(self) -> dict[str, str]:
        """A token for each table that an edit has outdated, and that can be copied again unasked."""
        if not (self.latest and self._outdated):
            return {}
        from headrace.edits.outdated import can_copy_again

        token = f"edit-{digest([self.latest.epoch, _wiring(self.plan)])[-8:]}"
        return {table: token for _, table in self._outdated if can_copy_again(self.outline, table)}

    @cached_property
    def _outdated(self) -> list[tuple[str, str]]:
        """Each as a destination and a table, unless the Job has consented to leave it so."""
        if self.latest is None or self._is_current(self.latest):
            return []
        from headrace.edits.outdated import is_outdated

        before = self._outline_of(self.latest)
        written = [(name, each) for own in self.tables.values() for name, each in own.items() if name]
        # An edit may let through a table of which nothing was written.
        origins = {name: each for name, each in before.items() if each.is_origin}
        named = {
            each for each in tables_told_apart(origins) if each and "." in each and not set(each) & set("*?")
        }
        tables = (named | dict(written).keys()) - {name for name, each in written if not each.has_keys}
        return [
            (heir, table)
            for heir, writer in self._predecessors(self.latest).items()
            if self._token(heir) not in self.plan.discard_offsets
            for table in sorted(tables)
            if is_outdated(
                before,
                writer,
                self.outline,
                heir,
                table,
                self.tables.get(heir, {}).get(table, Written()).columns,
            )
        ]

    def reload_stall(self, stage: str, stale: dict[str | None, set[str]]) -> Stall:
        return reload_stall(self.plan.job, stage, stale, self._token(stage))

    def warnings(self) -> list[str]:
        return [
            f"'{stage}' has appended {described(set().union(*stale.values()))} that the pipeline now hides. "
            "They stay in its earlier output until you remove that"
            for stage, stale in self._hidden_in("History").items()
        ]

    def unread_warnings(self) -> list[str]:
        """For each destination that lacks records which an edited condition would now let through."""
        if self.latest is None or self._is_current(self.latest) or self.is_reset:
            return []
        before, found = self._outline_of(self.latest), []
        for heir, writer in self._predecessors(self.latest).items():
            old, new = upstream(before, [writer]), upstream(self.outline, [heir])
            origins = (each.config for each in new.values() if isinstance(each.config, OriginConfig))
            # A replica is loaded anew, or stalls.
            is_settled = any(stage == heir for stage, _ in self._outdated)
            is_partial = not all(each.delivers_everything() for each in origins)
            takes_data = any(lane.carries_data for lane in self.outline[heir].inputs)
            if takes_data and is_partial and not is_settled and _conditions(old) - _conditions(new):
                found.append(
                    f"a condition before '{heir}' has changed, and applies only to what is read from now on. "
                    "To apply it to earlier records too, remove the Job's output and change its resetToken"
                )
        return found

    def _hidden_in(self, kind: str) -> dict[str, dict[str | None, set[str]]]:
        found: dict[str, dict[str | None, set[str]]] = {}
        if self.latest is None or self._is_current(self.latest):
            return found
        before = self._outline_of(self.latest)
        for heir, writer in self._predecessors(self.latest).items():
            for name, written in self.tables.get(heir, {}).items():
                table = name or None
                if keeping(self.outline, heir, table, has_keys=written.has_keys) == kind and (
                    columns := newly_hidden(before, writer, self.outline, heir, table, written.columns)
                ):
                    found.setdefault(heir, {})[table] = columns
        return found

    def _token(self, stage: str) -> str:
        assert self.latest
        old = upstream(self._outline_of(self.latest), [self._predecessors(self.latest)[stage]])
        return consent(stage, old, upstream(self.outline, [stage]))

    @property
    def _reset_epoch(self) -> int:
        return max((spec.reset.epoch for spec in self.checkpoints), default=0)

    def _is_current(self, delivery: Delivery) -> bool:
        return delivery.digest == _wiring(self.plan)

    def _predecessors(self, delivery: Delivery) -> dict[str, str]:
        """For each destination, the name that it had. One that is renamed is known by its options or type."""
        stored, found = self._version(delivery), dict[str, str]()
        stages = [
            each for each in self.plan.stages if isinstance(self.outline[each.name].config, DestinationConfig)
        ]
        likenesses: list[Callable[[PlannedStage, PlannedStage], bool]] = [
            lambda old, new: old.type == new.type and old.name in (new.name, new.renamed_from),
            lambda old, new: old.digest == new.digest,
            lambda old, new: old.type == new.type,
        ]
        for is_alike in likenesses:
            for stage in (each for each in stages if each.name not in found):
                free = (each for each in stored.values() if each.name not in found.values())
                if old := next((each for each in free if is_alike(each, stage)), None):
                    found[stage.name] = old.name
        return found

    def _version(self, delivery: Delivery) -> dict[str, PlannedStage]:
        if delivery.version not in self._versions:
            stages = map(PlannedStage.model_validate, _unpacked(delivery.version)[0])
            self._versions[delivery.version] = {each.name: each for each in stages}
        return self._versions[delivery.version]

    def _outline_of(self, delivery: Delivery) -> Outline:
        # An unchanged stage is read as it is now, so that the values of a run make no difference.
        unchanged = {each.digest: {"type": each.type, "config": each.config} for each in self.plan.stages}
        stages = [each.but(**unchanged.get(each.digest, {})) for each in self._version(delivery).values()]
        of_run = {name: value for name, value in self.plan.parameters.items() if name.startswith("run.")}
        return _outline(stages, _unpacked(delivery.version)[1] | of_run)


def _outline(stages: Iterable[PlannedStage], parameters: Mapping[str, Json]) -> Outline:
    return {
        each.name: OutlinedStage(
            each.name, each.inputs, _config(each), each.digest, parameters, each.run_if, redact=~FieldSet()
        )
        for each in stages
    }


def _conditions(outline: Outline) -> set[str]:
    """A computed field stands for its formula, whatever it is called."""
    found, formulas = set[str](), dict[str, str]()

    def meaning(stage: OutlinedStage, sql: str) -> str:
        return digest(re.sub(r"\w+", lambda word: formulas.get(word[0].lower(), word[0]), stage.meaning(sql)))

    for stage in outline.values():
        if isinstance(stage.config, OriginConfig) and (condition := stage.config.source_condition()):
            found.add(digest(condition))
        for flow in (each for _, each in stage.flows(None) if each):
            found.update(meaning(stage, each) for each in flow.conditions)
            for name, formula in flow.formulas:
                formulas[name.lower()] = meaning(stage, formula)
    return found


def _with_redaction(outline: Outline, stages: Collection[PlannedStage]) -> Outline:
    is_full = any(each.covered != each.redact for each in stages)
    return {
        each.name: replace(outline[each.name], redact=None if is_full else FieldSet.load(each.redact))
        for each in stages
    }


def _config(stage: PlannedStage) -> StageConfig | None:
    with suppress(KeyError, ValueError, StageError):
        return config_of(stage)
    return None


def _packed(value: Json) -> str:
    return base64.b64encode(zlib.compress(json.dumps(value, separators=(",", ":")).encode())).decode()


def _unpacked(text: str) -> Json:
    return json.loads(zlib.decompress(base64.b64decode(text)))
