"""Judges a run by what its target holds, against a query that PostgreSQL answers.

After a run that succeeds, the target equals the query. A run that fails has published no wrong row and
deleted no right one, and the edit that its message names leads to an equal target.
"""

import json
import random
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal

from tests.oracles.databases import Databases
from tests.oracles.deployment import Deployment, published, stage

_NUMERAL = re.compile(r"-?\d+(\.\d+)?")
# One run may be at fault in several ways, and names one at a time.
_MOST_EDITS = 3


@dataclass
class Case:
    dice: random.Random
    deployment: Deployment
    databases: Databases
    # The columns that are compared, the query that gives them, and how to get them from the target.
    columns: list[str] = field(default_factory=list)
    expected: Callable[[], list] = list
    actual: Callable[[], list] = list
    # For each text that a refusal may rightly hold, the edit that it asks for. The first match counts.
    edits: dict[str, Callable[[], None]] = field(default_factory=dict)

    @classmethod
    def of(cls, seed, folder, databases):
        return cls(random.Random(seed), Deployment(folder, others=databases.manifests()), databases)

    def chance(self, share):
        return self.dice.random() < share

    def some(self, **choices):
        """Options, each with one of its values. None leaves the option out."""
        chosen = {name: self.dice.choice(values) for name, values in choices.items()}
        return {name: value for name, value in chosen.items() if value is not None}

    def add(self, name, type_, **config):
        stages = self.deployment.stages
        stages.append(stage(name, type_, stages[-1]["name"], **config))

    def note(self, text):
        self.deployment.story.append(text)

    def setting(self, name, **options):
        return lambda: self.deployment[name]["config"].update(options)

    def in_files(self, folder):
        return [[record.get(name) for name in self.columns] for record in published(folder)]

    def in_table(self, table):
        if f"public.{table}" not in self.databases.tables("warehouse"):
            return []
        rows = self.databases.run("warehouse", f"SELECT to_jsonb(t)::text FROM {table} t")
        return [[_loads(text).get(name) for name in self.columns] for (text,) in rows]

    def run(self):
        """Fails the test unless the run, or the edits that it asks for, end in an equal target."""
        for _ in range(_MOST_EDITS + 1):
            before = _bag(self.actual())
            result = self.deployment.run()
            after, expected = _bag(self.actual()), _bag(self.expected())
            if result.succeeded:
                self._require_none("missing", expected - after)
                self._require_none("too many", after - expected)
                return
            self._require_none("published by a failed run", after - (before | expected))
            self._require_none("deleted by a failed run", (before & expected) - after)
            named = next((text for text in self.edits if text in result.said), None)
            assert named, f"the failure names no edit that fits\n{self.deployment}"
            self.note(f"edited as '{named}' asks")
            self.edits[named]()
        raise AssertionError(f"the edits that it names do not settle it\n{self.deployment}")

    def _require_none(self, what, rows):
        shown = [str(row)[:150] for row in list(rows.elements())[:5]]
        assert not rows, f"{rows.total()} rows {what}, as {self.columns}: {shown}\n{self.deployment}"


def _loads(text):
    return json.loads(text, parse_float=Decimal)


def _bag(rows):
    return Counter(tuple(map(_plain, row)) for row in rows)


def _plain(value):
    """A value apart from how a format spells it."""
    text = value.isoformat() if isinstance(value, datetime) else str(value)
    if value is None or text == "":
        return None
    if _NUMERAL.fullmatch(text):
        return Decimal(text)
    return text[:19].replace(" ", "T") if text.startswith("20") and ":" in text else text
