"""The TCP Server and the UDP Sources."""

from dataclasses import replace

from headrace.api.model import Json
from headrace.importers.streamsets import formats
from headrace.importers.streamsets.chain import Chain
from headrace.importers.streamsets.flow import Flow
from headrace.importers.streamsets.origins import add_origin
from headrace.translate import GapError
from headrace.translate.streamsets.values import Value

_LINE_FEEDS = ("\\u000A", "\\u000a", "\\n", "\n")
_OF_SYSLOG = {
    "facility": Value("facility", "number"),
    "severity": Value("severity", "number"),
    "priority": Value("(facility * 8 + severity)", "number"),
    "host": Value("host", "text"),
    "timestamp": Value('epoch_ms("timestamp")', "number"),
}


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
