"""Stops a run in which a plugin's stage no longer hides what it hid, though its options are the same.

A new release of a plugin changes no manifest, and only that release is installed, so `headrace plan` has
nothing to compare. The engine therefore stores what each such stage hides, under the digest of its options.
"""

import json
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping

from headrace.api.errors import StageError
from headrace.api.plan import PlannedStage
from headrace.plugin.config import plan_in
from headrace.sql import relational
from headrace.stages.registry import config_of, stage_type


class PluginMasks:
    def __init__(self, stages: Iterable[PlannedStage], agreed: Collection[str]) -> None:
        self._stages = [
            each for each in stages if not stage_type(each.type).__module__.startswith("headrace.")
        ]
        self._agreed = agreed
        self._hidings = {each.digest: dict(_hidings(plan_in(config_of(each)))) for each in self._stages}

    def snapshot(self) -> dict[str, dict[str, str]]:
        return {digest: found for digest, found in self._hidings.items() if found}

    def check(self, stored: Mapping[str, Mapping[str, str]]) -> None:
        for stage in self._stages:
            before = stored.get(stage.digest, {})
            lost = sorted(before.keys() - self._hidings[stage.digest].keys())
            if lost and (token := f"{stage.name}:unmask-{_checksum(lost)}") not in self._agreed:
                raise StageError(
                    f"the code of the type '{stage.type}' has changed or removed "
                    f"{' and '.join(sorted({before[each] for each in lost}))}. Put the code back or, "
                    f"if that is meant, add '{token}' to the Job's discardOffsets",
                    reason="MaskChanged",
                ).at(stage.name)


def _hidings(plan: relational.Plan) -> Iterator[tuple[str, str]]:
    """A checksum of each operation that hides something, and what a message calls it."""
    for each in plan:
        match each:
            case relational.Mask(name, method):
                terms = [
                    name.lower(),
                    method,
                    each.keep,
                    each.expr,
                    sorted(each.paths),
                    each.when,
                    each.table,
                ]
                yield _checksum(terms), f"the mask of '{name}'"
            case relational.Drop(name):
                yield _checksum(name.lower()), f"the drop of '{name}'"
            case relational.Project(pairs):
                yield (
                    _checksum(sorted({old.lower() for _, old in pairs})),
                    "the list of the fields that it keeps",
                )


def _checksum(value: object) -> str:
    return f"{zlib.crc32(json.dumps(value).encode()):08x}"
