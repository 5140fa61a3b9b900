"""Kafka, and web services."""

from urllib.parse import urlsplit

from headrace.api.model import Json
from headrace.importers.cdap.chain import Chain
from headrace.importers.cdap.schemas import Shape
from headrace.importers.cdap.storage import narrow
from headrace.importers.credentials import is_credential
from headrace.importers.draft import Credential
from headrace.translate import GapError

_ENVELOPE = {"keyField": "key", "partitionField": "partition", "offsetField": "offset"}
_STARTS = {"-1": "Latest", "-2": "Earliest"}


def read_kafka(chain: Chain) -> None:
    properties, is_streaming = chain.properties, chain.setting.export.is_streaming
    properties.refuse("partitions", "initialPartitionOffsets", "timeField", "maxNumberRecords")
    properties.raw("offsetDir", "tableName")
    envelope = {part: name for option, part in _ENVELOPE.items() if (name := properties.fixed(option))}
    schema = properties.schema() or Shape({"message": "BLOB"})
    body = Shape({name: type_ for name, type_ in schema.types.items() if name not in envelope.values()})
    format_ = properties.choice(
        "format", {"": "raw", "binary": "raw", "text": "text", "json": "json", "csv": ",", "tsv": "\t"}
    )
    properties.raw("initialOffset")
    config = {
        "connection": _kafka(chain),
        "topic": properties.text("topic"),
        "format": format_ if format_.isalpha() else "text",
        "columns": body.columns() if format_ == "json" else None,
        "envelope": envelope or None,
        "follow": is_streaming,
        "startFrom": properties.choice("defaultInitialOffset", _STARTS, "-1" if is_streaming else "-2"),
    }
    chain.add("kafka.read", config)
    chain.remark("its offsets are not carried over")
    if not format_.isalpha():
        chain.add(
            "parse", {"field": "message", "format": "csv", "delimiter": format_, "columns": body.columns()}
        )
    elif format_ != "json":
        if len(body.types) != 1:
            raise GapError("its schema must have one field for the message")
        chain.rename({"message": next(iter(body.types))})
    chain.shape = Shape(schema.types)


def write_kafka(chain: Chain) -> None:
    properties = chain.properties
    properties.choice("format", {"json": None}, "csv")
    compressions = {each: each for each in ("none", "gzip", "snappy")}
    narrow(chain)
    config = {
        "connection": _kafka(chain),
        "topic": properties.text("topic"),
        "keyField": properties.text("key") or None,
        "compression": properties.choice("compressionType", compressions, "none"),
    }
    chain.add("kafka.write", config)


def _kafka(chain: Chain) -> str:
    properties = chain.properties
    properties.refuse("principal", "keytabLocation", "kafkaProperties")
    if not (brokers := properties.items("brokers", "kafkaBrokers")):
        raise GapError("the export names no brokers")
    return chain.setting.migration.connection("kafka", "kafka", {"brokers": brokers})


def write_http(chain: Chain) -> None:
    properties = chain.properties
    properties.choice("messageFormat", {"json": None}, "json")
    properties.refuse("body", "oauth2Enabled")
    size = properties.number("batchSize") or 1
    is_array = properties.flag("writeJsonAsArray")
    narrow(chain)
    config = {
        "format": "json" if is_array else "single" if size == 1 else "jsonl",
        "maxRecords": size if is_array or size > 1 else None,
        "recordsField": (is_array and properties.text("jsonBatchKey")) or None,
    }
    chain.add("http.write", _request(chain) | config)


def call_back(chain: Chain) -> None:
    chain.properties.refuse("body")
    chain.remark("the request's body is the run's event, where CDAP sends none")
    chain.add("http.write", {**_request(chain), "format": "single"})


def _request(chain: Chain) -> dict[str, Json]:
    properties = chain.properties
    url, headers = properties.needed("url"), dict(properties.pairs("requestHeaders", "\n"))
    if any(is_credential(name, value) for name, value in headers.items()):
        raise GapError("a header holds a credential; give it to an http Connection as token or apiKey")
    properties.raw("connectTimeout", "readTimeout", "numRetries", "charset")
    config: dict[str, Json] = {"headers": headers or None}
    config["verifyTls"] = not properties.flag("disableSSLValidation")
    try:
        title = urlsplit(url).hostname or "http"
    except ValueError:
        raise GapError("its url is no URL") from None
    # A webhook's URL is often its credential.
    connection = chain.setting.migration.connection(title, "http", config, {"url": Credential(url)})
    methods = {each.lower(): each for each in ("POST", "PUT", "PATCH")}
    return {"connection": connection, "method": properties.choice("method", methods, "post")}
