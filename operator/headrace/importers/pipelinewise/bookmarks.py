"""The bookmarks of a state.json, as the offsets that `headrace offsets import` takes."""

import json
import re
from collections.abc import Mapping

from headrace.api.model import Json, digest
from headrace.importers.draft import Job, Stage
from headrace.importers.pipelinewise.tap import Table, Tap
from headrace.plugin.config import OriginConfig
from headrace.sql import identifier, literal
from headrace.stages.registry import connection_type, stage_type

_NATIVE = ("postgres.read", "mysql.read", "snowflake.read", "kafka.read")


def carry_over(tap: Tap, job: Job, origins: Mapping[str, list[Table]]) -> None:
    """The other origins have their bookmarks in their options."""
    offsets: dict[str, Json] = {}
    for stage in tap.pipeline.stages:
        if stage.type in _NATIVE and (source := _source(tap, stage)):
            splits = _splits(tap, job, stage, origins[stage.name])
            offsets |= {stage.name: {"source": source, "splits": splits}} if splits else {}
    if offsets:
        name = f"{job.name}.offsets"
        tap.source.files[name] = json.dumps({"formatVersion": 1, "origins": offsets}, indent=2) + "\n"
        job.spec["state"] = "Stopped"
        tap.note(f"the Job is Stopped: run `headrace offsets import {job.name} {name}`, and then start it")


def _source(tap: Tap, stage: Stage) -> str | None:
    connection = tap.migration.connections[stage.config["connection"]]
    try:
        config = stage_type(stage.type).model_validate(_stated(stage.config))
        opened = connection_type(connection.type).model_validate(_stated(connection.config))
    except ValueError:
        # Validation will report it.
        return None
    assert isinstance(config, OriginConfig)
    return config.source({connection.name: opened})


def _stated(options: Mapping[str, Json]) -> dict[str, Json]:
    return {key: each for key, each in options.items() if each is not None}


def _splits(tap: Tap, job: Job, stage: Stage, tables: list[Table]) -> dict[str, Json]:
    if stage.type == "kafka.read":
        return _partitions(tap, stage.config["topic"])
    splits = {each.label or "": found for each in tables if (found := _incremental(tap, each))}
    logged = [each for each in tables if each.method == "LogBased"]
    if logged and stage.type == "postgres.read":
        splits |= _slot(tap, f"{job.name}-{stage.name}", logged)
    elif logged:
        splits |= _binlog(tap, logged)
    carried = {*splits, *splits.get("binlog", {}).get("tables", ())}
    for table in tables:
        if table.method != "FullTable" and table.label not in carried:
            tap.note(f"{table.label} has no bookmark that fits, so it is copied whole")
    return splits


def _partitions(tap: Tap, topic: str) -> dict[str, Json]:
    marks = [each for each in tap.bookmark(topic).values() if _has(each, partition=int, offset=int)]
    if not marks:
        tap.note(f"{topic} has no bookmark with an offset, so it is read from startFrom")
    return {f"{topic}/{each['partition']}": each["offset"] + 1 for each in marks}


def _incremental(tap: Tap, table: Table) -> dict[str, Json] | None:
    mark, key = tap.bookmark(table.stream), table.replication_key
    value = mark.get("replication_key_value")
    if not key or mark.get("replication_key", key) != key or value is None or isinstance(value, dict | list):
        return None
    text = re.sub(r"(T[0-9:.]+)\+00:00$", r"\1Z", str(value)) if tap.type == "tap-mysql" else str(value)
    # No row counts as seen, so those at the bookmark come again, as they do in PipelineWise.
    return {"replicationKey": key, "bookmark": text, "floor": text, "seen": {}}


def _binlog(tap: Tap, tables: list[Table]) -> dict[str, Json]:
    marks = {each.label: tap.bookmark(each.stream) for each in tables}
    marks = {name: each for name, each in marks.items() if _has(each, log_file=str, log_pos=int)}
    if not marks:
        return {}
    # The tables that are further on get some changes again, and end up the same.
    _, file, offset = min(
        (len(each["log_file"]), each["log_file"], each["log_pos"]) for each in marks.values()
    )
    tap.note("the binary log must have had binlog_row_metadata = FULL since the oldest bookmark")
    if tap.connection.flag("use_gtid"):
        tap.note("a bookmark is a file and an offset, so useGtid has no effect until the Job is reset")
    progress = {name: {"needs": None, "handedOver": True} for name in marks}
    return {"binlog": {"position": {"file": file, "offset": offset}, "tables": progress}}


def _slot(tap: Tap, title: str, tables: list[Table]) -> dict[str, Json]:
    """PipelineWise's slot is for wal2json. So ours is made beside it, before its last run."""
    slot = f"headrace_{tap.pipeline.name.replace('-', '_')[:40]}_{digest(title)[-8:]}"
    listed = ", ".join(f"ONLY {identifier(each.source_schema)}.{identifier(each.name)}" for each in tables)
    name = f"{title}.handover.sql"
    tap.source.files[name] = (
        f"CREATE PUBLICATION {slot} FOR TABLE {listed} WITH (publish_via_partition_root = true);\n"
        f"SELECT pg_create_logical_replication_slot({literal(slot)}, 'pgoutput');\n"
    )
    tap.note(
        f"the bookmarks of LogBased hold only if {name} was run on the source before PipelineWise's last "
        "run; if not, do so, and import again. Afterwards drop PipelineWise's slot, which retains WAL"
    )
    marks = {each.label or "": tap.bookmark(each.stream) for each in tables}
    # A table that has an xmin is in the midst of its copy.
    places = {
        name: each["lsn"] for name, each in marks.items() if _has(each, lsn=int) and not each.get("xmin")
    }
    if not places:
        return {}
    high, low = divmod(min(places.values()), 2**32)
    log = {"slot": slot, "publication": None, "lsn": f"{high:X}/{low:X}"}
    return {"(log)": log, **{name: {"handedOver": slot} for name in places}}


def _has(mark: Json, **kinds: type) -> bool:
    return isinstance(mark, dict) and all(type(mark.get(key)) is kind for key, kind in kinds.items())
