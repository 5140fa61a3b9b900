"""XML in StreamSets' shape: children are lists of maps, text is `value`, and an attribute `attr|NAME`."""

import re
from dataclasses import replace

from headrace.api.model import Json
from headrace.importers.streamsets.chain import Chain
from headrace.importers.streamsets.options import Options
from headrace.translate import GapError
from headrace.translate.quoting import escaped

_PARSED = "parsed_xml"
# Functions for imported `python` stages.
_PARSER = '''from defusedxml.minidom import parseString

TEXTS = ("#text", "#cdata-section")


def parsed(text, path, attributes=True, named=False):
    """The elements at that path, in the shape that StreamSets gives them."""
    found, prefixes = [parseString(text.strip())], {}
    for step in path:
        found = [it for each in found for it in each.childNodes if it.localName]
        found = [each for each in found if step in ("*", each.localName)]

    def name(node):
        if node.prefix or not node.namespaceURI:
            return node.nodeName
        return prefixes.setdefault(node.namespaceURI, f"ns{len(prefixes) + 1}") + ":" + node.nodeName

    def fields(element):
        made = {}
        for key, value in element.attributes.items() if attributes else ():
            made[("ns|" if key.split(":")[0] == "xmlns" else "attr|") + key] = value
        children = [each for each in element.childNodes if each.localName]
        for each in children:
            made.setdefault(name(each), []).append(fields(each))
        text = "".join(each.data for each in element.childNodes if each.nodeName in TEXTS)
        return made | {"value": text} if text.strip() and not children else made

    return [{each.nodeName: fields(each)} if named else fields(each) for each in found]
'''
_RESHAPED = '''def reshaped(element, attributes=True):
    """An element as files.read gives it, in the shape that StreamSets gives it."""
    if not isinstance(element, dict):
        return {} if element is None else {"value": element}
    made = {}
    for name, item in element.items():
        if item is None or (name[0] == "@" and not attributes):
            continue
        if name[0] in "@#":
            made["value" if name == "#text" else f"attr|{name[1:]}"] = item
        else:
            made[name] = [reshaped(each, attributes) for each in (item if isinstance(item, list) else [item])]
    return made
'''


def parser(chain: Chain) -> None:
    """The XML Parser, and the Data Parser with that format."""
    options = chain.options
    options.refuse("removeCtrlChars")
    options.pass_over("charset|[xX]Path|Xpath")
    kinds = {"FIRST_ONLY": "{}[:1]", "ALL_AS_LIST": "[{}]", "SPLIT_INTO_MULTIPLE_RECORDS": "{}"}
    values = options.choice("multipleValuesBehavior", kinds).format(_call(options, f"record[{_PARSED!r}]"))
    chain.compute(_PARSED, chain.field(options.path("fieldPathToParse")).as_text())
    chain.add_code(
        f"for each in {values}:\n    emit(record | {{{_PARSED!r}: each}})",
        _PARSER,
        columns=[{"name": _PARSED, "type": "JSON"}],
    )
    chain.put(options.path("parsedFieldPath"), _PARSED)


def parse_text(chain: Chain) -> None:
    """After an origin that gives each document in the field `text`."""
    call = _call(chain.options, "record['text']")
    chain.add_code(f"for each in {call}:\n    emit(each)", _PARSER)
    chain.flow = replace(chain.flow, has_unnamed_documents=True)


def for_files(chain: Chain) -> dict[str, Json]:
    chain.options.refuse("preserveRootElement")
    if len(path := _record_path(chain.options)) != 2 or path[1] == "*":
        raise GapError("files of XML are translated only where the records are named children of the root")
    return {"format": "xml", "recordsField": escaped(path[1])}


def reshape(chain: Chain) -> None:
    """After files.read."""
    chain.add_code(f"emit(reshaped(record{_of_attributes(chain.options)}))", _RESHAPED)
    chain.flow = replace(chain.flow, has_unnamed_documents=True)
    chain.remark("names in XML lose their namespace's prefix, and an empty element is left out")


def _call(options: Options, text: str) -> str:
    named = ", named=True" * options.flag("preserveRootElement")
    return f"parsed({text}, {_record_path(options)!r}{_of_attributes(options)}{named})"


def _of_attributes(options: Options) -> str:
    """With that option they are no fields, and what reads a field's attribute is a gap."""
    return ", attributes=False" * options.flag("outputFieldAttributes")


def _record_path(options: Options) -> list[str]:
    text = options.fixed("xmlRecordElement").strip()
    if not re.fullmatch(r"|[\w.-]+|(/([\w.-]+|\*))+", text):
        raise GapError("its delimiter element is translated only as a name, or as a path of plain names")
    return text.split("/")[1:] if text.startswith("/") else ["*", *filter(None, [text])]
