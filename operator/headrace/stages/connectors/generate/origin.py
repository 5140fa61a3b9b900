"""Emits numbered records. Blocks of numbers are dealt to the splits in turn, so instances share them."""

import heapq
from collections.abc import Generator

import pyarrow as pa

from headrace.api.job import MAX_INSTANCES
from headrace.plugin.context import Context
from headrace.plugin.origin import Emission, Origin, Position
from headrace.plugin.steps import compute_step
from headrace.plugin.tables import Fields
from headrace.sql.steps import Step
from headrace.stages.connectors.generate.config import Generate

_BLOCK = 1024
_SPLITS = MAX_INSTANCES


class Numbers(Origin):
    def __init__(self, config: Generate, context: Context) -> None:
        self._config = config
        self._context = context
        self._end = 2**63 - 1 if config.count is None else config.count

    def steps(self, fields: Fields) -> list[Step]:
        return [compute_step(field.operation()) for field in self._config.fields]

    def read(self, start: Position) -> Generator[Emission, None, None]:
        owned = filter(self._context.writer.owns, range(_SPLITS))
        upcoming = sorted((start.splits.get(str(split), split * _BLOCK), split) for split in owned)
        while upcoming[0][0] < self._end:
            if not self._config.follow:
                self.share_read = upcoming[0][0] / self._end
            yield self._take(upcoming)
        if self._config.follow:
            self._context.stopping.wait()

    def _take(self, upcoming: list[tuple[int, int]]) -> Emission:
        """Takes one batch from a heap of each split's next number."""
        ranges, offsets, room = [], {}, self._context.batch_size
        while room and upcoming[0][0] < self._end:
            first, split = upcoming[0]
            stop = min(first + room, (first // _BLOCK + 1) * _BLOCK, self._end)
            following = stop if stop % _BLOCK else stop + (_SPLITS - 1) * _BLOCK
            heapq.heapreplace(upcoming, (following, split))
            ranges.append(pa.arange(first, stop))
            offsets[str(split)] = following
            room -= stop - first
        return Emission(pa.table({"id": pa.concat_arrays(ranges)}), position=Position(offsets))
