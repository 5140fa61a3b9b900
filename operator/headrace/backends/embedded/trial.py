"""Runs a pipeline so that it changes nothing: every lane and destination goes to a scratch folder instead."""

import json
import tempfile
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path

from headrace.api.model import Json
from headrace.api.plan import ERRORS, EVENTS, Lane, Plan, PlannedStage, Report
from headrace.backends.embedded.foreground import Request, run_in_foreground
from headrace.plugin.config import DestinationConfig, OriginConfig
from headrace.stages.registry import config_of

Records = list[dict[str, Json]]


@dataclass(frozen=True)
class Trial:
    stages: list[PlannedStage]
    # A destination's own name stands for what it would have written.
    lanes: dict[Lane, Records]
    report: Report
    warnings: list[str]

    def input_of(self, stage: PlannedStage) -> Records:
        return [record for lane in stage.inputs for record in self.lanes.get(lane, ())]


def run_trial(
    request: Request,
    stop: threading.Event,
    *,
    sample: int | None = None,
    given: Mapping[str, Json] | None = None,
) -> Trial:
    """`given` puts a list of records, or the path of files, in place of what an origin would read."""
    stages: list[PlannedStage] = []
    folders: dict[Lane, Path] = {}
    with tempfile.TemporaryDirectory(prefix="headrace-") as name:

        def harmless(plan: Plan) -> Plan:
            stages.extend(plan.stages)
            read = {lane for stage in plan.stages for lane in stage.inputs}
            changed = [
                each
                for stage in plan.stages
                for each in _watched(_fed(stage, given), Path(name), folders, read, route=given is None)
            ]
            return plan.but(stages=changed, sample=sample, is_trial=True, state_store=None)

        state = Path(name) / "state"
        state.mkdir()
        finished = run_in_foreground(replace(request, ephemeral=True, adjust=harmless), state, stop)
        lanes = {lane: _read(folder) for lane, folder in folders.items()}
    return Trial(stages, lanes, finished.report, finished.warnings)


def _fed(stage: PlannedStage, given: Mapping[str, Json] | None) -> PlannedStage:
    config = config_of(stage)
    if (
        given is None
        or not isinstance(config, OriginConfig)
        or (stage.name not in given and stage.type in _SELF_FED)
    ):
        return stage
    common = config.model_dump(mode="json", include=set(OriginConfig.model_fields) - {"rate_limit"})
    if isinstance(records := given.get(stage.name, []), list):
        columns = [column.dump() for column in config.declared_columns() or ()] or None
        return stage.but(type="inline", config={**common, "records": records, "columns": columns})
    options = stage.config if stage.type == "files.read" else common
    return stage.but(
        type="files.read", config={**options, "connection": None, "path": records, "follow": False}
    )


_SELF_FED = ("inline", "generate", "lifecycle")


def _watched(
    stage: PlannedStage, scratch: Path, folders: dict[Lane, Path], read: set[Lane], *, route: bool
) -> Iterator[PlannedStage]:
    """With `route`, a bad record is shown where it would fail the run. Events are kept if they are `read`."""

    def keeping(lane: Lane) -> dict[str, Json]:
        folders[lane] = scratch / str(len(folders))
        return {"path": str(folders[lane]), "includeMetadata": ["_hr_table", "_hr_op"]}

    config = config_of(stage)
    stage = stage.but(on_error="Route") if route or stage.on_error == "Discard" else stage
    if isinstance(config, DestinationConfig) and not config.ends_run():
        stage = stage.but(type="files.write", config=keeping(Lane(stage.name)))
    yield stage
    lanes = (Lane(stage.name, name) for name in (*config.lanes(), ERRORS))
    for lane in (each for each in lanes if each != Lane(stage.name, EVENTS) or each in read):
        yield PlannedStage(name=f"{lane} (copy)", type="files.write", config=keeping(lane), inputs=[lane])


def _read(folder: Path) -> Records:
    files = sorted(folder.glob("[!.]*.jsonl"))
    return [
        json.loads(line, parse_float=Decimal) for file in files for line in file.read_bytes().splitlines()
    ]
