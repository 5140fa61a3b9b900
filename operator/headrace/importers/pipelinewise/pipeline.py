"""One tap and its target as a Pipeline and a Job."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from headrace.api.model import Json
from headrace.importers.draft import Job
from headrace.importers.pipelinewise import bookmarks, destinations, masks, origins, systems
from headrace.importers.pipelinewise.destinations import SingerTarget
from headrace.importers.pipelinewise.tap import Feed, Table, Tap
from headrace.translate import GapError

_TUNING = (
    "parallelism parallelism_max flush_all_streams split_large_files split_file_chunk_size_mb "
    "split_file_max_chunks"
)
_DEFAULT_BATCH = 20_000
_LARGEST_BATCH = 1_000_000


def translate(
    tap: Tap, find_target: Callable[[], SingerTarget], schedule: str | None, *, has_alerts: bool
) -> None:
    job = tap.migration.add_job(tap.source, tap.pipeline)
    try:
        tables = list(tap.tables())
        depth = tap.options.number("data_flattening_max_level")
        _check(tables)
    except GapError as error:
        tap.gap("source", str(error), tap.options.values | {"db_conn": systems.shown(tap.connection.values)})
        return
    target: SingerTarget | GapError
    try:
        target = find_target()
    except GapError as error:
        target = error
    # Files hold one table each, so such a table has an origin and a destination to itself.
    is_apart = tap.type == "tap-s3-csv" or (
        isinstance(target, SingerTarget) and target.type == "target-s3-csv"
    )
    read: dict[str, list[Table]] = {}
    for group in [[each] for each in tables] if is_apart else [tables]:
        title = f"{group[0].name} " * is_apart
        before = len(tap.pipeline.stages)
        feed = _read(tap, title.strip() or "source", group, depth)
        read |= {each.name: group for each in tap.pipeline.stages[before:]}
        feed.lane = masks.mask(tap, f"{title}mask", feed)
        _write(tap, f"{title}load", target, feed)
        made = [f"{tap.pipeline.name}/{each.name}" for each in tap.pipeline.stages[before:]]
        for _ in group:
            tap.source.count("tables", True, made)
    for table in tables:
        tap.refuse_unread(table.options, f"the table {table.name}")
    tap.refuse_unread(tap.connection, "the tap's db_conn")
    if isinstance(target, SingerTarget):
        tap.refuse_unread(target.connection, "the target's db_conn")
    _describe(tap, job, schedule, has_alerts=has_alerts)
    tap.refuse_unread(tap.options, "the tap")
    if tap.state is not None:
        bookmarks.carry_over(tap, job, read)


def _check(tables: list[Table]) -> None:
    streams = [each.stream for each in tables]
    if not streams:
        raise GapError("it has no tables")
    if len(set(streams)) < len(streams):
        raise GapError(f"{next(each for each in streams if streams.count(each) > 1)} is listed twice")


def _read(tap: Tap, title: str, tables: list[Table], depth: int | None) -> Feed:
    try:
        return origins.read(tap, title, tables, depth)
    except GapError as error:
        tap.connection.take(*tap.connection.values)
        for table in tables:
            table.options.take("s3_csv_mapping", "sync_start_from")
        listed = [{"source_schema": each.source_schema, **each.options.values} for each in tables]
        original = {"type": tap.type, "db_conn": systems.shown(tap.connection.values), "tables": listed}
        return Feed(tap.gap(title, str(error), original), tables)


def _write(tap: Tap, title: str, target: SingerTarget | GapError, feed: Feed) -> None:
    original: dict[str, Json] = {"target": tap.options.values.get("target")}
    try:
        if isinstance(target, GapError):
            raise target
        original |= {"type": target.type, "db_conn": systems.shown(target.connection.values)}
        destinations.write(tap, title, target, feed)
    except GapError as error:
        if isinstance(target, SingerTarget):
            target.connection.take(*target.connection.values)
        for key in tap.options.take("hard_delete", "add_metadata_columns"):
            original[key] = tap.options.values[key]
        original["tables"] = [
            {"table_name": each.name, "target_schema": each.target_schema, "grants": each.grants}
            | {key: each.options.values[key] for key in each.options.take("indices")}
            for each in feed.tables
        ]
        tap.gap(title, str(error), original, feed.lane)


@contextmanager
def _option(tap: Tap, key: str) -> Iterator[None]:
    try:
        yield
    except GapError as error:
        tap.options.take(key)
        tap.gap(key, str(error), {key: tap.options.values.get(key)})


def _describe(tap: Tap, job: Job, schedule: str | None, *, has_alerts: bool) -> None:
    options, spec = tap.options, tap.pipeline.spec
    name, owner = (options.values.get(key) for key in ("name", "owner"))
    parts = [
        name if isinstance(name, str) else "",
        f"(owner: {owner})" if owner and isinstance(owner, str) else "",
    ]
    spec["description"] = " ".join(filter(None, parts)) or None
    # Values are always checked, and a buffer's size is the engine's own affair.
    options.take("name", "owner", "target", "validate_records", "stream_buffer_size", "primary_key_required")
    tap.tuning(options, _TUNING)
    with _option(tap, "batch_size_rows"):
        if (rows := options.number("batch_size_rows")) not in (None, _DEFAULT_BATCH):
            spec["batch"] = {"size": min(rows or 1, _LARGEST_BATCH)}
    with _option(tap, "batch_wait_limit_seconds"):
        if wait := options.number("batch_wait_limit_seconds"):
            job.spec["checkpointInterval"] = f"{wait}s"
    with _option(tap, "sync_period"):
        if cron := options.optional("sync_period") or schedule:
            job.spec["schedule"] = {"cron": cron}
        else:
            tap.note("the files have no schedule, so the Job runs once; --schedule gives it one")
    with _option(tap, "archive_load_files"):
        options.take("archive_load_files_s3_bucket", "archive_load_files_s3_prefix")
        if options.flag("archive_load_files"):
            raise GapError("load files are not archived; add a files.write stage beside the destination")
    with _option(tap, "send_alert"):
        has_channel = bool(options.take("slack_alert_channel"))
        if options.flag("send_alert", default=True) and (has_alerts or has_channel):
            tap.note("alert handlers are not carried over; a DataSLA on the Job sends alerts")
