"""What a directive's translation works on."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from headrace.importers.cdap.chain import Chain
from headrace.importers.cdap.schemas import Shape
from headrace.translate.jexl.translation import translate
from headrace.translate.jexl.values import NULL, Scope, Value
from headrace.translate.quoting import bare, escaped
from headrace.translate.wrangler import Directive


@dataclass
class Recipe(Scope):
    chain: Chain
    output: Shape
    # The directives after the one in hand.
    later: Sequence[Directive] = ()
    # The column that holds each variable of set-variable.
    variables: dict[str, str] = field(default_factory=dict)
    # Members of JSON that the rest asks for, in lower case. A later directive may be their true maker.
    tentative: set[str] = field(default_factory=set)
    # For a column that the origin has parsed, SQL that makes its value what Wrangler would have.
    as_parsed: str | None = None

    def __post_init__(self) -> None:
        self.macros = self.chain.macros

    def get(self, name: str) -> Value:
        chain = self.chain
        if name in self.variables and not chain.shape.find(name):
            return chain.get(self.variables[name])
        if self.as_parsed and chain.shape.is_open and not chain.shape.find(name):
            chain.set(name, Value(self.as_parsed.format(chain.get(name).sql)))
        return chain.get(name)

    def remark(self, message: str) -> None:
        self.chain.remark(message)

    def value(self, expression: str) -> Value:
        return translate(expression, self)

    def change(self, name: str, template: str, type_: str = "VARCHAR") -> None:
        """The template has `{}` for the column's text. Wrangler passes over a column that is not there."""
        if (value := self.get(name)) != NULL:
            self.chain.set(name, Value(template.replace("{}", value.text, 1), type_))

    def require(self, name: str) -> Value:
        """For a directive that throws on null."""
        if (value := self.get(name)) != NULL:
            self.chain.add("filter", {"where": "true"}, required_fields=[escaped(name)])
        return value

    def keep_if(self, condition: str) -> None:
        self.chain.add("filter", {"where": bare(condition)})

    def reject_unless(self, condition: str) -> None:
        """For a directive that makes error records of its own."""
        chain = self.chain
        on_error = "Fail" if chain.on_error == "Fail" and not chain.has_collector else chain.rejection
        if chain.on_error == "Fail":
            action = "fails the run" if on_error == "Fail" else "goes to the collector"
            self.remark(
                f"a record that is sent to error {action}; with fail-pipeline, CDAP's versions differ"
            )
        chain.add("filter", {"where": "true"}, preconditions=[bare(condition)], on_error=on_error)

    def mentioned(self, *, skipping: tuple[str, ...] = ("drop",)) -> list[str]:
        """Every name that the rest may want. Parsers make columns by the data, and we make only these."""
        words = [
            word
            for each in self.later
            if each.name not in skipping
            for pattern in (r"\w+", r"[^\s,:'\"{}();]+")
            for word in re.findall(pattern, each.arguments)
            if word.isidentifier() or f":{word}" in each.arguments
        ]
        return list({word.lower(): word for word in reversed([*words, *self.output.types])}.values())[::-1]

    def is_followed_by(self, *names: str) -> bool:
        return any(each.name in names for each in self.later)
