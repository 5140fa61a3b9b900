"""The records of an XML file as JSON Lines, with only one of them in memory."""

import codecs
import json
import re
from collections import Counter
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from itertools import chain
from typing import Any, BinaryIO, cast
from xml.etree.ElementTree import Element, ParseError
from xml.parsers.expat import errors

from defusedxml import DefusedXmlException, ElementTree

from headrace.api.model import Json
from headrace.api.wording import did_you_mean
from headrace.stages.formats.compression import Unpacked, unpacked
from headrace.stages.formats.decoder import LONGEST_RECORD, Decoded, Reading, UnreadableError
from headrace.stages.formats.fields import MOST_FIELDS
from headrace.stages.formats.json.decoder import JsonLinesDecoder
from headrace.stages.formats.kinds import JSON, Kinds
from headrace.stages.formats.xml.values import element_value, in_shape, local_name, shape_of, shape_with

_MOST_ELEMENTS, _DEEPEST = 250_000, 200
_LARGEST_READ = 1 << 20
_HEAD_BYTES = 16 << 10
_ENCODING = re.compile(rb"""<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""")
_LATE_DECLARATION = re.compile(rb"\A(\xef\xbb\xbf)?(\s+)(<\?xml\s[^>]*>)")
_OUTER_DTD = re.compile(rb"""(<!DOCTYPE\s+[^\s\[>]+)\s+(?:SYSTEM|PUBLIC)(?:\s+(?:"[^"]*"|'[^']*'))+""")
_ADVICE = "name the element that repeats in recordsField"


class XmlDecoder(JsonLinesDecoder):
    """Gives an element one shape in all records, though it repeats or has attributes only in some."""

    def __init__(self, reading: Reading, found: Kinds) -> None:
        super().__init__(reading)
        self._found = found

    def decode(self, data: bytes) -> Decoded:
        reading = self._reading
        inferred = {name: kind for name, kind in reading.kinds.items() if kind != JSON}
        reading.kinds = reading.kinds | in_shape(inferred, self._found)
        shape = cast(Kinds, shape_with(deepcopy(self._found), inferred))
        declared = {each.name.lower(): shape_of(each.type) for each in reading.config.declared()}
        if not (shape or any(declared.values())):
            return super().decode(data)

        def shaped(line: bytes) -> bytes:
            members = json.loads(line).items()
            return _line(
                {name: in_shape(each, declared.get(name.lower(), shape.get(name))) for name, each in members}
            )

        return replace(super().decode(b"".join(map(shaped, data.splitlines()))), length=len(data))


def _line(record: Json) -> bytes:
    return json.dumps(record, ensure_ascii=False).encode() + b"\n"


def xml_lines(handle: BinaryIO, reading: Reading, shape: Kinds) -> Iterator[bytes]:
    """Adds to `shape` the lists and objects that it meets."""
    wanted, is_proven = reading.config.records_field, bool(reading.kinds or reading.had)
    try:
        above: list[Element] = []
        elements = _records(_Meter(unpacked(handle)), wanted, above, is_proven=is_proven)
        for element in elements if wanted else _joined(elements, above):
            value = element_value(element)
            record = value if isinstance(value, dict) else {local_name(element.tag): value} if value else {}
            if reading.covered and (record is not value or "#text" in record):
                reading.text_elements.add(local_name(element.tag).lower())
            shape_with(shape, record)
            yield _line(record)
    except UnicodeError:
        raise UnreadableError("XML that is not valid in the encoding that it declares") from None
    except ParseError as error:
        if error.code == errors.codes[errors.XML_ERROR_UNDEFINED_ENTITY]:
            line = error.position[0]
            raise UnreadableError(f"XML with an entity at line {line} that is not expanded") from None
        raise UnreadableError(f"cut off or not well-formed XML at line {error.position[0]}") from None
    except DefusedXmlException:
        raise UnreadableError("XML that declares entities, which are not expanded") from None
    except (LookupError, ValueError):
        raise UnreadableError("XML in an encoding that is not known") from None


class _Meter:
    """Counts what the parser has been given since it last let an element go."""

    def __init__(self, source: Unpacked) -> None:
        self._source = source
        self.held = 0
        # Beside a DTD that is never fetched, the parser would drop an entity from an attribute, unseen.
        self._head = _OUTER_DTD.sub(_without_address, source.read(_HEAD_BYTES), 1)
        # A template may put a blank line first, where the parser allows none.
        self._head = _LATE_DECLARATION.sub(rb"\1\3\2", self._head)
        # The parser knows no encoding of several bytes but Unicode. And what reads as ASCII is not UTF-16.
        declared = _ENCODING.match(self._head)
        name = codecs.lookup(declared[1].decode()).name if declared else "utf-8"
        self._decoder = codecs.getincrementaldecoder("utf-8" if name.startswith("utf-16") else name)()
        self._is_left_to_parser = name == "utf-8"

    def read(self, size: int = 1, /) -> Any:
        """Bytes, or text where the parser does not know the encoding."""
        if self.held > LONGEST_RECORD:
            raise UnreadableError(f"XML with an element of over {LONGEST_RECORD >> 20} MiB; {_ADVICE}")
        # The parser scans an unfinished tag anew after each read, so short reads would take quadratic time.
        data, self._head = self._head + self._source.read(max(size, min(self.held, _LARGEST_READ))), b""
        self.held += len(data)
        return data if self._is_left_to_parser else self._decoder.decode(data, final=not data)


def _without_address(doctype: re.Match[bytes]) -> bytes:
    return doctype[1] + b"\n" * doctype[0].count(b"\n")


def _joined(elements: Iterator[Element], above: list[Element]) -> Iterator[Element]:
    """A root whose children are plain values of different names is itself the only record."""
    fields: dict[str, Element] = {}
    size, attributes = 0, {}
    for element in elements:
        size, attributes = size + len(element.text or ""), above[0].attrib
        is_large = len(fields) >= MOST_FIELDS or size > LONGEST_RECORD
        if len(element) or element.attrib or element.tag in fields or is_large:
            yield from chain(fields.values(), [element], elements)
            return
        fields[element.tag] = element
    record = Element("record", attributes)
    record.extend(fields.values())
    yield from [record] if len(fields) > 1 else fields.values()


def _records(
    source: _Meter, wanted: str | None, above: list[Element], *, is_proven: bool
) -> Iterator[Element]:
    """The outermost elements of that name, or else the root's children. Each is then let go.

    `above` gets the elements that are open. `is_proven` says that other files have had records of that name.
    """
    others: Counter[str] | None = Counter() if wanted else None
    depth_of_record, elements = None, 0
    for event, element in ElementTree.iterparse(source, ("start", "end")):
        if event == "start":
            if depth_of_record is None and (local_name(element.tag) == wanted if wanted else len(above) == 1):
                depth_of_record = len(above)
            above.append(element)
            if len(above) > _DEEPEST:
                raise UnreadableError(f"XML that is nested more than {_DEEPEST} deep")
            if (elements := elements + 1) > _MOST_ELEMENTS:
                raise UnreadableError(f"XML with over {_MOST_ELEMENTS:,} elements in one record; {_ADVICE}")
            continue
        above.pop()
        if len(above) == depth_of_record:
            yield element
            depth_of_record = others = None
        elif others is not None and depth_of_record is None and len(others) < _MOST_ELEMENTS:
            others[local_name(element.tag)] += 1
        if depth_of_record is None and above:
            above[-1].remove(element)
            source.held = elements = 0
    if wanted and others:
        _require_no_records(wanted, others, is_proven=is_proven)


def _require_no_records(wanted: str, found: Counter[str], *, is_proven: bool) -> None:
    """An export may be empty. But one that has records under another name must not pass for that."""
    alike = [name for name in found if name.lower() == wanted.rpartition(":")[2].lower()]
    if alike or (not is_proven and max(found.values()) > 1):
        hint = did_you_mean(wanted, alike or found)
        raise UnreadableError(f"XML without the element '{wanted}' that recordsField names{hint}")
