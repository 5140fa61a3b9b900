"""Data formats: the options that read and write them, and the stages that give records StreamSets' shape."""

import csv
import io
import json
import re

from headrace.api.model import Json
from headrace.importers.streamsets import xml_documents
from headrace.importers.streamsets.chain import Chain
from headrace.importers.streamsets.options import Options
from headrace.translate import GapError, java
from headrace.translate.quoting import column, escaped

OF_LOGS = r"[lL]og|grok|regex|fieldPathsToGroupName|onParseError|maxStackTraceLines"
# A stage has the options of every format, whichever it uses.
_OF_FORMATS = rf"FormatConfig|^(csv|json|xml|text|avro|schema|excel|multiChar|binary|whole|netflow)|{OF_LOGS}"
_OF_FORMATS += (
    r"|^(collectd|datagram|proto|isDelim|exclude|include|custom|null|parquet|filePatternIn|rateLimit)"
)
_OF_FORMATS += r"|^(checksum|fileNameEL|preserve|compression|subject|maxTemplate|templateCache)"
_DELIMITERS = {"CSV": ",", "RFC4180": ",", "EXCEL": ",", "POSTGRES_CSV": ",", "TDF": "\t", "CUSTOM": ""}
_COMMON_LOG = (
    r'^(\S+) (\S+) (\S+) \[([^\]]+)\] "(?:(\w+) (\S+)(?: HTTP/([0-9.]+))?|([^"]*))" ([0-9]+) (?:([0-9]+)|-)'
)
_COMMON_FIELDS = "clientip ident auth timestamp verb request httpversion rawrequest response bytes"


def for_files(chain: Chain) -> dict[str, Json]:
    """Options of files.read."""
    options = chain.options
    kinds = {"JSON": "json", "DELIMITED": "csv", "TEXT": "text", "LOG": "text", "AVRO": "avro"}
    format_ = options.choice("dataFormat", {**kinds, "PARQUET": "parquet", "EXCEL": "xlsx", "XML": "xml"})
    _check_reading(options)
    if (options.fixed("dataFormatConfig.compression", "fileCompression", "compression")).endswith("ARCHIVE"):
        raise GapError("archives are not read; unpack them, or gzip each file")
    charset = options.fixed("charset")
    if format_ == "xml":
        return xml_documents.for_files(chain)
    config: dict[str, Json] = {"format": format_, "encoding": None if charset in ("", "UTF-8") else charset}
    if format_ == "xlsx":
        options.only("excelHeader", "WITH_HEADER")
        chain.remark("only the first sheet with a table is read; the option sheet names another")
    return config | (_csv(options) if format_ == "csv" else {})


def _check_reading(options: Options) -> None:
    options.refuse("removeCtrlChars")
    if options.fixed("dataFormat") == "TEXT":
        options.refuse("useCustomDelimiter")
    options.pass_over(_OF_FORMATS)


def _csv(options: Options) -> dict[str, Json]:
    options.only("csvRecordType", "LIST_MAP")
    options.only("csvParser", "LEGACY_PARSER")
    options.refuse("csvAllowExtraColumns")
    delimiter, quote = options.choice("csvFileFormat", _DELIMITERS), '"'
    if not delimiter:
        options.refuse("csvEnableComments")
        delimiter, quote = _character(options, "csvCustomDelimiter"), _character(options, "csvCustomQuote")
        options.remark("a quote in a field is read as doubled, and not as escaped")
    header = options.only("csvHeader", "NO_HEADER", "WITH_HEADER", "IGNORE_HEADER")
    options.remark("an empty value is null here, and a row with too few values is an error")
    return {
        "delimiter": delimiter,
        "quote": quote.replace("\0", ""),
        "header": header == "WITH_HEADER",
        "skipRows": options.number("csvSkipStartLines") + (header == "IGNORE_HEADER"),
        "nullValues": [options.fixed("nullConstant").replace("\\\\", "\\")] * options.flag("parseNull"),
        "inferTypes": False,
    }


def _character(options: Options, name: str) -> str:
    text = re.sub(r"\\u([0-9a-fA-F]{4})", lambda found: chr(int(found[1], 16) % 0xD800), options.fixed(name))
    return text.replace("\\t", "\t")


def shape_lines(chain: Chain) -> None:
    """After the origin: numbers the columns of CSV without a header from 0, and parses a log or XML."""
    format_ = chain.options.fixed("dataFormat")
    if format_ == "DELIMITED" and chain.options.fixed("csvHeader") != "WITH_HEADER":
        chain.rename_all(
            r"coalesce((TRY_CAST(regexp_extract(name, '^column(\d+)$', 1) AS INT) - 1)::TEXT, name)"
        )
    elif format_ == "XML":
        (xml_documents.reshape if chain.stages[0].type == "files.read" else xml_documents.parse_text)(chain)
    elif format_ == "LOG":
        parse_log(chain, "text", keep=(keeps := chain.options.flag("retainOriginalLine")))
        if keeps:
            chain.add("select", {"rename": [{"from": "text", "to": "originalLine"}]})


def parse_log(chain: Chain, name: str, *, keep: bool) -> list[str]:
    """Gives the fields that it sets."""
    mode = chain.options.only("logMode", "COMMON_LOG_FORMAT", "COMBINED_LOG_FORMAT", "REGEX")
    pattern, fields = _COMMON_LOG, _COMMON_FIELDS.split()
    if mode == "COMBINED_LOG_FORMAT":
        pattern, fields = pattern + r' ("(?:[^"\\]|\\.)*")' * 2, [*fields, "referrer", "agent"]
    elif mode == "REGEX":
        entries = chain.options.entries("fieldPathsToGroupName")
        groups = {each.number("group"): each.fixed("fieldPath").removeprefix("/") for each in entries}
        if sorted(groups) != list(range(1, len(groups) + 1)):
            raise GapError("its fields must take the groups of the pattern, one each")
        pattern, fields = java.regex(chain.options.fixed("regex")), [groups[at] for at in sorted(groups)]
    columns = [{"name": escaped(each)} for each in fields]
    config = {"field": name, "format": "regex", "pattern": escaped(pattern), "columns": columns, "keep": keep}
    chain.add("parse", config)
    return fields


def for_messages(chain: Chain) -> dict[str, Json]:
    """Options of an origin of messages."""
    format_ = chain.options.choice(
        "dataFormat", {"JSON": "json", "TEXT": "text", "LOG": "text", "XML": "text"}
    )
    chain.options.only("charset", "UTF-8")
    chain.options.refuse("produceSingleRecordPerMessage")
    _check_reading(chain.options)
    if format_ == "text" and chain.options.fixed("dataFormat") != "XML":
        chain.remark("each message is one record, even if it has several lines")
    return {"format": format_}


def shape_messages(chain: Chain) -> None:
    if chain.options.fixed("dataFormat") != "JSON":
        chain.add("select", {"rename": [{"from": "message", "to": "text"}]})
        shape_lines(chain)


def records_in(options: Options, text: str) -> list[Json]:
    format_ = options.only("dataFormat", "JSON", "DELIMITED", "TEXT", "LOG", "XML")
    _check_reading(options)
    if format_ == "XML":
        return [{"text": text}]
    if format_ == "JSON":
        return json_records(text)
    if format_ != "DELIMITED":
        return [{"text": line} for line in text.splitlines()]
    layout = _csv(options)
    return csv_records(text, layout["delimiter"], layout["skipRows"], has_header=layout["header"])


def json_records(text: str) -> list[Json]:
    records, decoder, start = [], json.JSONDecoder(strict=False), 0
    try:
        while found := re.compile(r"\S").search(text, start):
            value, start = decoder.raw_decode(text, found.start())
            records += value if isinstance(value, list) else [value]
    except (ValueError, RecursionError):
        raise GapError("its data is not JSON") from None
    return records


def csv_records(text: str, delimiter: str, skipped: int, *, has_header: bool) -> list[Json]:
    try:
        rows = [row for row in csv.reader(io.StringIO(text, newline=""), delimiter=delimiter) if row][
            skipped:
        ]
        names = rows.pop(0) if has_header else [f"column{at + 1}" for at in range(len(rows[0]))]
        return [dict(zip(names, row, strict=True)) for row in rows]
    except (csv.Error, TypeError, ValueError, IndexError):
        raise GapError("its data is not rows of one length") from None


def for_writing(chain: Chain) -> dict[str, Json]:
    """Options of files.write, after any stage that it needs before it."""
    options = chain.options
    kinds = {"JSON": "jsonl", "DELIMITED": "csv", "TEXT": "text", "AVRO": "avro", "PARQUET": "parquet"}
    format_ = options.choice("dataFormat", kinds)
    options.only("charset", "UTF-8")
    options.pass_over(_OF_FORMATS)
    if format_ == "jsonl" and options.fixed("jsonMode") == "ARRAY_OBJECTS":
        format_ = "json"
    if format_ == "avro":
        chain.remark("the Avro schema is made from the records")
    if format_ == "text":
        options.only("textRecordSeparator", "\\n", "\n")
        chain.keep([text_field(chain)])
    if format_ != "csv":
        return {"format": format_}
    if options.flag("csvReplaceNewLines"):
        chain.remark("a line break in a value is quoted, and not replaced")
    delimiter = options.choice("csvFileFormat", _DELIMITERS) or _character(options, "csvCustomDelimiter")
    return {"format": "csv", "delimiter": delimiter, "header": options.fixed("csvHeader") == "WITH_HEADER"}


def for_sending(chain: Chain) -> dict[str, Json]:
    """Options of a destination of messages."""
    format_ = chain.options.choice("dataFormat", {"JSON": "json", "TEXT": "text"})
    chain.options.only("charset", "UTF-8")
    chain.options.refuse("singleMessagePerBatch")
    chain.options.pass_over(_OF_FORMATS)
    if format_ == "json":
        chain.options.only("jsonMode", "MULTIPLE_OBJECTS")
    return {"format": format_, "bodyField": text_field(chain) if format_ == "text" else None}


def text_field(chain: Chain) -> str:
    value = chain.field(chain.options.path("textFieldPath"))
    if value.sql.isidentifier():
        return value.sql
    chain.compute("text", value.as_text())
    return column("text")
