"""Destinations of files and messages."""

import re
from dataclasses import replace

from headrace.api.model import Json
from headrace.importers.names import slug, unused
from headrace.importers.streamsets import formats, systems
from headrace.importers.streamsets.chain import Chain
from headrace.importers.streamsets.options import about
from headrace.translate import GapError
from headrace.translate.parsing import Call, walk
from headrace.translate.streamsets import times
from headrace.translate.streamsets.syntax import parse
from headrace.translate.streamsets.values import Value

_SEGMENT = re.compile(r"""(?:\$\{(?:'[^']*'|"[^"]*"|[^}'"])*\}|[^/])+""")
_CLOCK = {"YYYY": "yyyy", "YY": "yy", "MM": "MM", "DD": "dd", "hh": "HH", "mm": "mm", "ss": "ss"}
_VARIES = re.compile(r"record:|time:|^(YYYY|YY|MM|DD|hh|mm|ss|every)$")


def _send(chain: Chain, type_: str, config: dict[str, Json]) -> None:
    if chain.flow.is_events:
        chain.remark("events have Headrace's fields")
    if chain.flow.is_changelog:
        chain.remark("each change is written as its row, with _hr_table and _hr_op")
        config["includeMetadata"] = ["_hr_table", "_hr_op"]
    chain.drop_carriers()
    chain.add(type_, config)


def _folders(chain: Chain, template: str, time_option: str) -> tuple[str, list[str]]:
    """The part of a folder's template that is the same for all records, and a field for each level below."""
    segments = _SEGMENT.findall(template)
    with about(template):
        varying = (at for at, each in enumerate(segments) if _varies(each))
        first = next(varying, len(segments))
        fixed = "/" * template.startswith("/") + "/".join(segments[:first])
        folder = chain.options.parameters.template(fixed, chain.remark)
    time, zone = (
        chain.options.written(time_option) or "${time:now()}",
        chain.options.fixed("timeZoneID") or "UTC",
    )
    names: list[str] = []
    for segment in segments[first:]:
        field = re.search(r"""record:\w+\(['"]([^'"]*)""", segment)
        word = slug(field[1]).replace("-", "_") if field else "time" if _varies(segment) else "name"
        names.append(unused(f"by_{word}", names, "_"))
        chain.compute(names[-1], _folder_name(chain, segment, chain.value(time), zone))
    if names:
        chain.remark(f"its folders are named as partitions, such as {names[0]}=VALUE")
    return folder, names


def _varies(segment: str) -> bool:
    return any(isinstance(each, Call) and _VARIES.search(each.function) for each in walk(*parse(segment)))


def _folder_name(chain: Chain, segment: str, moment: Value, zone: str) -> str:
    pattern = re.sub(r"\$\{(\w+)\(\)\}", lambda found: _CLOCK.get(found[1], found[0]), segment)
    if re.fullmatch(r"[-_. ]*(\$\{\w+\(\)\}[-_. ]*)+", segment) and "$" not in pattern:
        return times.printed(chain, moment, pattern, zone).sql
    clock = {name: times.printed(chain, moment, each, zone) for name, each in _CLOCK.items()}
    return replace(chain, in_hand=clock).value(segment).as_text()


def _files(chain: Chain, connection: str | None, folder: str, levels: list[str], *, is_gzip: bool) -> None:
    chain.flow = replace(chain.flow, carriers=(carriers := chain.flow.carriers) | set(levels))
    config = formats.for_writing(chain)
    chain.flow = replace(chain.flow, carriers=carriers)
    is_text = config["format"] not in ("avro", "parquet")
    config |= {"partitionBy": levels, "compression": "gzip" if is_gzip and is_text else None}
    chain.options.pass_over("uniquePrefix|fileName|lateRecords|keyEl|rollHeader|hdfsPerm|skipOld|maxRecords")
    chain.remark("files get names of Headrace's, and a new one starts at each checkpoint")
    _send(chain, "files.write", {"connection": connection, "path": folder, **config})


def local_files(chain: Chain) -> None:
    options = chain.options
    options.refuse("dirPathTemplateInHeader", "permissionEL")
    options.only("fileType", "TEXT")
    template = options.written("dirPathTemplate")
    # A parameter often holds the whole template.
    if (name := re.fullmatch(r"\$\{(\w+)\}", template)) and "${" in str(
        options.parameters.values.get(name[1])
    ):
        template = str(options.parameters.values[name[1]])
    folder, levels = _folders(chain, template, "timeDriver")
    options.parameters.needed |= set(re.findall(r"^\$\{(\w+)\}$", folder))
    is_gzip = options.only("compression", "NONE", "GZIP") == "GZIP"
    _files(chain, systems.volume(chain), folder, levels, is_gzip=is_gzip)


def s3(chain: Chain) -> None:
    options = chain.options
    options.refuse("addTags")
    connection, prefix = systems.bucket(chain)
    folder, levels = _folders(chain, options.written("partitionTemplate"), "timeDriverTemplate")
    path = "/".join(each for each in (prefix, folder.strip("/")) if each) or "."
    options.pass_over("tmConfig|s3ACLType")
    _files(chain, connection, path, levels, is_gzip=options.flag("compress"))


def error_files(chain: Chain) -> None:
    config = {"connection": systems.volume(chain), "path": chain.options.needed("directory")}
    chain.options.pass_over("")
    chain.add("files.write", config)


def kafka(chain: Chain) -> None:
    options = chain.options
    options.refuse("runtimeTopicResolution", "sendResponseToOrigin")
    options.only("valueSerializer", "DEFAULT")
    is_errors = chain.node.kind.startswith("ToError")
    config: dict[str, Json] = {} if is_errors else formats.for_sending(chain)
    strategy = options.only("partitionStrategy", "ROUND_ROBIN", "RANDOM", "DEFAULT")
    key = options.written("partition" if strategy == "DEFAULT" else "stringMessageKey")
    if key and "kafkaMessageKey" not in key:
        if not (field := chain.value(key).sql).isidentifier() or field in chain.flow.carriers:
            raise GapError(
                "its message key is not a field of the record; compute one, and name it in keyField"
            )
        config["keyField"] = field
    elif "kafkaMessageKey" in chain.flow.attributes:
        raise GapError("its message key is a header attribute; put it in a field, and name that in keyField")
    connection = systems.kafka(chain, options.pairs("kafkaProducerConfigs"))
    options.pass_over("topicExpression|topicWhiteList|partition$|MessageKey|messageKeyF|keySer|responseConf")
    options.pass_over("[fF]ormat" if is_errors else "^$")
    _send(chain, "kafka.write", {"connection": connection, "topic": options.needed("topic"), **config})


def rabbit(chain: Chain) -> None:
    options = chain.options
    options.refuse("setAMQPMessageProperties")
    exchanges = [each for each in options.entries("exchanges") if each.written("name")]
    if len(exchanges) > 1:
        raise GapError("it publishes to several exchanges; use a stage for each")
    queue = options.needed("queue.name")
    config: dict[str, Json] = {"queue": queue}
    for each in exchanges:
        config = {"exchange": each.needed("name"), "routingKey": each.template("routingKey") or queue}
    options.pass_over(r"queue\.|basicProperties")
    _send(chain, "amqp.write", {"connection": systems.amqp(chain), **config, **formats.for_sending(chain)})


def http_client(chain: Chain) -> None:
    options = chain.options
    options.only("dataFormat", "JSON")
    options.refuse("sendResponseToOrigin")
    batched = "json" if options.fixed("jsonMode") == "ARRAY_OBJECTS" else "jsonl"
    config = {
        **systems.http(chain),
        "method": options.only("httpMethod", "POST", "PUT", "PATCH"),
        "format": batched if options.flag("singleRequestPerBatch") else "single",
    }
    options.pass_over("FormatConfig|responseConf|methodExpression|rateLimit")
    _send(chain, "http.write", config)
