"""Directives that make columns of a text's parts."""

import re

from headrace.importers.cdap.wrangler.documents import wanted_members
from headrace.importers.cdap.wrangler.recipe import Recipe
from headrace.importers.cdap.wrangler.whole_files import parse_csv_with_header
from headrace.importers.names import unused
from headrace.translate import GapError, java
from headrace.translate.java import unescaped
from headrace.translate.jexl.values import NULL, Value
from headrace.translate.quoting import escaped, quoted
from headrace.translate.wrangler import Arguments

_URL = r"'^([A-Za-z][\w+.-]*):(?://((?:[^/?#@]*@)?(\[[^\]]*\]|[^/?#:]*)(?::([0-9]*))?))?(([^?#]*)(\?[^#]*)?)'"
_URL_PARTS = {
    "protocol": ("lower({})", 1),
    "authority": ("nullif({}, '')", 2),
    "host": ("{}", 3),
    "port": ("CAST(regexp_replace({}, '^$', '-1') AS INTEGER)", 4),
    "path": ("{}", 6),
    "filename": ("{}", 5),
    "query": ("substr(nullif({}, ''), 2)", 7),
}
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


def parse_csv(recipe: Recipe, arguments: Arguments) -> None:
    name, delimiter, has_header = arguments.column(), unescaped(arguments.word(","))[:1], arguments.flag()
    if delimiter in ("", '"', "\n", "\r"):
        raise GapError("its delimiter is empty, a quote or a line break")
    if has_header:
        parse_csv_with_header(recipe, name, delimiter)
        return
    mark = re.escape(delimiter) if delimiter.isprintable() else rf"\x{{{ord(delimiter):x}}}"
    cell = f'("(?:[^"]|"")*"|(?:[^"{mark}][^{mark}]*)?){mark}'
    line = f"nullif({recipe.get(name).text}, '') || {quoted(delimiter)}"
    recipe.reject_unless(f"regexp_full_match({line}, {quoted(f'(?:{cell})*')}) IS NOT FALSE")
    plain = """if(starts_with(v, '"'), replace(v[2:-2], '""', '"'), v)"""
    _number(recipe, name, f"list_transform(regexp_extract_all({line}, {quoted(cell)}, 1), lambda v: {plain})")


def split_to_columns(recipe: Recipe, arguments: Arguments) -> None:
    name = arguments.column()
    _number(recipe, name, java.split(recipe.get(name).text, arguments.rest()))


def _number(recipe: Recipe, name: str, parts: str) -> None:
    """Makes NAME_1, NAME_2 and so on."""
    chain = recipe.chain
    numbers = {int(it) for it in wanted_members(recipe, name) if re.fullmatch(r"[1-9][0-9]{0,2}", it)}
    headers = [
        it.arguments.count(",") + 1 for it in recipe.later if it.name in ("set-headers", "set-columns")
    ]
    if headers or recipe.is_followed_by("write-as-csv", "write-as-json-map"):
        # These go by position, so dropped columns count too.
        dropped = re.findall(rf"{re.escape(name)}_([1-9][0-9]{{0,2}})\b", " ".join(map(str, recipe.later)))
        numbers = set(
            range(1, max([*numbers, *map(int, dropped), max(headers, default=0) + len(dropped)]) + 1)
        )
    if numbers and recipe.get(name) != NULL:
        chain.set(held := unused(f"{name}_parts", chain.shape.types, "_"), Value(parts, "VARCHAR[]"))
        for number in sorted(numbers):
            chain.set(f"{name}_{number}", Value(f"{chain.get(held).sql}[{number}]"))
        chain.drop([held])


def parse_fixed_length(recipe: Recipe, arguments: Arguments) -> None:
    """A text that is several times as long makes several rows."""
    name, widths = arguments.column(), [Arguments(each).number() for each in arguments.columns()]
    padding, chain, length = arguments.word(""), recipe.chain, sum(widths)
    if not all(widths):
        raise GapError("a width is 0")
    text = recipe.require(name).text
    recipe.reject_unless(f"length({text}) >= {length}")
    rows = f"list_transform(range(length({text}) // {length}), lambda n: substr({text}, n * {length} + 1))"
    chain.set(held := unused(f"{name}_row", chain.shape.types, "_"), Value(rows))
    chain.add("explode", {"field": escaped(held)})
    for at, width in enumerate(widths):
        part = f"substr({chain.get(held).sql}, {sum(widths[:at]) + 1}, {width})"
        if padding:
            part = f"regexp_replace({part}, {quoted(java.regex(padding))}, '', 'g')"
        chain.set(f"{name}_{at + 1}", Value(part))
    chain.drop([held])


def extract_groups(recipe: Recipe, arguments: Arguments) -> None:
    name = arguments.column()
    text, pattern = recipe.get(name).text, quoted(java.regex(arguments.rest()))
    for member in wanted_members(recipe, name):
        if found := re.fullmatch(r"([1-9][0-9]{0,2})_([1-9])", member):
            sql = f"regexp_extract_all({text}, {pattern}, {found[2]})[{found[1]}]"
            recipe.chain.set(f"{name}_{member}", Value(sql))


def split_email(recipe: Recipe, arguments: Arguments) -> None:
    text = recipe.get(name := arguments.column()).text
    for group, part in enumerate(("account", "domain"), 1):
        sql = f"if(contains({text}, '@'), regexp_extract({text}, '(?s)^(.*)@(.*)', {group}), NULL)"
        recipe.chain.set(f"{name}_{part}", Value(sql))


def split_url(recipe: Recipe, arguments: Arguments) -> None:
    text = recipe.get(name := arguments.column()).text
    is_url = f"regexp_matches({text}, '(?i)^(https?|ftp|file|jar|mailto):') IS NOT FALSE"
    recipe.chain.add("filter", {"where": "true"}, preconditions=[is_url])
    for part, (template, group) in _URL_PARTS.items():
        sql = template.format(f"regexp_extract({text}, {_URL}, {group})")
        recipe.chain.set(f"{name}_{part}", Value(sql, "INTEGER" if part == "port" else "VARCHAR"))


def parse_log(recipe: Recipe, arguments: Arguments) -> None:
    """For the two formats of Apache's access log. Its columns are named by type and by place."""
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
