"""Sources and sinks of files: on a disk, in S3 and in Google Cloud Storage."""

import re
from pathlib import PurePosixPath

from headrace.api.model import Json
from headrace.importers.cdap.chain import Chain
from headrace.importers.cdap.schemas import ABSENT, Shape
from headrace.importers.draft import Credential
from headrace.translate import GapError
from headrace.translate.java import unescaped
from headrace.translate.jexl.values import Value
from headrace.translate.quoting import escaped

_DELIMITERS = {"csv": ",", "tsv": "\t", "delimited": ","}
_FORMATS = {"json": "jsonl", "avro": "avro", "parquet": "parquet", **dict.fromkeys(_DELIMITERS, "csv")}
_ADDRESS = re.compile(r"(\w+)://([^/]*)/?(.*)", re.DOTALL)
_BUCKETS = {"gcs": "gs", "s3": "s3"}
# No line of text holds it, so a line is one field.
_NO_DELIMITER = "\x1f"


def read(chain: Chain) -> None:
    properties = chain.properties
    properties.refuse("encrypted", "override", "maxRecords", "timeTable", "inputFormatClass")
    if properties.fixed("fileRegex") not in ("", ".*"):
        raise GapError("fileRegex is not translated; write the path as a glob")
    if "record.delimiter" in properties.values.get("fileSystemProperties", ""):
        raise GapError("a record delimiter in fileSystemProperties is not translated")
    format_ = properties.choice("format", {**_FORMATS, "text": "text", "blob": "blob"}, "text")
    config = _place(chain)
    has_schema = "${" not in chain.macros.filled(properties.raw("schema"))
    schema = properties.schema() if has_schema or format_ == "csv" else None
    path_field = properties.fixed("pathField")
    types = {name: type_ for name, type_ in (schema.types if schema else {}).items() if name != path_field}
    if (encoding := properties.fixed("fileEncoding")).upper() not in ("", "UTF-8"):
        config["encoding"] = encoding
    is_streaming = chain.setting.export.is_streaming
    config |= {"follow": True} if is_streaming else {"read": "All"}
    if not properties.flag("recursive") and not re.search(r"[.*]", PurePosixPath(config["path"]).name):
        chain.remark(
            "if its path is a folder, the folders in it are read too; end it in /* to leave them out"
        )
    if format_ in ("text", "blob"):
        _read_raw(chain, config, format_, types or {"offset": "BIGINT", "body": "VARCHAR"})
    else:
        chain.shape = Shape(types, is_open=not types)
        if format_ == "csv":
            config |= _read_delimited(chain)
        chain.add("files.read", {**config, "format": format_, "columns": chain.shape.columns() or None})
    if path_field:
        only_name = properties.flag("filenameOnly")
        chain.set(path_field, Value("parse_filename(_hr_source)" if only_name else "_hr_source"))
        if not only_name:
            chain.remark(f"{path_field} holds the file's path without a scheme or a bucket")


def _read_delimited(chain: Chain) -> dict[str, Json]:
    if chain.shape.is_open:
        raise GapError("it has no schema to name its columns")
    return {
        "delimiter": _delimiter(chain),
        "header": False,
        "skipRows": int(chain.properties.flag("skipHeader")),
        "quote": '"' if chain.properties.flag("enableQuotedValues") else "",
        "shortRows": "Pad",
    }


def _read_raw(chain: Chain, config: dict[str, Json], format_: str, types: dict[str, str]) -> None:
    """The format stays `text` or `blob` until `as_lines`, so that a recipe can still have them parsed."""
    chain.shape = Shape({name: "VARCHAR" if name == "body" else ABSENT for name in types})
    if format_ == "blob":
        chain.shape.types["body"] = "BLOB"
    skips = chain.properties.flag("skipHeader")
    chain.add("files.read", {**config, "format": format_, "skipRows": 1 if skips else None})


def as_lines(config: dict[str, Json]) -> None:
    """For an origin of raw files that no recipe has taken over. Raises GapError."""
    if config.get("format") == "blob":
        raise GapError("no stage reads a whole file as one value; give files.read the files' format")
    if config.get("format") == "text":
        body = [{"name": "body", "type": "VARCHAR"}]
        config |= {"format": "csv", "delimiter": _NO_DELIMITER, "quote": "", "header": False, "columns": body}
        config["skipRows"] = config["skipRows"] or 0


def write(chain: Chain) -> None:
    properties = chain.properties
    properties.refuse("cmekKey", "enableEncryption", "outputFileNameBase")
    implied = next((each for each in ("avro", "parquet") if each in chain.node.plugin.lower()), "json")
    config = {**_place(chain), "format": properties.choice("format", _FORMATS, implied)}
    if suffix := properties.fixed("suffix").strip():
        is_day = suffix == "yyyy-MM-dd"
        folder = "${run.date}" if is_day else "${run.scheduledTime}"
        config["path"] = f"{config['path'].rstrip('/')}/{folder}"
        if not is_day:
            chain.remark(f"each run's folder is named like 2026-03-01T04:30:00Z, in place of {suffix}")
    if config["format"] == "csv":
        config |= {"delimiter": _delimiter(chain), "header": properties.flag("writeHeader")}
    narrow(chain)
    chain.add("files.write", config)


def write_dataset(chain: Chain) -> None:
    """A file set that CDAP keeps becomes a folder."""
    properties, is_snapshot = chain.properties, chain.node.plugin.startswith("Snapshot")
    properties.raw("compressionCodec")
    path = properties.text("basePath") or properties.text("name")
    properties.raw("name")
    chain.remark(
        "the dataset is a plain folder here" + ("" if is_snapshot else ", with one in it for each run")
    )
    narrow(chain)
    config = {
        "connection": _volume(chain),
        "path": path.lstrip("/") + ("" if is_snapshot else "/${run.scheduledTime}"),
        "format": "avro" if "Avro" in chain.node.plugin else "parquet",
        "mode": "Replace" if is_snapshot else None,
    }
    chain.add("files.write", config)


def narrow(chain: Chain) -> None:
    """A sink's own schema may leave fields out."""
    if "${" in chain.macros.filled(chain.properties.raw("schema")):
        chain.remark("its schema is a macro without a value, so all fields are written")
    elif (schema := chain.properties.schema()) and list(schema.types) != list(chain.shape.types):
        chain.keep(schema.types)
    if absent := [name for name, type_ in chain.shape.types.items() if type_ == ABSENT]:
        chain.remark(f"the origin does not give {', '.join(absent)} here, so that is null or left out")


def _delimiter(chain: Chain) -> str:
    format_, given = chain.properties.fixed("format").lower(), chain.properties.text("delimiter")
    return unescaped(given) if format_ == "delimited" and given else _DELIMITERS[format_]


def _place(chain: Chain) -> dict[str, Json]:
    properties = chain.properties
    path = properties.raw("path", "basePath").strip()
    scheme = next((it for name, it in _BUCKETS.items() if chain.node.plugin.lower().startswith(name)), None)
    if not path:
        raise GapError("path is not set")
    if not _ADDRESS.match(path):
        # A bucket belongs to the Connection, and so cannot be a parameter.
        path = chain.macros.filled(path) if scheme or "://" in chain.macros.filled(path) else path
        path = f"{scheme}://{path}" if scheme and not _ADDRESS.match(path) else path
    if not (found := _ADDRESS.match(path)) or found[1] == "file":
        local = chain.macros.text(re.sub(r"^file:(//)?", "", path))
        connection = _volume(chain)
        return {"connection": connection, "path": local.lstrip("/") if connection else local}
    if found[1] not in ("gs", "s3", "s3a", "s3n"):
        raise GapError(f"there is no stage for {found[1]}:// paths")
    bucket, _, folder = chain.macros.fixed(found[2], "a bucket").partition("/")
    key = "/".join(filter(None, [escaped(folder), chain.macros.text(found[3])]))
    return {"connection": _bucket(chain, bucket, is_google=found[1] == "gs"), "path": key or "."}


def _bucket(chain: Chain, bucket: str, *, is_google: bool) -> str:
    properties = chain.properties
    properties.raw("connection", "bucket")
    config: dict[str, Json] = {"bucket": bucket, "region": properties.fixed("region") or None}
    keys = {
        "accessKeyId": properties.credential("accessID"),
        "secretAccessKey": properties.credential("accessKey"),
    }
    if is_google:
        chain.remark("Cloud Storage is reached by its S3 interface, which needs an HMAC key")
        config["endpoint"] = "https://storage.googleapis.com"
        keys = dict.fromkeys(keys, Credential(origin="an HMAC key of the service account"))
    elif properties.fixed("authenticationMethod").upper() == "IAM":
        keys = {}
    elif properties.raw("sessionToken"):
        keys["sessionToken"] = properties.credential("sessionToken")
    return chain.setting.migration.connection(bucket, "s3", config, keys)


def _volume(chain: Chain) -> str | None:
    return chain.setting.migration.local_disk(chain.setting.volume, chain.remark)
