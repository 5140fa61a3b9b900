"""The Field Masker and the Field Hasher. As masks, they also keep their fields out of error records."""

import re
from collections.abc import Iterator
from itertools import groupby

from headrace.importers.streamsets.chain import Chain
from headrace.importers.streamsets.options import Options
from headrace.translate import GapError, java
from headrace.translate.quoting import quoted
from headrace.translate.streamsets.scope import Path
from headrace.translate.streamsets.values import Value

_HASHES = {"MD5": "md5", "SHA1": "sha1", "SHA2": "sha256", "SHA256": "sha256"}
_REGEX_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\(\?|.", re.DOTALL)


def masker(chain: Chain) -> None:
    for each in chain.options.entries("fieldMaskConfigs"):
        for path in each.paths("fields"):
            _hide(chain, path, _masked(each, chain.field(path).as_text()))


def _hide(chain: Chain, path: Path, sql: str) -> None:
    if len(chain.flow.located(path)) > 1:
        chain.remark("a field inside another is masked by compute, so error records above still show it")
        chain.assign(path, Value(sql, "text"))
        return
    if not chain.stages or chain.stages[-1].type != "mask":
        chain.add("mask", {"fields": []})
    mask = {"name": chain.name_of(path), "method": "Custom", "expr": sql, "optional": True}
    chain.stages[-1].config["fields"].append(mask)


def _masked(entry: Options, text: str) -> str:
    kind = entry.only("maskType", "VARIABLE_LENGTH", "FIXED_LENGTH", "CUSTOM", "REGEX")
    if kind == "VARIABLE_LENGTH":
        return f"repeat('x', length({text}))"
    if kind == "FIXED_LENGTH":
        return f"CASE WHEN {text} IS NOT NULL THEN 'xxxxxxxxxx' END"
    if kind == "REGEX":
        return _by_regex(text, java.regex(entry.fixed("regex")), entry.fixed("groupsToShow"))
    parts = [
        f"substring({text}, {run.start() + 1}, {len(run[0])})" if run[0][0] == "#" else quoted(run[0])
        for run in re.finditer(r"#+|[^#]+", entry.fixed("mask"))
    ]
    return f"left({' || '.join(parts) or quoted('')}, length({text}))"


def _by_regex(text: str, pattern: str, groups: str) -> str:
    """Each stretch that is shown or hidden becomes a group. Text that does not match stays as it is."""
    shown = {int(each) for each in re.findall(r"[0-9]+", groups)}
    stretches = [
        (is_shown, "".join(piece for _, piece in pieces))
        for is_shown, pieces in groupby(_pieces(pattern, shown), key=lambda piece: piece[0])
    ]
    whole = quoted(java.regex("^" + "".join(f"({each})" for _, each in stretches) + "$"))
    parts = [
        ("{}" if is_shown else "repeat('x', length({}))").format(f"regexp_extract({text}, {whole}, {at})")
        for at, (is_shown, _) in enumerate(stretches, 1)
    ]
    return f"if(regexp_matches({text}, {whole}), {' || '.join(parts) or text}, {text})"


def _pieces(pattern: str, shown: set[int]) -> Iterator[tuple[bool, str]]:
    """The pattern's tokens without any group of their own, and whether each is in one that is shown."""
    depth, number, is_shown = 0, 0, False
    tokens = _REGEX_TOKEN.findall(pattern)
    for token, following in zip(tokens, [*tokens[1:], ""], strict=False):
        number += token == "("
        starts_shown = token == "(" and number in shown and not is_shown
        repeats_shown = is_shown and depth == 1 and token == ")" and following in ("*", "+", "{")
        spans_pieces = not depth and (token == "|" or (token == "(?" and following != ":"))
        if (starts_shown and depth) or repeats_shown or (shown and spans_pieces):
            raise GapError("its groups to show are nested, repeated, or beside a | or a flag")
        is_shown = starts_shown or (is_shown and bool(depth or token == "?"))
        depth += token.startswith("(") - (token == ")")
        yield is_shown, "(?:" if token == "(" else token


def hasher(chain: Chain) -> None:
    """StreamSets hashes a number by its bytes. Here such a field cannot be bound, and so fails the run."""
    options = chain.options
    options.refuse("recordHasherConfig.hashEntireRecord")
    is_first_version = options.raw("fieldHasherConfigs") is not None
    if not is_first_version and options.raw("hasherConfig.useSeparator") is None:
        raise GapError("this version of it does not say whether it hashes a separator too")
    is_parted = options.flag("hasherConfig.useSeparator")
    separator = quoted(options.fixed("hasherConfig.separatorCharacter") or "\0") if is_parted else ""
    options.pass_over("recordHasherConfig|separatorCharacter")
    chain.lets_absent_pass()

    def hashed(entry: Options, path: Path) -> str:
        value = chain.scalar(path)
        content = f"encode({value}) || encode({separator})" if separator else value
        return f"{entry.choice('hashType', _HASHES)}({content})"

    for each in options.entries("inPlaceFieldHasherConfigs", "fieldHasherConfigs"):
        for path in each.paths("sourceFieldsToHash", "fieldsToHash"):
            _hide(chain, path, hashed(each, path))
    for each in options.entries("targetFieldHasherConfigs"):
        if len(paths := each.paths("sourceFieldsToHash")) > 1:
            raise GapError("it hashes several fields together, in an order that the export does not tell")
        for path in paths:
            if target := each.path("targetField"):
                chain.assign(target, Value(hashed(each, path), "text"))
            if attribute := each.fixed("headerAttribute"):
                chain.assign_attribute(attribute, Value(hashed(each, path), "text"))
