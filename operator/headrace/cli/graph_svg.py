"""A graph as SVG, with data flowing from left to right.

The layout is layered, in Sugiyama's manner: each node goes into the layer after those that feed it, a long
edge gets a way point in each layer that it crosses, and a few sweeps order the rows so that few edges cross.
"""

import html
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, count, pairwise
from statistics import fmean

import networkx as nx

from headrace.api.topology import Edge, Node, TopologyGraph
from headrace.api.wording import printable

_CHARACTER, _PADDING, _HEIGHT, _ROW, _GAP, _MARGIN = 7.9, 14, 34, 54, 64, 20
_STYLE = """
  text { font: 13px ui-monospace, Menlo, Consolas, "DejaVu Sans Mono", monospace; text-anchor: middle }
  .Job rect { fill: #1f5fbf } .Job text { fill: #fff }
  .System rect { fill: #f1f4f8; stroke: #8794a6 } .System text { fill: #1c2633 }
  .edge { fill: none; stroke: #66748a; stroke-width: 1.4; marker-end: url(#arrow) }
  .Errors { stroke: #c2410c; stroke-dasharray: 6 4 } .Declared { stroke-dasharray: 2 4 }
"""
_ARROW = (
    '<marker id="arrow" viewBox="0 0 10 10" refX="10" refY="5" markerWidth="7" markerHeight="7" '
    'orient="auto"><path d="M0 0L10 5L0 10z" fill="#66748a"/></marker>'
)
# A layer, and a row within the picture.
Cell = tuple[int, float]
_SWEEPS = 4
_BETWEEN_PARTS = 1.3


@dataclass(frozen=True)
class _Box:
    left: float
    right: float
    middle: float


def svg(graph: TopologyGraph) -> str:
    numbers = {node.id: index for index, node in enumerate(graph.nodes)}
    cells, routes = lay_out(len(numbers), [(numbers[edge.from_], numbers[edge.to]) for edge in graph.edges])
    widths = [0.0] * (1 + max((layer for layer, _ in cells.values()), default=0))
    for index, node in enumerate(graph.nodes):
        widths[cells[index][0]] = max(widths[cells[index][0]], _width(node))
    lefts = list(accumulate((width + _GAP for width in widths), initial=float(_MARGIN)))
    boxes = {
        index: _Box(lefts[layer], lefts[layer] + widths[layer], _MARGIN + _HEIGHT / 2 + row * _ROW)
        for index, (layer, row) in cells.items()
    }
    width = lefts[-1] - _GAP + _MARGIN
    height = max((box.middle for box in boxes.values()), default=0) + _HEIGHT / 2 + _MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height:.0f}" '
            f'viewBox="0 0 {width:.0f} {height:.0f}">',
            f'<style>{_STYLE}</style><defs>{_ARROW}</defs><rect width="100%" height="100%" fill="#fff"/>',
            *(
                _edge(edge, [boxes[each] for each in route])
                for edge, route in zip(graph.edges, routes, strict=True)
            ),
            *(_node(node, boxes[index]) for index, node in enumerate(graph.nodes)),
            "</svg>",
        ]
    )


def _width(node: Node) -> float:
    return len(printable(node.id)) * _CHARACTER + 2 * _PADDING


def _node(node: Node, box: _Box) -> str:
    label, about = (html.escape(printable(text)) for text in (node.id, node.description or node.id))
    return (
        f'<g class="{node.type}"><title>{about}</title>'
        f'<rect x="{box.left:.0f}" y="{box.middle - _HEIGHT / 2:.0f}" width="{box.right - box.left:.0f}" '
        f'height="{_HEIGHT}" rx="{5 if node.type == "Job" else _HEIGHT // 2}"/>'
        f'<text x="{(box.left + box.right) / 2:.0f}" y="{box.middle + 4.5:.1f}">{label}</text></g>'
    )


def _edge(edge: Edge, route: list[_Box]) -> str:
    if route[0].left > route[-1].left:
        # It closes a cycle, and runs a little below any edge that goes the other way.
        route = [_Box(box.right, box.left, box.middle + 8) for box in route]
    path = [f"M{route[0].right:.0f} {route[0].middle:.0f}"]
    for start, end in pairwise(route):
        bend = (start.right + end.left) / 2
        path.append(
            f"C{bend:.0f} {start.middle:.0f} {bend:.0f} {end.middle:.0f} {end.left:.0f} {end.middle:.0f}"
        )
        path += [f"H{end.right:.0f}"] if end is not route[-1] else []
    return f'<path class="edge {edge.type or ""}" d="{"".join(path)}"/>'


def lay_out(size: int, links: Sequence[tuple[int, int]]) -> tuple[dict[int, Cell], list[list[int]]]:
    """The cell of each number, and the numbers along each link.

    The nodes are those below `size`. A long link gets a way point in every layer that it crosses, so that it
    runs through no node.
    """
    layers, way_points, routes = _layers(size, links), count(size), []
    for start, end in links:
        between = range(layers[start], layers[end], 1 if layers[start] < layers[end] else -1)[1:]
        crossed = {next(way_points): layer for layer in between}
        layers |= crossed
        routes.append([start, *crossed, end])
    network: nx.Graph[int] = nx.Graph()
    network.add_nodes_from(layers)
    network.add_edges_from(step for route in routes for step in pairwise(route))
    cells: dict[int, Cell] = {}
    top = 0.0
    for part in sorted(nx.connected_components(network), key=min):
        rows = _rows({node: layers[node] for node in sorted(part)}, network)
        least = min(rows.values())
        cells |= {node: (layers[node], top + row - least) for node, row in rows.items()}
        top += max(rows.values()) - least + _BETWEEN_PARTS
    return cells, routes


def _layers(size: int, links: Sequence[tuple[int, int]]) -> dict[int, int]:
    fed = {end for _, end in links}
    network: nx.DiGraph[int] = nx.DiGraph()
    network.add_nodes_from(sorted(range(size), key=fed.__contains__))
    network.add_edges_from(links)
    # A walk from the sources ends each node after those that it feeds, unless the link closes a cycle.
    finished = list(nx.dfs_postorder_nodes(network))
    layers: dict[int, int] = {}
    for node in reversed(finished):
        neighbours = nx.all_neighbors(network, node)
        layers[node] = max((layers[each] + 1 for each in neighbours if each in layers), default=0)
    for source in set(finished) - fed:
        layers[source] = min((layers[reader] - 1 for reader in network[source]), default=0)
    return layers


def _rows(layers: Mapping[int, int], network: "nx.Graph[int]") -> dict[int, float]:
    """Sweeps to and fro, and each time draws a node to the middle of its neighbours in the layer before."""
    members: dict[int, list[int]] = {layer: [] for layer in sorted(layers.values())}
    for node, layer in layers.items():
        members[layer].append(node)
    rows = {node: float(row) for nodes in members.values() for row, node in enumerate(nodes)}
    forward = list(members)
    for sweep in [forward[::-1], forward] * _SWEEPS:
        for before, layer in pairwise(sweep):
            wanted = {
                node: fmean([rows[each] for each in network[node] if layers[each] == before] or [rows[node]])
                for node in members[layer]
            }
            rows.update(_spread(wanted))
    return rows


def _spread(wanted: Mapping[int, float]) -> Iterator[tuple[int, float]]:
    """At least one row apart. Nodes that are in each other's way form a block around their mean."""
    order = sorted(wanted, key=wanted.__getitem__)
    blocks: list[list[float]] = []
    for index, node in enumerate(order):
        blocks.append([wanted[node] - index])
        while len(blocks) > 1 and fmean(blocks[-2]) >= fmean(blocks[-1]):
            blocks[-2:] = [blocks[-2] + blocks[-1]]
    shifts = (shift for block in blocks for shift in [fmean(block)] * len(block))
    return ((node, index + shift) for index, (node, shift) in enumerate(zip(order, shifts, strict=True)))
