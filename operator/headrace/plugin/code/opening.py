"""Starts users' code. Only an engine gets here."""

from contextlib import suppress
from typing import Any

from headrace.api.errors import StageError
from headrace.plugin.code.config import BaseCodeConfig
from headrace.plugin.code.faults import without_a_record
from headrace.plugin.code.groups import Aggregating, Joining, Reducing
from headrace.plugin.code.roles import Aggregator, BatchTransform, Code, Joiner, Reducer, Transform
from headrace.plugin.code.running import RunningCode
from headrace.plugin.code.transforms import EachBatch, EachRecord
from headrace.plugin.context import Context

_RUNNERS: dict[type[Code[Any]], type[RunningCode[Any]]] = {
    Transform: EachRecord,
    BatchTransform: EachBatch,
    Aggregator: Aggregating,
    Reducer: Reducing,
    Joiner: Joining,
}


def open_code(config: BaseCodeConfig, context: Context) -> RunningCode[Any]:
    with without_a_record(context):
        code = config.instantiate(context)
    running = _RUNNERS[config.outline().role](code, config, context)
    try:
        with without_a_record(context):
            code.start()
    except StageError:
        # What it had not yet opened may well fail to close.
        with suppress(StageError):
            running.close()
        raise
    return running
