"""Chooses streams and fields in the catalog that a tap's discovery prints."""

from collections.abc import Sequence
from dataclasses import dataclass

from headrace.api.errors import StageError
from headrace.api.model import Json
from headrace.api.wording import did_you_mean
from headrace.stages.connectors.singer.config import SingerRead, Stream
from headrace.stages.database.read_options import matches

FULL_TABLE = "FULL_TABLE"
_METHODS = {"FullTable": FULL_TABLE, "Incremental": "INCREMENTAL", "LogBased": "LOG_BASED"}


@dataclass(frozen=True)
class Choice:
    # The tap_stream_id, which is the table's name.
    name: str
    # None if the stream is not to be read.
    entry: Stream | None
    # As Singer spells it. None if no one has said.
    method: str | None = None
    # What else the tap's messages may call it.
    alias: str | None = None
    # What the catalog says of it, in the form of a SCHEMA message.
    described: Json = None

    @classmethod
    def unlisted(cls, name: str, config: SingerRead) -> "Choice":
        entry = config.entry_for(name)
        return cls(name, entry, _METHODS.get((entry and entry.method) or ""))


def select(streams: Sequence[dict[str, Json]], config: SingerRead) -> list[Choice]:
    """Marks the catalog's streams in place, in both the metadata and the older fields that some taps read."""
    names = [stream.get("tap_stream_id") or stream["stream"] for stream in streams]
    for entry in config.streams:
        if not any(matches(entry.name, name) for name in names):
            hint = did_you_mean(entry.name, names) or f"; it has {', '.join(sorted(names)[:20]) or 'none'}"
            message = f"{config.program} has no stream '{entry.name}'{hint}"
            raise StageError(message, reason="TableNotFound", retryable=True)
    return [_mark(name, stream, config.entry_for(name)) for name, stream in zip(names, streams, strict=True)]


def _mark(name: str, stream: dict[str, Json], entry: Stream | None) -> Choice:
    own = _metadata(stream, [])
    own["selected"] = stream.setdefault("schema", {})["selected"] = entry is not None
    if entry is None:
        return Choice(name, None, alias=stream.get("stream"))
    own |= entry.metadata
    if entry.replication_key:
        own["replication-key"] = stream["replication_key"] = entry.replication_key
    if entry.keys:
        own["table-key-properties"] = own["view-key-properties"] = stream["key_properties"] = entry.keys
    method = _method(name, stream, own, entry)
    # Database taps insist on a method. Others have their own, and do not always say which.
    own["replication-method"] = method or FULL_TABLE
    if method:
        stream["replication_method"] = method
    _mark_fields(name, stream, entry)
    keys = own.get("table-key-properties") or own.get("view-key-properties") or stream.get("key_properties")
    return Choice(
        name, entry, method, stream.get("stream"), {"schema": stream["schema"], "key_properties": keys}
    )


def _method(name: str, stream: dict[str, Json], own: dict[str, Json], entry: Stream) -> str | None:
    wanted = _METHODS.get(entry.method or ("Incremental" if entry.replication_key else ""))
    forced = own.get("forced-replication-method")
    forced = forced.get("replication-method") if isinstance(forced, dict) else forced
    if wanted and forced and wanted != forced:
        raise StageError(f"the tap reads '{name}' only by the method {forced}", reason="InvalidOption")
    return wanted or forced or own.get("replication-method") or stream.get("replication_method") or None


def _mark_fields(name: str, stream: dict[str, Json], entry: Stream) -> None:
    properties = stream["schema"].get("properties") or {}
    present = [*properties, *(column.name for column in entry.column_types)]
    # A misspelt excludeColumns would leak the field. What a pattern excludes need not be in each stream.
    excluded = [] if entry.is_pattern else entry.exclude_columns
    for field in filter(None, [*entry.columns, *excluded, *entry.keys, entry.replication_key]):
        if properties and field not in present:
            message = f"the stream '{name}' has no field '{field}'{did_you_mean(field, present)}"
            raise StageError(message, reason="ColumnNotFound")
    for field in properties:
        about = _metadata(stream, ["properties", field])
        by_default = about.get("selected-by-default") is not False and about.get("inclusion") != "unsupported"
        is_wanted = entry.reads(field) and (by_default or bool(entry.columns))
        about["selected"] = is_wanted or field == entry.replication_key


def _metadata(stream: dict[str, Json], breadcrumb: list[str]) -> dict[str, Json]:
    entries = stream["metadata"] = stream.get("metadata") or []
    found = next((each for each in entries if each.get("breadcrumb") == breadcrumb), None)
    if found is None:
        entries.append(found := {"breadcrumb": breadcrumb})
    about: dict[str, Json] = found.setdefault("metadata", {})
    return about
