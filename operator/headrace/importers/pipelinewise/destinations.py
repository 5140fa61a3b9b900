"""The stages that load what a target loaded."""

import re
from dataclasses import dataclass

from headrace.api.model import Json
from headrace.importers.pipelinewise import systems
from headrace.importers.pipelinewise.options import Options
from headrace.importers.pipelinewise.tap import Feed, Table, Tap
from headrace.translate import GapError

_DATABASES = {"target-postgres": "postgres", "target-snowflake": "snowflake"}
_TUNING = (
    "batch_size_rows parallelism parallelism_max max_parallelism flush_all_streams disable_table_cache "
    "temp_dir no_compression query_tag validate_records"
)
_STAGING = (
    "s3_bucket s3_key_prefix s3_acl s3_endpoint_url s3_region_name aws_endpoint_url aws_profile stage "
    "file_format client_side_encryption_master_key client_side_encryption_stage_object"
)
# PipelineWise overwrites a target's own values of these with the tap's, or with their defaults.
_OVERWRITTEN = (
    "hard_delete add_metadata_columns primary_key_required data_flattening_max_level schema_mapping "
    "default_target_schema default_target_schema_select_permissions"
)


@dataclass(frozen=True)
class SingerTarget:
    id: str
    type: str
    connection: Options


def write(tap: Tap, title: str, target: SingerTarget, feed: Feed) -> str:
    if found := target.connection.take(*_OVERWRITTEN.split()):
        tap.note(f"the target's {', '.join(found)} is left out: only the tap's counts in PipelineWise")
    if target.type in _DATABASES:
        return _database(tap, title, target, feed)
    return (_csv if target.type == "target-s3-csv" else _singer)(tap, title, target, feed)


def _has_metadata(tap: Tap) -> bool:
    return tap.options.flag("add_metadata_columns") | tap.options.flag("hard_delete", default=True)


def _database(tap: Tap, title: str, target: SingerTarget, feed: Feed) -> str:
    type_, options = _DATABASES[target.type], target.connection
    tap.tuning(options, _TUNING)
    if type_ == "snowflake" and options.take(*_STAGING.split(), *systems.AWS_KEYS.values()):
        tap.note("rows reach Snowflake through a temporary stage, so the S3 stage and its keys are left out")
    places = [_place(tap, type_, each) for each in feed.tables]
    config: dict[str, Json] = {"connection": systems.database(tap, type_, target.id, options)}
    if feed.tables[0].label is None:
        config |= places[0] | {"keys": feed.keys}
    else:
        config |= _mapping(feed.tables, places)
    config["deletes"] = "Hard" if tap.options.flag("hard_delete", default=True) else "Soft"
    config["sdcColumns"] = _has_metadata(tap)
    if type_ == "postgres":
        tap.note(
            "a new column keeps its source's type and case; PipelineWise chose wider ones, in lower case"
        )
    return tap.add(title, f"{type_}.write", [feed.lane], config)


def _place(tap: Tap, type_: str, table: Table) -> dict[str, Json]:
    indexes = [[name.strip() for name in each.split(",")] for each in table.options.texts("indices")]
    name = re.sub(r"[-.]", "_", table.name)
    if type_ == "postgres":
        grants = [each.lower() for each in table.grants]
        place = {"schema": table.target_schema.lower(), "table": name.lower()}
        return place | {"indexes": indexes, "grantSelect": grants}
    if indexes:
        tap.note(f"the indices of {table.name} are left out: Snowflake has none")
    return {"schema": table.target_schema, "table": name, "grantSelect": table.grants}


def _mapping(tables: list[Table], places: list[dict[str, Json]]) -> dict[str, Json]:
    """What all tables agree on is said once, and an entry says only what else there is to say."""
    shared = {
        key: places[0][key]
        for key in ("schema", "grantSelect")
        if all(each[key] == places[0][key] for each in places)
    }
    entries = []
    for table, place in zip(tables, places, strict=True):
        own = {key: each for key, each in place.items() if key not in shared and each}
        if own["table"] == (table.label or "").split(".", 1)[-1]:
            del own["table"]
        entries += [{"source": table.label, **own}] if own else []
    return shared | {"tables": entries}


def _csv(tap: Tap, title: str, target: SingerTarget, feed: Feed) -> str:
    options, (table,) = target.connection, feed.tables
    tap.tuning(options, _TUNING)
    if options.optional("quotechar") not in (None, '"'):
        raise GapError("CSV is written with double quotes only")
    if (options.optional("encryption_type") or "none").lower() != "none":
        raise GapError(
            "objects are not encrypted with a key of their own; set the bucket's default encryption"
        )
    options.take("encryption_key", "naming_convention")
    table.options.take("indices")
    is_changelog = table.method == "LogBased" and table.label is not None
    config = {
        "connection": systems.bucket(tap, target.id, options, "s3_bucket"),
        "path": (options.optional("s3_key_prefix") or "") + table.stream,
        "format": "csv",
        "delimiter": options.optional("delimiter"),
        "compression": "gzip" if (options.optional("compression") or "").lower() == "gzip" else None,
        "includeMetadata": ["_hr_op"] * is_changelog,
    }
    _has_metadata(tap)
    tap.note(
        "each table's files get a folder and Headrace's names, and no _sdc_ columns; _hr_op tells a delete"
    )
    return tap.add(title, "files.write", [feed.lane], config)


def _singer(tap: Tap, title: str, target: SingerTarget, feed: Feed) -> str:
    first = feed.tables[0]
    settings: dict[str, Json] = {
        "hard_delete": tap.options.flag("hard_delete", default=True),
        "add_metadata_columns": tap.options.flag("add_metadata_columns"),
        "primary_key_required": tap.options.flag("primary_key_required", default=True),
    }
    mapping: dict[str, Json] = {}
    for table in feed.tables:
        schema = re.split(r"[-.]", table.label or "")[0] if tap.has_schemas else table.source_schema
        place = {"target_schema": table.target_schema, "target_schema_select_permissions": table.grants}
        entry = mapping.setdefault(schema, place)
        if indices := table.options.texts("indices"):
            entry.setdefault("indices", {})[table.name] = indices
    if tap.has_schemas:
        settings["schema_mapping"] = mapping
    else:
        settings["default_target_schema"] = first.target_schema
        settings["default_target_schema_select_permissions"] = first.grants
    own = {key: each for key, each in target.connection.values.items() if key not in _OVERWRITTEN.split()}
    target.connection.take(*own)
    config = {
        "command": target.type,
        "connection": systems.generic(tap, target.id, Options(own, "db_conn")),
        "settings": settings,
        "stream": None if first.label else first.stream,
        "keys": feed.keys,
    }
    tap.note(f"the engine's image needs the program {target.type}")
    if any(each.method == "FullTable" for each in feed.tables):
        tap.note(f"there is no FastSync: unless {target.type} heeds ACTIVATE_VERSION, deleted rows stay")
    return tap.add(title, "singer.write", [feed.lane], config)
