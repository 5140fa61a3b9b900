"""No modules import each other, also by way of others or from inside a function."""

import graphlib
from pathlib import Path

import grimp
import pytest

import headrace

SOURCES = Path(headrace.__file__).parent.parent


def opens_its_stage(graph, importer, imported):
    """A config imports what runs it from inside a function, so that validation needs no driver."""
    if not importer.endswith(".config"):
        return False
    lines = (SOURCES / f"{importer.replace('.', '/')}.py").read_text().splitlines()
    places = graph.get_import_details(importer=importer, imported=imported)
    return all(lines[each["line_number"] - 1].startswith(" ") for each in places)


def test_the_only_circles_are_those_of_a_config_that_opens_its_stage():
    graph = grimp.build_graph("headrace", exclude_type_checking_imports=True, cache_dir=None)
    imports = {
        module: {
            each
            for each in graph.find_modules_directly_imported_by(module)
            if not opens_its_stage(graph, module, each)
        }
        for module in graph.modules
    }
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        pytest.fail("these import each other: " + " -> ".join(reversed(error.args[1])))
