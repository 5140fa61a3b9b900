"""parse-as-log, for the two formats of Apache's access log. Its columns are named by type and by place."""

import re

from headrace.importers.cdap.wrangler.recipe import Recipe
from headrace.translate import GapError
from headrace.translate.jexl.values import Value
from headrace.translate.quoting import quoted
from headrace.translate.wrangler import Arguments

_COMMON = '%h %l %u %t "%r" %>s %b'
_FORMATS = {"common": _COMMON, "combined": _COMMON + ' "%{referer}i" "%{user-agent}i"'}
_QUOTED = r' "((?:[^"\\]|\\.)*)"'
_LINE = rf"^(\S+) (\S+) (.+?) \[([^\]]+)\]{_QUOTED} (\S+) ([0-9]+|-)"
_GROUPS = ["host", "logname", "login", "stamp", "request", "status", "bytes", "referer", "agent"]
_HELD = "log_parts"
_LOOKS_PARSED = re.compile(r"(ip|number|string|time|http|bytes)_\w*(connection|request|response)_\w+")
# By their type and their name.
_TIME_PARTS = {
    "day_{}_day": "day({})",
    "month_{}_month": "month({})",
    "monthname_{}_monthname": "monthname({})",
    "week_{}_weekofweekyear": "week({})",
    "year_{}_weekyear": "isoyear({})",
    "year_{}_year": "year({})",
    "hour_{}_hour": "hour({})",
    "minute_{}_minute": "minute({})",
    "second_{}_second": "second({})",
    "millisecond_{}_millisecond": "millisecond({}) % 1000",
    "date_{}_date": "strftime({}, '%Y-%m-%d')",
    "time_{}_time": "strftime({}, '%H:%M:%S')",
}


def parse_log(recipe: Recipe, arguments: Arguments) -> None:
    name, format_, chain = arguments.column(), arguments.rest().replace('\\"', '"').lower(), recipe.chain
    if (format_ := _FORMATS.get(format_, format_)) not in _FORMATS.values():
        raise GapError("only the formats common and combined are translated")
    is_combined = format_ != _COMMON
    pattern, groups = (_LINE + _QUOTED * 2, _GROUPS) if is_combined else (_LINE, _GROUPS[:-2])
    known = _of_common() | (_of_combined() if is_combined else {})
    wanted = [
        it for it in recipe.mentioned() if _LOOKS_PARSED.fullmatch(it.lower()) and not chain.shape.find(it)
    ]
    parts = f"regexp_extract({recipe.require(name).text}, {quoted(pattern + '$')}, {groups})"
    chain.set(_HELD, Value(parts, "STRUCT"))
    for each in wanted:
        if sql := known.get(each.lower().replace("_last", "")):
            chain.set(each, Value(sql))
        elif not re.search(r"(_[0-9]+)+$", each):
            raise GapError(f"its column '{each}' is not translated")
    chain.drop([_HELD])
    recipe.remark("a line that is no log entry gets nulls, and no column log.parse.error")


def _part(group: str) -> str:
    return f"nullif(nullif({_HELD}.{group}, ''), '-')"


def _found(text: str, pattern: str) -> str:
    return f"nullif(regexp_extract({text}, {quoted(pattern)}, 1), '')"


def _of_address(place: str, address: str) -> dict[str, str]:
    path = _found(address, r"^(?:\w+://[^/?#]*)?([^?#]*)")
    return {
        f"http_uri_{place}": address,
        f"http_protocol_{place}_protocol": _found(address, r"^(\w+)://"),
        f"http_host_{place}_host": _found(address, r"^\w+://(?:[^/?#@]*@)?([^/?#:]*)"),
        f"http_path_{place}_path": f"coalesce(try(url_decode({path})), {path})",
        f"http_ref_{place}_ref": _found(address, "#(.*)"),
    }


def _of_common() -> dict[str, str]:
    request, stamp, place = _part("request"), _part("stamp"), "request_receive_time"
    local = f"try_strptime(left({stamp}, 20), '%d/%b/%Y:%H:%M:%S')"
    instant = f"try_strptime({stamp}, '%d/%b/%Y:%H:%M:%S %z')"
    return {
        "ip_connection_client_host": _part("host"),
        "number_connection_client_logname": _part("logname"),
        "string_connection_client_user": _part("login"),
        "string_request_status": _part("status"),
        "bytes_response_body_bytes": f"nullif(replace({_HELD}.bytes, '-', '0'), '')",
        "http_firstline_request_firstline": request,
        "http_method_request_firstline_method": _found(request, r"^(\S+) "),
        "http_protocol_version_request_firstline_protocol": _found(request, r" (HTTP/\S+)$"),
        "http_protocol_request_firstline_protocol": _found(request, r" (HTTP)/\S+$"),
        "http_protocol_version_request_firstline_protocol_version": _found(request, r" HTTP/(\S+)$"),
        **_of_address("request_firstline_uri", _found(request, r"^\S+ (.*?)(?: HTTP/\S+)?$")),
        f"time_stamp_{place}": stamp,
        f"time_epoch_{place}_epoch": f"CAST(epoch_ms({instant}) AS VARCHAR)",
        **{
            f"time_{name.format(place)}{zone}": f"CAST({sql.format(time)} AS VARCHAR)"
            for name, sql in _TIME_PARTS.items()
            for zone, time in (("", local), ("_utc", instant))
        },
    }


def _of_combined() -> dict[str, str]:
    return {
        "http_useragent_request_user_agent": _part("agent"),
        **_of_address("request_referer", _part("referer")),
    }
