"""The stages that read what a tap read."""

import re
from datetime import UTC, datetime

from headrace.api.model import Json
from headrace.importers.pipelinewise import systems
from headrace.importers.pipelinewise.masks import pointer
from headrace.importers.pipelinewise.tap import DATABASES, Feed, Table, Tap
from headrace.sql import identifier, literal
from headrace.translate import GapError

_DATABASE_TUNING = (
    "fastsync_parallelism filter_schemas filter_dbs export_batch_rows max_run_seconds limit itersize engine "
    "logical_poll_total_seconds break_at_end_lsn debug_lsn server_id tap_id insecure_mode tables"
)
_KAFKA_TUNING = (
    "max_runtime_ms consumer_timeout_ms session_timeout_ms heartbeat_interval_ms max_poll_interval_ms "
    "max_poll_records poll_empty_retry_wait_ms commit_interval_ms batch_size_rows batch_flush_interval_ms "
    "local_store_dir local_store_batch_size_rows debug_contexts client_id "
    "proto_classes_dir proto_classess_dir"
)
_TAKES_PROPERTIES = ("tap-github", "tap-jira", "tap-salesforce")
_FLATTENS = ("tap-salesforce", "tap-zendesk", "tap-zuora")
_EXTRA_SETTINGS: dict[str, dict[str, Json]] = {
    "tap-jira": {"user_agent": "Headrace"},
    "tap-salesforce": {"select_fields_by_default": True},
    "tap-zendesk": {"rate_limit": 1000, "max_workers": 10, "batch_size": 50},
}
# No object of S3 is older.
_FIRST_OBJECT = datetime(2006, 1, 1, tzinfo=UTC)


def read(tap: Tap, title: str, tables: list[Table], depth: int | None) -> Feed:
    """`depth` is data_flattening_max_level. Only a Singer tap has objects with a schema to go by."""
    if tap.type in DATABASES:
        return _database(tap, title, tables)
    if tap.type == "tap-kafka":
        return _kafka(tap, title, tables)
    if tap.type == "tap-s3-csv":
        return _csv(tap, title, *tables)
    return _singer(tap, title, tables, 10 if depth is None and tap.type in _FLATTENS else depth or 0)


def _database(tap: Tap, title: str, tables: list[Table]) -> Feed:
    type_, options = DATABASES[tap.type], tap.connection
    tap.tuning(options, _DATABASE_TUNING)
    config: dict[str, Json] = {"connection": systems.database(tap, type_, tap.id, options)}
    config["tables"] = [_entry(tap, each) for each in tables]
    if type_ == "mysql":
        config["useGtid"] = options.flag("use_gtid")
        if options.take("session_sqls"):
            tap.note("session_sqls is left out: sessions are in UTC, with Headrace's own time-outs")
    methods = {each.method for each in tables}
    if "LogBased" in methods and type_ == "snowflake":
        raise GapError("Snowflake has no log to read")
    if "LogBased" in methods:
        needs = "a slot of its own, for pgoutput" if type_ == "postgres" else "binlog_row_metadata = FULL"
        tap.note(f"LogBased needs {needs}, and also replicates TRUNCATE")
    if "FullTable" in methods and type_ == "snowflake":
        tap.note("FullTable replaces the target's rows, where PipelineWise kept those that were deleted")
    return Feed(tap.add(title, f"{type_}.read", [], config), tables)


def _entry(tap: Tap, table: Table) -> dict[str, Json]:
    name = f"{table.source_schema}.{table.name}"
    if re.search(r"[*?]", name) or "." in table.source_schema:
        raise GapError(f"the name {name} would be taken for a pattern, or split at another dot")
    entry = {"name": name, "method": table.method, "replicationKey": table.replication_key}
    return entry | {"where": _start(tap, table) if table.options.take("sync_start_from") else None}


def _start(tap: Tap, table: Table) -> str | None:
    """sync_start_from bounds only a copy, and `where` bounds all reading. These are the cases that agree."""
    start = table.options.section("sync_start_from")
    column, value = start.text("column"), start.optional("static_value")
    is_whole = table.method == "FullTable" and start.flag("drop_target_table")
    if value is not None and "\\" not in value and (is_whole or column == table.replication_key):
        quoted = f"`{column.replace('`', '``')}`" if tap.type == "tap-mysql" else identifier(column)
        return f"{quoted} >= {literal(value)}"
    if table.method != "FullTable" and tap.bookmark(table.stream):
        tap.note(f"{table.name} is past its sync_start_from, and a reset would copy all of it")
    else:
        reason = f"{table.name} would be copied whole: this sync_start_from has no counterpart"
        tap.gap(f"{table.name} start", reason, {"sync_start_from": start.values})
    return None


def _kafka(tap: Tap, title: str, tables: list[Table]) -> Feed:
    options = tap.connection
    tap.tuning(options, _KAFKA_TUNING)
    if len(tables) > 1:
        raise GapError("tap-kafka reads one topic, into one table")
    if options.optional("message_format") not in (None, "json"):
        raise GapError("only JSON messages are read, and no Protobuf")
    paths = options.section("primary_keys")
    keys = {name: f"message ->> {pointer(paths.text(name))}" for name in paths.values}
    envelope = {each: f"message_{each}" for each in ("partition", "offset", "timestamp")}
    if options.flag("use_message_key", default=True) and not keys:
        envelope["key"] = "message_key"
        tap.note(
            "without primary_keys, each row's key is that of its message, as in newer versions of tap-kafka"
        )
    start = options.optional("initial_start_time") or "latest"
    if tap.state is None:
        tap.note(f"without --state-dir the first run begins at {start}, whatever the group has committed")
    config = {
        "connection": systems.kafka(tap, options),
        "topic": options.text("topic"),
        "format": "text",
        "envelope": envelope,
        "startFrom": {"latest": "Latest", "earliest": "Earliest", "beginning": "Earliest"}.get(start, start),
        "consumerGroup": options.optional("group_id"),
    }
    fields = {"message": "CAST(message AS JSON)", "message_timestamp": "epoch_ms(message_timestamp)"} | keys
    lane = _compute(tap, "message", tap.add(title, "kafka.read", [], config), fields)
    return Feed(lane, tables, list(keys) or ["message_key"] * ("key" in envelope))


def _csv(tap: Tap, title: str, table: Table) -> Feed:
    options, mapping = tap.connection, table.options.section("s3_csv_mapping")
    tap.tuning(options, "fastsync_parallelism")
    pattern, prefix = mapping.text("search_pattern"), mapping.optional("search_prefix") or ""
    if re.search(r"[*?\[]", prefix):
        raise GapError("search_prefix has a character that a path takes for a wildcard")
    folder, _, rest = prefix.rpartition("/")
    since = _time(options.optional("start_date"))
    if carried := tap.bookmark(table.stream).get("modified_since"):
        since = _time(str(carried))
        tap.note(f"the bookmark of {table.name} is its modifiedAfter, which a reset does not undo")
    config = {
        "connection": systems.bucket(tap, tap.id, options, "bucket"),
        "path": f"{folder}/**" if folder else "**",
        "match": f"^(?={re.escape(prefix)}).*?(?:{pattern})" if rest else pattern,
        "modifiedAfter": since.isoformat().replace("+00:00", "Z") if since > _FIRST_OBJECT else None,
        "format": "csv",
        "delimiter": mapping.optional("delimiter") or ",",
        "skipRows": 0,
        "inferTypes": False,
    }
    fields = {"_sdc_source_bucket": literal(options.text("bucket")), "_sdc_source_file": "_hr_source"}
    keys = mapping.texts("key_properties")
    tap.refuse_unread(mapping, f"the s3_csv_mapping of {table.name}")
    tap.note("each column of a file is text, and there is no _sdc_source_lineno")
    if not keys and tap.options.flag("primary_key_required", default=True):
        tap.note(f"{table.name} has no key_properties, so its rows are appended; PipelineWise refused them")
    return Feed(
        _compute(tap, f"{title} origin", tap.add(title, "files.read", [], config), fields), [table], keys
    )


def _time(text: str | None) -> datetime:
    try:
        moment = datetime.fromisoformat(text) if text else _FIRST_OBJECT
    except ValueError:
        raise GapError("start_date or the bookmark is no time in ISO 8601") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC)


def _compute(tap: Tap, title: str, lane: str, fields: dict[str, str]) -> str:
    listed = [{"name": name, "expr": expr} for name, expr in fields.items()]
    return tap.add(title, "compute", [lane], {"fields": listed})


def _singer(tap: Tap, title: str, tables: list[Table], depth: int) -> Feed:
    tap.tuning(tap.connection, "fastsync_parallelism")
    extra = _EXTRA_SETTINGS.get(tap.type, {})
    config = {
        "command": tap.type,
        "connection": systems.generic(tap, tap.id, tap.connection),
        "settings": {key: each for key, each in extra.items() if key not in tap.connection.values},
        "catalog": "Properties" if tap.type in _TAKES_PROPERTIES else None,
        "streams": [
            {"name": each.stream, "method": each.method, "replicationKey": each.replication_key}
            for each in tables
        ],
        "flattenDepth": depth,
        "initialState": tap.state or None,
    }
    tap.note(f"the engine's image needs the program {tap.type}")
    if any(each.method == "FullTable" for each in tables):
        tap.note("a FullTable stream with versions replaces the target's rows, so deleted ones go")
    return Feed(tap.add(title, "singer.read", [], config), tables)
