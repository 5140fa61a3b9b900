"""XML as JSON values.

An element with only text is that text. Any other is an object: `@name` for each attribute, `#text`
for its text, and a field for each kind of child, which is a list if the child repeats. Namespaces are
left off, so an attribute can repeat too. All values stay text.
"""

from functools import reduce
from typing import Any
from xml.etree.ElementTree import Element

from headrace import sql
from headrace.api.model import Json
from headrace.stages.formats.kinds import Kind


def local_name(tag: str) -> str:
    return tag.rpartition("}")[2]


def element_value(element: Element) -> Json:
    if not len(element) and not element.attrib:
        return element.text
    children: dict[str, list[Json]] = {}
    for name, attribute in element.attrib.items():
        children.setdefault(f"@{local_name(name)}", []).append(attribute)
    for child in element:
        children.setdefault(local_name(child.tag), []).append(element_value(child))
    value: dict[str, Json] = {name: each if len(each) > 1 else each[0] for name, each in children.items()}
    text = "".join(filter(None, [element.text, *(child.tail for child in element)]))
    return value | {"#text": text} if text.strip() else value


# One child looks like no list, and an element without attributes like no object. Other records, or a
# declared type, tell what they are. A shape is a Kind that has only the lists and the objects.


def shape_with(shape: Kind, value: Json) -> Kind:
    """The shape that this value fits too. The value may be a Kind."""
    if isinstance(shape, list) or isinstance(value, list):
        items = value if isinstance(value, list) else [value]
        return [reduce(shape_with, items, shape[0] if isinstance(shape, list) else shape)]
    if not isinstance(value, dict):
        return shape
    members = shape if isinstance(shape, dict) else {}
    for name, each in value.items():
        if isinstance(each, dict | list):
            members[name] = shape_with(members.get(name), each)
    return members


def shape_of(type_: str) -> Kind:
    def of(found: Any) -> Kind:
        if found.id in ("list", "array"):
            return [of(found.children[0][1])]
        return {name: of(each) for name, each in found.children} if found.id == "struct" else None

    with sql.parser() as connection:
        return of(connection.sqltype(type_))


def in_shape(value: Json, shape: Kind) -> Json:
    """A lone child as a list of one, and text as an object's `#text`. It serves to widen a Kind too."""
    if value is None or not isinstance(shape, dict | list):
        return value
    if isinstance(shape, list):
        return [in_shape(each, shape[0]) for each in (value if isinstance(value, list) else [value])]
    if isinstance(value, list):
        return [in_shape(each, shape) for each in value]
    if isinstance(value, str):
        return {"#text": value} if value.strip() else None
    return {name: in_shape(each, shape.get(name)) for name, each in value.items()}
