"""Origins of files, messages, sockets and written data."""

import re
from dataclasses import replace

from headrace.api.model import Json
from headrace.api.plan import EVENTS
from headrace.importers.draft import Credential
from headrace.importers.names import escaped_throughout
from headrace.importers.streamsets import formats, systems
from headrace.importers.streamsets.chain import Chain
from headrace.importers.streamsets.flow import Flow
from headrace.translate import GapError
from headrace.translate.streamsets.values import Value

_FILE = Value("_hr_source", "text")
_OF_FILES = {"file": _FILE, "filename": Value("parse_filename(_hr_source)", "text"), "Name": _FILE}
_LINE_FEEDS = ("\\u000A", "\\u000a", "\\n", "\n")
_OF_SYSLOG = {
    "facility": Value("facility", "number"),
    "severity": Value("severity", "number"),
    "priority": Value("(facility * 8 + severity)", "number"),
    "host": Value("host", "text"),
    "timestamp": Value('epoch_ms("timestamp")', "number"),
}


def add_origin(chain: Chain, type_: str, config: dict[str, Json], *, can_follow: bool = True) -> None:
    setting = chain.setting
    follows = can_follow and setting.follows
    if setting.starts_over and follows:
        raise GapError("the finisher resets its offset, but not at the end of its input")
    common = {"follow": follows or None, "read": "All" if setting.starts_over else None}
    chain.add(type_, {**config, **common, "rateLimit": setting.rate_limit or None})


def _files(chain: Chain, connection: str | None, path: str) -> None:
    chain.options.refuse("initialFileToProcess")
    for option in ("postProcessing", "errorHandlingOption"):
        if chain.options.fixed(option) not in ("", "NONE"):
            chain.remark("files stay where they are; the Checkpoint knows which have been read")
    chain.options.pass_over(r"archiv|[eE]rrorConfig|errorArchive|postProcess|retention|allowLate|Delay")
    chain.options.pass_over("useLastModified|objectOrdering|enableMetaData")
    add_origin(chain, "files.read", {"connection": connection, "path": path, **formats.for_files(chain)})
    formats.shape_lines(chain)
    chain.flow = replace(chain.flow, attributes=_OF_FILES)


def directory(chain: Chain) -> None:
    options = chain.options
    options.only("pathMatcherMode", "GLOB")
    if re.search(r"(?<!\$)\{", pattern := options.needed("filePattern")):
        raise GapError("its pattern has {alternatives}, which a path here cannot")
    below = "**/" * options.flag("processSubdirectories")
    _files(chain, systems.volume(chain), f"{options.needed('spoolDir').rstrip('/')}/{below}{pattern}")


def file_tail(chain: Chain) -> None:
    entries = chain.options.entries("fileInfos")
    if len(entries) != 1 or "${PATTERN}" in entries[0].written("fileFullPath"):
        raise GapError("it is translated only for one path without ${PATTERN}; write a glob for files.read")
    entries[0].refuse("firstFile")
    chain.options.refuse("multiLineMainPattern")
    chain.options.pass_over("validatePath")
    _files(chain, systems.volume(chain), entries[0].needed("fileFullPath"))
    # Its second output tells of files, and is mostly thrown away.
    chain.lanes = ["", EVENTS]
    chain.remark("its second output has Headrace's events")


def s3(chain: Chain) -> None:
    connection, folder = systems.bucket(chain)
    _files(chain, connection, f"{folder}/{chain.options.needed('prefixPattern', 'filePattern')}".lstrip("/"))


def raw_data(chain: Chain) -> None:
    options = chain.options
    options.refuse("eventData")
    if not options.flag("stopAfterFirstBatch"):
        chain.remark("its records are emitted once, and not over and over")
    add_records(chain, formats.records_in(options, options.written("rawData")))
    formats.shape_lines(chain)


def add_records(chain: Chain, records: list[Json]) -> None:
    if not all(isinstance(each, dict) for each in records):
        raise GapError("its records are not objects")
    add_origin(chain, "inline", {"records": escaped_throughout(records)}, can_follow=False)
    chain.stages[-1].config["read"] = "All"


def _messages(chain: Chain, type_: str, config: dict[str, Json], *, can_follow: bool = True) -> None:
    add_origin(chain, type_, {**config, **formats.for_messages(chain)}, can_follow=can_follow)
    formats.shape_messages(chain)


def kafka(chain: Chain) -> None:
    options = chain.options
    options.only("keyCaptureMode", "NONE")
    options.only("valueDeserializer", "DEFAULT")
    options.refuse("timestampsEnabled")
    properties = options.pairs("kafkaConsumerConfigs", "kafkaOptions")
    reset = (
        properties.pop("auto.offset.reset", "").upper() or options.fixed("kafkaAutoOffsetReset") or "LATEST"
    )
    if reset not in ("EARLIEST", "SMALLEST", "LATEST", "LARGEST"):
        raise GapError(f"its first offset is by {reset}; set startFrom")
    topics = [options.parameters.template(each, chain.remark) for each in options.texts("topicList")]
    config = {
        "connection": systems.kafka(chain, properties),
        **({"topics": topics} if topics else {"topic": options.needed("topic")}),
        "startFrom": "Earliest" if reset in ("EARLIEST", "SMALLEST") else "Latest",
    }
    options.pass_over("consumerGroup|keyDeserializer|keyCapture|timestampToSearch")
    chain.remark("it does not take over its consumer group's offsets; startFrom says where it begins")
    _messages(chain, "kafka.read", config)


def kinesis(chain: Chain) -> None:
    options = chain.options
    start = options.choice("initialPositionInStream", {"LATEST": "Latest", "TRIM_HORIZON": "Earliest"})
    config = {
        "connection": systems.aws(chain, "kinesis", "kinesis", {}),
        "stream": options.needed("streamName"),
    }
    options.pass_over("applicationName|leaseTable|idleTimeBetweenReads|previewWaitTime")
    chain.remark("it does not take over its application's position; startFrom says where it begins")
    _messages(chain, "kinesis.read", {**config, "startFrom": start})


def rabbit(chain: Chain) -> None:
    options = chain.options
    bindings = [
        {
            "exchange": each.needed("name"),
            "routingKey": each.template("routingKey") or options.needed("queue.name"),
        }
        for each in options.entries("exchanges")
        if each.written("name")
    ]
    options.pass_over(r"queue\.|consumerTag")
    config = {"connection": systems.amqp(chain), "queue": options.needed("queue.name"), "bindings": bindings}
    _messages(chain, "amqp.read", config)


def http_client(chain: Chain) -> None:
    options = chain.options
    mode = options.only("httpMode", "POLLING", "BATCH")
    options.only("httpMethod", "GET")
    paging = options.choice("pagination.mode", {"NONE": None, "LINK_HEADER": {"type": "Link"}})
    config = {**systems.http(chain), "paging": paging}
    if paging:
        options.refuse("keepAllFields")
        config["recordsPath"] = ".".join(map(str, options.path("resultFieldPath"))) or None
    if mode == "POLLING":
        config["pollInterval"] = f"{options.number('pollingInterval', default=5000)}ms"
    options.pass_over("pagination|requestBody")
    _messages(chain, "http.poll", config, can_follow=mode == "POLLING")


def http_server(chain: Chain) -> None:
    options = chain.options
    options.refuse("tlsEnabled", "sslEnabled", "useApiGateway", "spnegoEnabled")
    keys = [each.credential("credential", "appId") for each in (*options.entries("appIds"), options)]
    token = next(filter(None, keys), Credential(origin="a token of your choice"))
    connection = chain.setting.migration.connection(chain.node.title, "listener", {}, {"token": token})
    chain.remark("senders must give the application ID as a bearer token")
    options.pass_over("tlsConfig|spnego|maxConcurrent|appId")
    chain.setting = replace(chain.setting, starts_over=False)
    _messages(
        chain, "http.listen", {"port": options.number("port"), "connection": connection}, can_follow=False
    )


def tcp(chain: Chain) -> None:
    options = chain.options
    options.refuse("tlsEnabled", "recordProcessedAckMessage", "batchCompletedAckMessage")
    options.pass_over("tlsConfig|Epoll|Charset|timeZoneID|Separator|syslogFramingMode|[fF]ormat")
    if options.only("tcpMode", "SYSLOG", "DELIMITED_RECORDS") == "SYSLOG":
        if options.fixed("syslogFramingMode") == "NON_TRANSPARENT_FRAMING":
            options.only("nonTransparentFramingSeparatorCharStr", *_LINE_FEEDS)
        _syslog(chain, "TCP")
        return
    options.only("recordSeparatorStr", *_LINE_FEEDS)
    _listen(chain, formats.for_messages(chain))
    formats.shape_messages(chain)


def udp(chain: Chain) -> None:
    options = chain.options
    options.pass_over("Epoll|Charset|typesDb|convertTime|authFile|netflow|rawData|[qQ]ueueSize")
    if options.only("dataFormat", "SYSLOG", "RAW_DATA") == "SYSLOG":
        _syslog(chain, "UDP")
        return
    options.only("rawDataMode", "CHARACTER")
    options.only("rawDataCharset", "UTF-8")
    _listen(chain, {"protocol": "UDP", "format": "text"})
    if options.written("rawDataSeparatorBytes"):
        options.only("rawDataSeparatorBytes", *_LINE_FEEDS)
        options.only("rawDataMultipleValuesBehavior", "FIRST_ONLY")
        chain.compute("message", "split_part(message, chr(10), 1)")
    if (name := chain.name_of(options.path("rawDataOutputField"))) != "message":
        chain.add("select", {"rename": [{"from": "message", "to": name}]})


def _syslog(chain: Chain, protocol: str) -> None:
    chain.options.only("syslogCharset", "UTF-8")
    _listen(chain, {"protocol": protocol, "format": "syslog"})
    chain.remark("its records have Headrace's fields of syslog, with app and message in place of remaining")
    chain.flow = Flow(derived=_OF_SYSLOG, roots=())


def _listen(chain: Chain, config: dict[str, Json]) -> None:
    ports = [
        chain.options.parameters.fixed(each, chain.remark).strip() for each in chain.options.texts("ports")
    ]
    if len(ports) != 1 or not ports[0].isdecimal() or len(ports[0]) > 5:
        raise GapError("it is translated only for one port; use a socket.read for each")
    chain.setting = replace(chain.setting, starts_over=False)
    add_origin(chain, "socket.read", {"port": int(ports[0]), "anonymous": True, **config}, can_follow=False)
