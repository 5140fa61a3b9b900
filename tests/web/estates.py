"""Namespaces to look at."""

import json
from datetime import UTC, datetime, timedelta

from headrace.api.checkpoint import StageCounts
from headrace.api.commit import COMMIT_ANNOTATION, Commit, commit_note
from headrace.api.job import Records
from headrace.api.kinds import parse
from headrace.api.resource import GIT_SOURCE_LABEL
from headrace.control.loop.entries import Stored
from headrace.web.snapshot import NamespaceSnapshot
from tests.reconcile.estate import Estate, copying

MARKUP = "<img src=x onerror=alert(1)>"
LAKE = "volume://lake"


def counts(entered, left, errors=0, rate=0):
    return StageCounts(records=Records.of(entered, left, errors), rate=rate)


def cleaning(where, **fields):
    """Reads `one` and writes `two`."""
    spec = copying(["one"], ["two"], **fields)
    total, mask = {"name": "total", "expr": "quantity * price"}, {"name": "email", "method": "Hash"}
    spec["stages"][1]["inputs"] = ["private"]
    spec["stages"] += [
        {"name": "keep", "type": "filter", "inputs": ["in0"], "config": {"where": where}},
        {"name": "priced", "type": "compute", "inputs": ["keep"], "config": {"fields": [total]}},
        {"name": "private", "type": "mask", "inputs": ["priced"], "config": {"fields": [mask]}},
    ]
    return spec


class Shop(Estate):
    """zero → a → one → b → two → c → three, and apart from those, x → lone → y. It began an hour ago."""

    def __init__(self):
        super().__init__()
        self.now = datetime.now(UTC).replace(microsecond=0) - timedelta(hours=1)
        self.apply("GitSource", "git", {"url": "git@git.example.com:shop/config.git"})
        self.push("Pipeline", "a", copying(["zero"], ["one"]), "1", "Begin")
        self.push("Pipeline", "b", cleaning("status = 'paid'"), "1", "Begin")
        self.push("Pipeline", "c", copying(["two"], ["three"]), "1", "Begin")
        for name in "abc":
            # So long that a rate stays current however slow the test is.
            self.push("Job", name, {"pipeline": {"name": name}, "checkpointInterval": "2h"}, "1", "Begin")
        self.copy("lone", "x", "y")
        self.topology()
        self.sla(job="c", topology="t", metric="Freshness", max=600, alertText=MARKUP)

    def push(self, kind, name, spec, digit, message):
        """Leaves the marks that a GitSource does."""
        commit = Commit(id=digit * 40, author=f"{MARKUP} <a@example.com>", message=message)
        parsed = parse({"kind": kind, "metadata": {"name": name}, "spec": spec})
        self.apply(kind, name, spec, {COMMIT_ANNOTATION: commit_note(commit, parsed.spec)})
        stored = self.resources[kind, name]
        self._store(stored.but(metadata=stored.metadata.but(labels={GIT_SOURCE_LABEL: "git"})))

    def break_b(self):
        for name in "abc":
            self.deliver(name)
        self.advance(minutes=1)
        self.push("Pipeline", "b", cleaning(f"status = '{MARKUP}'", owner=MARKUP), "2", f"Tighten {MARKUP}")
        self.settle()
        self.drain("b")
        self.fail("b", stage="keep", message=MARKUP, retryable=False)
        self.advance(minutes=11)
        self.deliver("a", stages={"in0": counts(900, 900, rate=40), "out0": counts(900, 880, 20, rate=39)})
        return self

    def snapshot(self):
        stored = [Stored(each.dump()) for each in self.resources.values()]
        return NamespaceSnapshot("default", self.now, {each.key: each for each in stored})


def crowd(size):
    """A Shop with so many more Jobs: copies of one, in trees of 50 that all grow from one folder."""
    shop, model = Shop().break_b(), Estate()
    model.now = shop.now
    model.copy("name-here", "reads-here", "writes-here")
    model.settle()
    texts = [json.dumps(each.dump()) for each in model.resources.values() if "name-here" in each.name]
    for number in range(size):
        tree, place = divmod(number, 50)
        reads = f"t{50 * tree + (place - 1) // 2}" if place else "raw"
        for text in texts:
            text = text.replace("name-here", f"job-{number}").replace('"uid": "', f'"uid": "{number}')
            made = parse(json.loads(text.replace("reads-here", reads).replace("writes-here", f"t{number}")))
            shop.resources[made.kind, made.name] = made
    return shop
