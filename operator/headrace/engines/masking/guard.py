"""Stops a run in which a mask or a drop has lost its field, before the value gets out under another name.

A stage cannot see that for itself, as origins and other stages fill in NULL for a field that has gone.
So the engine looks for renames in what the origins read. A record with a suspect field ends the run if it
would reach the stage that hides the field, or an error lane on the way there.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial, reduce

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from headrace import sql
from headrace.api.errors import StageError, blaming
from headrace.api.plan import MAIN, Lane, Plan, PlannedStage
from headrace.engines.evaluation.chain import Chain, Link
from headrace.engines.masking.errors import consent_token, harmless_token, lost_field, moved_values
from headrace.engines.masking.hidden_paths import (
    HiddenPaths,
    HiddenTarget,
    Path,
    folded,
    is_related,
    segments,
)
from headrace.engines.masking.matches import MaskMatches
from headrace.engines.masking.namesakes import Namesakes
from headrace.engines.masking.path_values import has_value, paths_in
from headrace.engines.masking.plugin_masks import PluginMasks
from headrace.engines.masking.renames import Known, Suspects, Watch, checksum, find_suspects, new_keys
from headrace.engines.masking.source_names import SourceNames
from headrace.plugin.batch import LINE, METADATA, SOURCE, Batch, absent_in, numbered, with_absent
from headrace.plugin.config import OriginConfig
from headrace.plugin.hiding import Hidden, matches_nothing
from headrace.plugin.steps import PlanProcessor
from headrace.plugin.tables import Fields, SourceTables, TableInfo, table_of, with_table
from headrace.sql.fields import fields_named, repeats_of, spellings
from headrace.sql.steps import Failure, Keep
from headrace.stages.formats.fields import Declaring
from headrace.stages.registry import config_of


class MaskGuard:
    def __init__(
        self,
        plan: Plan,
        catalog: SourceTables,
        connection: duckdb.DuckDBPyConnection,
        link: Callable[[PlannedStage], Link],
        stateless: Mapping[str, object],
    ) -> None:
        self._stages = {stage.name: stage for stage in plan.stages}
        self._paths = HiddenPaths(plan.stages, plan.parameters)
        self._namesakes = Namesakes(self._stages, self._paths)
        self._catalog = catalog
        self._connection = connection
        self._stateless = stateless
        self.matches = MaskMatches(self._stages, self._paths, catalog)
        self.sources = SourceNames(plan.stages, self.matches.has_doubts)
        self._alone = lru_cache(maxsize=None)(lambda name: Chain([link(self._stages[name])], connection))
        self._plans = {name: each for name, each in stateless.items() if isinstance(each, PlanProcessor)}
        self._before = lru_cache(maxsize=None)(self._chain_before)
        self._watches = lru_cache(maxsize=256)(self._find_watches)
        self._agreed = set(plan.discard_offsets)
        self._plugin_masks = PluginMasks(plan.stages, self._agreed)
        self._check_computed = lru_cache(maxsize=1024)(self._refuse_computed)
        catalog.objection = self._objection
        # By stage, table and hidden path.
        self._known: defaultdict[tuple[str, ...], Known] = defaultdict(Known)
        # By origin and table, where it excludes columns: the checksums of all of them, in order.
        self._layouts: dict[tuple[str, str], list[int]] = {}
        # The stages whose input `check_documents` must be shown.
        self.inspecting = {each.stage for each in self._paths.targets if each.hidden.paths}

    def snapshot(self) -> bytes | None:
        companions = [
            [key, list(each.companions), sorted(each.looks), each.is_sparse, *sorted(each.with_addresses)]
            for key, each in self._known.items()
            if key[0] in self._stages
        ]
        stored = self.matches.snapshot() | {
            "companions": companions,
            "repeats": sorted(self._catalog.repeats.copy()),
        }
        stored["numbers"] = [
            [key, sorted(each.with_numbers)]
            for key, each in self._known.items()
            if key[0] in self._stages and each.with_numbers
        ]
        stored["layouts"] = [[*key, each] for key, each in self._layouts.items() if key[0] in self._stages]
        if plugins := self._plugin_masks.snapshot():
            stored["plugins"] = plugins
        is_needed = plugins or self._layouts or (self._paths.targets and any(stored.values()))
        return json.dumps(stored).encode() if is_needed else None

    def restore(self, snapshot: bytes) -> None:
        stored = json.loads(snapshot)
        self._plugin_masks.check(stored.get("plugins", {}))
        names = {each.renamed_from: name for name, each in self._stages.items() if each.renamed_from}
        for (stage, *rest), companions, looks, is_sparse, *addressed in stored["companions"]:
            name = stage if stage in self._stages else names.get(stage, stage)
            self._known[name, *rest] = Known(dict.fromkeys(companions), set(looks), is_sparse, set(addressed))
        for (stage, *rest), fields in stored.get("numbers", ()):
            name = stage if stage in self._stages else names.get(stage, stage)
            self._known[name, *rest].with_numbers = set(fields)
        for stage, table, layout in stored.get("layouts", ()):
            self._layouts[stage if stage in self._stages else names.get(stage, stage), table] = layout
        self._catalog.repeats.update(stored["repeats"])
        self.matches.restore(stored)

    # What origins read.

    def check_origin(self, origin: str, batch: Batch) -> Batch:
        """Returns the records without the text that their origin has added for this check."""
        lines = batch[LINE] if LINE in batch.column_names else None
        batch = batch if lines is None else batch.drop_columns([LINE])
        if (info := table_of(batch)) and info.layout:
            key = origin, info.name
            self._layouts[key] = _checked_layout(origin, info, self._layouts.get(key, ()), self._agreed)
        if info and (info.generated or info.viewed):
            self._check_computed(origin, info)
        if not (self._paths.targets and batch.num_rows):
            return batch
        self._namesakes.note_read(batch.column_names)
        table = info.name if info else None
        if table and self.matches.is_later(table) and checksum((table,)) not in self.matches.later_tables:
            self._check_new_table(
                origin, table, {path for each in batch.schema for path, _ in paths_in(each)}
            )
            self.matches.later_tables.add(checksum((table,)))
        schema = batch.schema.remove_metadata()
        for watch in self._watches(origin, table, schema, len(self._catalog.repeats)):
            known = self._known[origin, table or "", *folded(watch.path)]
            self._judge(origin, batch, lines, watch, known)
            is_needed = known.companions and not (table or watch.target.hidden.optional)
            if is_needed and not fields_named(watch.path[0], batch.column_names):
                # An origin with very many fields leaves some out, and its stage would take that for a typo.
                padded = batch.append_column(watch.path[0], pa.nulls(batch.num_rows))
                batch = with_absent(padded, absent_in(batch) | {watch.path[0]})
        return batch

    def _refuse_computed(self, origin: str, info: TableInfo) -> None:
        """Stops a column that the source computes from a hidden one: `lower(email)` would undo a mask."""
        inputs = [(column, info.name, name) for column, names in info.generated for name in names]
        for column, table, name in (*inputs, *info.viewed):
            token = consent_token(origin, f"{info.name}.{column}")
            for stage, how, through in (
                () if token in self._agreed else self._hiders(origin, info, table, name)
            ):
                if self._paths.is_published(origin, (column,), info.name, through=through):
                    source = name if table == info.name else f"{table}.{name}"
                    raise matches_nothing(
                        f"{info.name} generates the column '{column}' from '{source}', which is {how}",
                        f"Put '{column}' in excludeColumns, or mask or drop it too. If it is harmless, "
                        f"add '{token}' to the Job's discardOffsets",
                    ).at(stage)

    def _hiders(
        self, origin: str, info: TableInfo, table: str, name: str
    ) -> Iterator[tuple[str, str, str | None]]:
        """Each stage that hides this input of `info`, how, and the stage whose output must not show it."""
        is_own = table == info.name
        # A view may pass on the very column, and have it hidden there.
        is_passed = (name, table, name) in info.viewed
        if name in (info.excluded if is_own else self._catalog.excluded.get((origin, table), ())):
            yield origin, "excluded", None
            return
        is_read = is_own or is_passed or table in (self._catalog.tables_of(origin) or ())
        targets = [*self._paths.follow(origin, table, {(name,)}).named]
        targets += self._paths.follow(origin, info.name, {(name,)}).named if is_passed else ()
        for target in targets:
            if is_read or not target.hidden.is_dropped:
                yield target.stage, "dropped" if target.hidden.is_dropped else "masked", target.stage
        for target in () if is_own else self._paths.targets:
            # Another origin may read the table itself.
            hidden, is_apart = target.hidden, origin not in self._paths.above[target.stage]
            if is_apart and hidden.table and hidden.applies_to(table) and hidden.name.lower() == name.lower():
                yield target.stage, "masked", None

    def _objection(self, origin: str, table: str, columns: Callable[[], Iterable[str]]) -> StageError | None:
        """Asked on the origin's thread before it reads a table, so that the others can go on."""
        if self.matches.is_later(table) and checksum((table,)) not in self.matches.later_tables:
            try:
                self._check_new_table(origin, table, {(name,) for name in columns()})
            except StageError as error:
                if error.reason != "MaskMatchesNothing":
                    raise
                return error
        return None

    def _check_new_table(self, origin: str, table: str, paths: set[Path]) -> None:
        """A masked table that is renamed or copied must not come out in clear through a pattern."""
        config = config_of(self._stages[origin])
        if not isinstance(config, OriginConfig) or {table, table.partition(".")[2]} & {*config.table_names()}:
            return
        present = set(map(checksum, paths))
        hidden = self._paths.follow(origin, table, paths, self._catalog.repeats).hidden
        for (stage, other, *path), known in self._known.copy().items():
            is_clear = checksum(tuple(path)) in present and tuple(path) not in hidden
            if stage != origin or other == table or not is_clear:
                continue
            if not _is_copy(table, present, other, list(known.companions)):
                continue
            for target, named in self._paths.follow(origin, other, {tuple(path)}).named.items():
                if named and not target.hidden.applies_to(table):
                    raise matches_nothing(
                        f"the new table {table} has the columns of {other}, but its '{'/'.join(path)}' "
                        "is not masked",
                        f"Mask it too, or put it in excludeTables of '{origin}'. If it is harmless, "
                        "name it in tables there",
                    ).at(target.stage)

    def _find_watches(self, origin: str, table: str | None, schema: pa.Schema, _repeats: int) -> list[Watch]:
        config = config_of(self._stages[origin])
        if isinstance(config, OriginConfig) and config.declared_columns() is not None:
            return []
        types = {
            path: type_ for each in schema if each.name not in METADATA for path, type_ in paths_in(each)
        }
        found = {folded(path): type_ for path, type_ in types.items()}
        remembered = {key[2:] for key in self._known if key[:2] == (origin, table or "")}
        required = [each for each in self._paths.targets if not each.hidden.optional]
        # An origin may make fields in steps of its own.
        empty = numbered(schema.empty_table())
        shaped = empty if self._stages[origin].inputs else self._alone(origin).evaluate(empty).lanes[MAIN]
        made = folded(shaped.column_names)
        # Of many tables, a drop needs only one to have its field.
        expected = {
            each: {path for path in self._paths.expected(each) or () if path[0].lower() not in made}
            for each in required
            if not ((table and each.hidden.is_dropped) or self.matches.may_lack(each, table))
        }
        gone = {path for path in remembered.union(*expected.values()) if folded(path) not in found}
        arrivals = self._paths.follow(origin, table, types.keys() | gone, self._catalog.repeats)
        names = folded(each.name for each in config.declared()) if isinstance(config, Declaring) else ()
        declared = frozenset(each for each in types if len(each) == 1 and each[0].lower() in names)
        self.matches.sighted.update(each for each, paths in arrivals.named.items() if paths & types.keys())
        watches = []
        for target in self._paths.targets:
            for path in sorted(arrivals.named.get(target, ())):
                is_own = path in types or path in remembered or path in expected.get(target, ())
                holders = (folded(path[:length]) for length in range(1, len(path)))
                text = next((each for each in holders if each in found and _is_text(found[each])), None)
                # What has become JSON is for `check_documents`, which goes by a mask's paths.
                if is_own and text and not (target.hidden.paths or text in arrivals.hidden):
                    self._refuse_text(origin, table, target, text, path)
                if is_own and not text:
                    others = [each for each in types if not is_related(each, path)]
                    # What holds a hidden member is judged by its other members.
                    covered = {each[: end + 1] for each in arrivals.hidden for end in range(len(each))}
                    strangers = tuple(each for each in others if folded(each) not in covered)
                    hidden = tuple(each for each in others if folded(each) in covered)
                    watches.append(Watch(target, path, strangers, hidden, declared))
        return watches

    def _refuse_text(
        self, origin: str, table: str | None, target: HiddenTarget, holder: Path, path: Path
    ) -> None:
        """A `flatten` passes over text, so the member that it used to bring out stays inside."""
        readers = (name for name, each in self._stages.items() if Lane(origin) in each.inputs)
        if any(self._paths.is_published(name, holder, table) for name in readers):
            name, verb = "/".join(holder), target.hidden.verb
            problem = f"'{name}' has become text, in which the {verb} would miss '{'/'.join(path)}'"
            advice = f"Name all of '{name}' in the {verb} too, and set optional: true for both"
            raise matches_nothing(problem, advice).at(target.stage)

    def _judge(
        self, origin: str, batch: Batch, lines: pa.ChunkedArray | None, watch: Watch, known: Known
    ) -> None:
        target, info = watch.target, table_of(batch)
        repeats = repeats_of(watch.path[0], batch.column_names, self._catalog.repeats)
        repeated = {
            path: rows
            for path in (set(watch.others) - watch.declared if repeats else ())
            if path[0] in repeats and not known.has(path) and (rows := has_value(batch, path)).true_count
        }
        self._learn_agreed(target, watch.others, known)
        suspects = Suspects(repeated) if repeated else find_suspects(batch, lines, watch, known)
        if not suspects.rows:
            return
        records = with_table(batch.filter(reduce(pc.or_, suspects.rows.values())), info)
        if not self._is_at_risk(origin, numbered(records), target):
            return
        source = records[SOURCE][0].as_py() if SOURCE in records.column_names else None
        place = info.name if info else self.sources.shown(source or "a record")
        if repeated:
            hidden, name = target.hidden, min(repeated)[0]
            problem = f"{place} repeats '{watch.path[0]}' as '{name}', which the {hidden.verb} would miss"
            raise matches_nothing(problem, f"Name it in the {hidden.verb} too").at(target.stage)
        if suspects.moved:
            raise moved_values(target, place, watch.path, min(suspects.rows), suspects.moved)
        # In a file that lacks its header the names are values, and only its folders give a known field.
        given = {(name,) for name in set(batch.column_names) - absent_in(batch) - set(METADATA)}
        is_known = (known.has(each) or each in watch.declared for each in given)
        is_nested = max(map(len, suspects.rows)) > 1
        has_header = lines is not None or info or is_nested or ("=" not in (source or "") and any(is_known))
        can_declare = suspects.pass_if_declared and isinstance(config_of(self._stages[origin]), Declaring)
        raise lost_field(
            target,
            place,
            watch.path,
            suspects.rows if has_header else (),
            declared_in=origin if can_declare and not is_nested else None,
            pass_if_optional=suspects.pass_if_optional,
            is_from_origin=True,
        )

    def _learn_agreed(self, target: HiddenTarget, paths: Iterable[Path], known: Known) -> None:
        if self._agreed:
            agreed = [each for each in paths if harmless_token(target, each) in self._agreed]
            known.learn(agreed)
            known.with_addresses.update(map(checksum, agreed))
            known.with_numbers.update(map(checksum, agreed))

    def _is_at_risk(self, name: str, records: Batch, target: HiddenTarget) -> bool:
        """Tries these records on the way to the target. A filter may turn out to keep them from it."""
        if name not in self._stateless and self._stages[name].inputs:
            return True
        result = self._alone(name).evaluate(records)
        if name == target.stage:
            reaching = self._reaching(target, records)
            return bool(result.rejected or (reaching and self._concerned(reaching, target.hidden).num_rows))
        return bool(result.rejected) or any(
            self._is_at_risk(reader, batch, target)
            for lane, batch in result.lanes.items()
            for reader in sorted(self._paths.above[target.stage])
            if batch.num_rows and Lane(name, lane) in self._stages[reader].inputs
        )

    def _reaching(self, target: HiddenTarget, records: Batch) -> Batch | None:
        """What the operations before a mask or a drop make of the records that enter its stage."""
        if not (target.place and target.stage in self._plans):
            return records
        return self._before(target.stage, target.place).evaluate(records).lanes.get(MAIN)

    def _chain_before(self, stage: str, place: int) -> Chain:
        return Chain([Link(stage, partial(self._plans[stage].steps_before, place))], self._connection)

    def _concerned(self, records: Batch, hidden: Hidden) -> Batch:
        return self._condition(hidden.when).evaluate(records).lanes[MAIN] if hidden.when else records

    def _condition(self, when: str) -> Chain:
        steps = [Keep(f"{sql.enclosed(when)} IS NOT FALSE", Failure.of_expression(when))]
        return Chain([Link("when", lambda _: steps)], self._connection)

    # What enters a stage that hides something.

    def check_documents(self, stage: str, entering: Batch) -> None:
        """The keys of JSON are in no schema, so they are compared where a mask's `paths` meet them."""
        table = info.name if (info := table_of(entering)) else None
        own = [each for each in self._paths.targets if each.stage == stage and each.hidden.applies_to(table)]
        for target in (each for each in own if each.hidden.paths):
            if (batch := self._reaching(target, entering)) is None:
                continue
            name = target.hidden.name.lower()
            alike = (each.hidden for each in own if each.hidden.name.lower() == name)
            masked = {segments(path) for each in alike for path in each.paths}
            for field in spellings(name, batch.column_names, self._catalog.repeats):
                for path in map(segments, target.hidden.paths):
                    known = self._known[stage, table or "", name, *path]
                    with blaming(stage):
                        if self._suspect_keys(target, batch[field], path, known).keys() - masked:
                            concerned = self._concerned(batch, target.hidden)[field]
                            suspects = self._suspect_keys(target, concerned, path, known)
                            if new := suspects.keys() - masked:
                                is_unlike = not any(suspects[each] for each in new)
                                raise lost_field(target, f"'{field}'", path, new, pass_if_optional=is_unlike)

    def _suspect_keys(
        self, target: HiddenTarget, documents: pa.ChunkedArray, path: Path, known: Known
    ) -> dict[Path, bool]:
        """Each with whether it is like the hidden one."""
        found = new_keys(self._connection, documents, path, known)
        self._learn_agreed(target, found, known)
        return {
            key: each.is_alike
            for key, each in found.items()
            if not known.has(key) and (each.is_alike or (each.is_in_its_place and not target.hidden.optional))
        }

    def check_fields(self, stage: str, entering: Fields) -> None:
        own = [each for each in self._paths.targets if each.stage == stage]
        for place in sorted({each.place for each in own}):
            fields = self._plans[stage].fields_before(place, entering) if stage in self._plans else entering
            targets = [each for each in own if each.place == place]
            for target in (each for each in targets if each.hidden.applies_to(fields.table_name)):
                self._refuse_namesakes(target, fields)
            for target in targets:
                self.matches.check_fields(target, fields)

    def _refuse_namesakes(self, target: HiddenTarget, fields: Fields) -> None:
        key = (target.stage, fields.table_name or "", target.hidden.name.lower())
        known = self._known.get(key, Known())
        for field, problem, edit in self._namesakes.find(target, fields, known):
            token = harmless_token(target, (field,))
            is_repeat = field in spellings(target.hidden.name, fields, self._catalog.repeats)
            if not (is_repeat or token in self._agreed):
                advice = f"{edit}. If it is harmless, add '{token}' to the Job's discardOffsets"
                raise matches_nothing(f"{problem}, which the {target.hidden.verb} would miss", advice)
        if known.companions:
            self._known[key] = known


def _is_copy(table: str, columns: set[int], original: str, companions: Collection[int]) -> bool:
    """A copy may lack columns: a migration drops some, and those dropped long ago are still remembered."""
    shared = len(columns.intersection(companions))
    has_most = shared == len(companions) or shared > max(2, len(companions) / 2)
    # As in `users_old` or `_users_gho`.
    is_named_after = f"_{original.rpartition('.')[2]}_".lower() in f"_{table.rpartition('.')[2]}_".lower()
    return shared > 0 and (has_most or is_named_after)


def _is_text(type_: pa.DataType) -> bool:
    return type_ in (pa.json_(), pa.string(), pa.large_string())


def _checked_layout(
    origin: str, info: TableInfo, before: Sequence[int], agreed: Collection[str]
) -> list[int]:
    """The checksums of all the table's columns, in order, to be given as `before` next time.

    It stops at an excluded column that was renamed while another took its name. A column keeps its place in
    the table through a rename, and a new one is put elsewhere.
    """
    names = {checksum((name,)): name for name in info.layout}
    excluded = {checksum((name,)) for name in info.excluded}
    for column in sorted(_in_excluded_places(before, list(names), excluded)):
        if (token := consent_token(origin, names[column])) not in agreed:
            raise matches_nothing(
                f"{info.name} has the column '{names[column]}' in the place of an excluded one",
                "If that was renamed, add the new name to excludeColumns. If it is harmless, "
                f"add '{token}' to the Job's discardOffsets",
            ).at(origin)
    return list(names)


def _in_excluded_places(before: Sequence[int], now: Sequence[int], excluded: Collection[int]) -> set[int]:
    """The columns that stand where an excluded one stood, and are new or have changed places with it.

    Each column is the checksum of its name.
    """
    found: set[int] = set()
    for place, column in enumerate(before):
        if column in excluded:
            # Those before it that have gone were either dropped or renamed.
            gone = len(set(before[:place]) - set(now))
            there = now[place - gone : place + 1]
            if column not in there:
                found.update(there)
    moved = set(zip(before, now, strict=False))
    swapped = {new for old, new in moved if old in excluded and (new, old) in moved}
    return (found.difference(before) | swapped).difference(excluded)
