"""Keeps count of what this instance loads in its run: records by table, files, and bookmarks.

The count is stored with the offsets, and a successor goes on from the stored one. So whatever is read again
after a kill counts once. Hidden values are taken out here, before anything is stored.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate, islice

import structlog

from headrace.api.checkpoint import EngineState
from headrace.api.history import (
    CONCEALED,
    MOST_FILES,
    OTHER_TABLES,
    Action,
    BookmarkRange,
    DatasetCount,
    FileList,
    Load,
    without_values,
)
from headrace.api.plan import EVERY_FIELD, Plan
from headrace.engines.masking.source_names import SourceNames
from headrace.plugin.origin import Cursor, Emission, Origin, Position
from headrace.sql.fields import FieldSet
from headrace.stages.connectors.http.fetch.config import HttpFetch
from headrace.stages.database.write_options import DatabaseWrite
from headrace.stages.registry import config_of

log = structlog.get_logger(__name__)

# A file that grows again after this many others is counted again.
_FILES_REMEMBERED = 3 * MOST_FILES
_LONGEST_PATH, _LONGEST_BOOKMARK = 500, 200


class LoadCounter:
    def __init__(self, plan: Plan, epoch: int, own: Load, of_peers: Iterable[Load] = ()) -> None:
        """These are what earlier engines have stored of this run."""
        self._epoch = epoch
        self._earlier = own
        self._stages = {stage.name: stage for stage in plan.stages}
        self._hidden = plan.hidden_values
        self._counted = {stage: dict(files) for stage, files in own.counted_files.items()}
        # After rescaling, this instance may go on with a file that another has begun.
        self._of_peers = {
            (stage, digest)
            for load in of_peers
            for stage, files in load.counted_files.items()
            for digest in files
        }
        self._files: dict[tuple[str, bool], list[str]] = {}
        self._file_counts = Counter[tuple[str, bool]]()
        self._origins: dict[str, tuple[Origin, Position]] = {}
        self._has_failed = False
        self._targets: dict[tuple[str, str | None], str | None] = {}
        self.sources = SourceNames(plan.stages)

    @classmethod
    def resumed(
        cls, plan: Plan, epoch: int, run: str, own: EngineState, peers: Iterable[EngineState]
    ) -> "LoadCounter":
        def load_in(state: EngineState) -> Load:
            return (state.run_id == run and Load.unpacked(state.load)) or Load()

        return cls(plan, epoch, load_in(own), map(load_in, peers))

    def follow(self, stage: str, origin: Origin, start: Position) -> None:
        self._origins[stage] = origin, start

    def read(self, stage: str, emission: Emission) -> None:
        finished = [each.path for each in emission.events if each.type == "finished-file" and each.path]
        for path in dict.fromkeys([*finished, *emission.files]):
            counted = self._counted.setdefault(stage, {})
            digest = hashlib.blake2b(path.encode(errors="replace"), digest_size=5).hexdigest()
            if digest not in counted and (stage, digest) not in self._of_peers:
                self._note_files(stage, [path], is_read=True)
            counted[digest] = path not in finished
            if len(counted) > _FILES_REMEMBERED:
                # Those that are listed stay, and so do open ones for as long as there are others.
                unlisted = list(islice(counted, MOST_FILES, None))
                del counted[next((each for each in unlisted if not counted[each]), unlisted[0])]

    def written(self, stage: str, paths: Sequence[str]) -> None:
        if paths:
            self._note_files(stage, paths, is_read=False)

    def packed(
        self, counts: Mapping[tuple[str, Action, str | None], int], moves: Mapping[str, Position]
    ) -> str | None:
        """`counts` and `moves` are since this engine started. No fault here may fail a checkpoint."""
        try:
            return self._total(counts, moves).fitted().packed()
        except Exception as error:
            if not self._has_failed:
                log.warning("this run's history will lack its details", error=type(error).__name__)
            self._has_failed = True
            return None

    def _total(
        self, counts: Mapping[tuple[str, Action, str | None], int], moves: Mapping[str, Position]
    ) -> Load:
        own = Load(
            datasets=[
                DatasetCount(
                    stage=stage,
                    action=action,
                    table=table,
                    target=self._target(stage, table) if action in ("Written", "Diverted") else None,
                    records=records,
                )
                for (stage, action, table), records in counts.items()
            ],
            files=[
                FileList(
                    stage=stage,
                    action="Read" if is_read else "Written",
                    paths=paths,
                    left_out=self._file_counts[stage, is_read] - len(paths),
                )
                for (stage, is_read), paths in self._files.items()
            ],
            bookmarks=[each for stage, moved in moves.items() for each in self._ranges(stage, moved)],
        )
        total = Load.total([self._earlier, _as_cut(own, self._earlier)])
        # At each checkpoint, as a mask may have been added since a name was noted.
        files = [each.but(paths=self._shown_paths(each)) for each in total.files]
        return total.but(files=files, counted_files=self._counted)

    def _note_files(self, stage: str, paths: Sequence[str], *, is_read: bool) -> None:
        listed = self._files.setdefault((stage, is_read), [])
        listed += paths[: MOST_FILES - len(listed)]
        self._file_counts[stage, is_read] += len(paths)

    def _shown_paths(self, files: FileList) -> list[str]:
        stage = self._stages.get(files.stage)
        # A destination's folders are named after the fields that reach it.
        own = SourceNames([stage.but(inputs=[])] if stage else [])
        sources = self.sources.shown if files.action == "Read" else self.sources.in_message
        return [
            without_values(own.shown(sources(each)), self._hidden)[:_LONGEST_PATH] for each in files.paths
        ]

    def _target(self, stage: str, table: str | None) -> str | None:
        if (stage, table) not in self._targets:
            config = config_of(self._stages[stage])
            target = (
                config.placement(table)
                if isinstance(config, DatabaseWrite) and (table or config.table)
                else None
            )
            self._targets[stage, table] = without_values(str(target), self._hidden) if target else None
        return self._targets[stage, table]

    def hidden_offsets(self, moves: Mapping[str, Position]) -> list[str]:
        """The origins whose offsets hold a value that a mask or a drop covers. In doubt, they do."""

        def holds_one(stage: str) -> bool:
            with suppress(Exception):
                origin, began = self._origins[stage]
                positions = began, moves.get(stage, Position())
                fields = {cursor.field for each in positions for cursor in origin.cursors(each.splits)}
                return any(self._is_hidden(stage, each) for each in fields)
            return True

        return [name for name, x in self._stages.items() if x.covered and not x.inputs and holds_one(name)]

    def _is_hidden(self, stage: str, field: str | None) -> bool:
        covered = FieldSet.load(self._stages[stage].covered)
        if not (covered and field) or field == EVERY_FIELD or "." not in field:
            return bool(covered and field and (field == EVERY_FIELD or field in covered))
        # A nested value is covered with the field that holds it, unless it goes no further.
        if not any(each in covered for each in accumulate(field.split("."), "{}.{}".format)):
            return False
        readers = (
            x
            for x in self._stages.values()
            if any(lane.stage == stage for lane in x.inputs if lane.carries_data)
        )
        return any(not isinstance(each, HttpFetch) or each.takes(field) for each in map(config_of, readers))

    def _ranges(self, stage: str, moved: Position) -> Iterator[BookmarkRange]:
        origin, began = self._origins[stage]
        starts = {each.name: each for each in origin.cursors(began.splits)}

        def shown(cursor: Cursor) -> str:
            return CONCEALED if self._is_hidden(stage, cursor.field) else cursor.value[:_LONGEST_BOOKMARK]

        for end in origin.cursors(moved.splits):
            start = starts.get(end.name)
            yield BookmarkRange(
                stage=stage,
                name=end.name,
                field=None if end.field == EVERY_FIELD else end.field,
                to=shown(end),
                epochs=(self._epoch, self._epoch),
            ).but(from_=shown(start) if start and (start.field, start.era) == (end.field, end.era) else None)


def _as_cut(own: Load, earlier: Load) -> Load:
    """What an earlier engine had no room to name stays unnamed, or a part of it would pass for the whole."""
    named = {(each.stage, each.action, each.table) for each in earlier.datasets}
    ranges = {(each.stage, each.name) for each in earlier.bookmarks}
    return own.but(
        datasets=[
            each.but(table=OTHER_TABLES, target=None)
            if (each.stage, each.action, OTHER_TABLES) in named
            and (each.stage, each.action, each.table) not in named
            else each
            for each in own.datasets
        ],
        bookmarks=[
            each
            for each in own.bookmarks
            if not earlier.bookmarks_left_out or (each.stage, each.name) in ranges
        ],
    )
