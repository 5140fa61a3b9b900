"""A graph as Mermaid, as Graphviz dot, and for a terminal. Users' text stays text in each."""

import re
from collections.abc import Callable

from headrace.analysis.discovery import Flow
from headrace.api.topology import Node, TopologyGraph
from headrace.api.wording import printable

# Above this, boxes and lines take long to lay out and longer to follow.
_MOST_BOXES = 40
_PLACEHOLDER_BASE = 0xE000
_SIGNS = {None: "", "Errors": " (errors)", "Declared": " (declared)"}


def mermaid(graph: TopologyGraph) -> str:
    def label(node: Node) -> str:
        return re.sub(r"[^\w /:.,*=@-]", lambda found: f"#{ord(found[0])};", printable(node.id))

    return _flowchart(graph, "LR", label, '[("{}")]')


def dot(graph: TopologyGraph) -> str:
    def quoted(text: str) -> str:
        return '"' + printable(text).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") + '"'

    shapes = {"Job": "shape=box, style=rounded", "System": "shape=cylinder"}
    styles = {None: "", "Errors": " [style=dashed, label=errors]", "Declared": " [style=dotted]"}
    lines = [
        "rankdir=LR",
        *(f"{quoted(node.id)} [{shapes[node.type]}]" for node in graph.nodes),
        *(f"{quoted(edge.from_)} -> {quoted(edge.to)}{styles[edge.type]}" for edge in graph.edges),
    ]
    return "\n".join(["digraph topology {", *(f"  {line};" for line in lines), "}"])


def terminal(graph: TopologyGraph, columns: int) -> str:
    """Boxes and lines if they fit the width. Otherwise each Job with what it reads and writes."""
    if 0 < len(graph.nodes) <= _MOST_BOXES:
        drawing = _boxes(graph)
        if max(map(len, drawing.splitlines())) <= columns:
            return drawing
    return _listing(graph)


def _flowchart(graph: TopologyGraph, direction: str, label: Callable[[Node], str], system_shape: str) -> str:
    names = {node.id: f"n{index}" for index, node in enumerate(graph.nodes)}
    shapes = {"Job": '["{}"]', "System": system_shape}
    arrows = {None: "-->", "Errors": "-.->|errors|", "Declared": "-.->"}
    lines = [
        *(names[node.id] + shapes[node.type].format(label(node)) for node in graph.nodes),
        *(f"{names[edge.from_]} {arrows[edge.type]} {names[edge.to]}" for edge in graph.edges),
    ]
    return "\n".join([f"flowchart {direction}", *(f"  {line}" for line in lines)])


def _boxes(graph: TopologyGraph) -> str:
    from termaid import render

    # The library reads Mermaid, so any sign that could be markup travels as a private character.
    signs = sorted({sign for node in graph.nodes for sign in printable(node.id) if not sign.isalnum()})
    private = "".join(chr(_PLACEHOLDER_BASE + index) for index in range(len(signs)))
    hide, show = str.maketrans("".join(signs), private), str.maketrans(private, "".join(signs))
    source = _flowchart(graph, "TD", lambda node: printable(node.id).translate(hide), '("{}")')
    return str(render(source, padding_x=2, gap=2, max_label_width=1000)).translate(show).rstrip()


def _listing(graph: TopologyGraph) -> str:
    jobs = {node.id for node in graph.nodes if node.type == "Job"}
    reads: dict[str, list[str]] = {}
    writes: dict[str, list[str]] = {}
    for edge in graph.edges:
        if edge.to in jobs:
            reads.setdefault(edge.to, []).append(f"◄─ {edge.from_}{_SIGNS[edge.type]}")
        if edge.from_ in jobs or edge.to not in jobs:
            writes.setdefault(edge.from_, []).append(f"─► {edge.to}{_SIGNS[edge.type]}")
    flow, lines = Flow(graph.nodes, graph.edges), []
    for node in (node for group in flow.in_order() for node in group):
        if node in jobs or node in writes or not (flow.feeders(node) or flow.fed(node)):
            lines += [node, *(f"  {line}" for line in (*reads.get(node, ()), *writes.get(node, ())))]
    return "\n".join(map(printable, lines))
