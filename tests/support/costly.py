"""Small manifests that cost much to read or to analyse."""

from functools import reduce

from tests.support.backends import (
    background,  # noqa: F401
    embedded,  # noqa: F401
)
from tests.support.manifests import manifest

# Each level doubles what DuckDB binds, since nullif is a macro that names its argument twice.
DOUBLING = reduce(lambda inner, _: f"nullif({inner}, 1)", range(40), "id") + " > 1"
LAUGHS = ", ".join(["a0: &a0 []", *(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]" for n in range(30))])


def filtering(name, where):
    stages = [
        {"name": "source", "type": "files.read", "config": {"path": "in"}},
        {"name": "some", "type": "filter", "inputs": ["source"], "config": {"where": where}},
        {"name": "sink", "type": "discard", "inputs": ["some"]},
    ]
    return manifest("Pipeline", name, {"stages": stages}, "default")
