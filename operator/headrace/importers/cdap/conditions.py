"""A condition's expression as a `runIf`."""

from dataclasses import dataclass

from headrace.importers.cdap.export import Node
from headrace.importers.cdap.macros import Macros
from headrace.translate import GapError
from headrace.translate.jexl.translation import translate
from headrace.translate.jexl.values import Scope, Value


@dataclass
class _Run(Scope):
    macros: Macros

    def get(self, name: str) -> Value:
        if name != "runtime":
            raise GapError(f"it reads '{name}', but runIf is decided before a run, on parameters alone")
        return Value("NULL", "ARGUMENTS")


def condition(node: Node, macros: Macros) -> str:
    """SQL that is never NULL, as an operand."""
    if node.plugin != "Conditional":
        raise GapError(f"the condition {node.plugin} has no counterpart")
    return translate(node.properties.get("expression", ""), _Run(macros)).truth
