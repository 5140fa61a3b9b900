"""Stages that decide where a record goes, or when the run ends."""

import re

from headrace.api.plan import ERRORS, EVENTS
from headrace.importers.names import slug, unused
from headrace.importers.streamsets.chain import Chain
from headrace.plugin.tables import OP
from headrace.translate import GapError
from headrace.translate.quoting import quoted
from headrace.translate.streamsets.values import Value

_DEFAULT = "default"


def selector(chain: Chain) -> None:
    lanes: dict[str, str] = {}
    names: dict[str, str] = {}
    for each in chain.options.entries("lanePredicates"):
        predicate, name = each.written("predicate").strip(), _DEFAULT
        if predicate != _DEFAULT:
            words = [word for word in re.findall(r"""['"]([^'"]*)['"]""", predicate) if slug(word, "")]
            name = unused(slug(words[-1][:24] if words else "", "case"), {*lanes, _DEFAULT, ERRORS, EVENTS})
            lanes[name] = chain.condition(predicate)
        names[each.written("outputLane")] = name
    # A fragment puts a prefix before the names of its lanes.
    matches = [[each for each in names if output.endswith(each)] for output in chain.node.outputs]
    if not all(matches):
        raise GapError("one of its outputs has no condition")
    chain.lanes = [names[max(each, key=len)] if lanes else "" for each in matches]
    if chain.flow.is_changelog:
        if any(OP in each for each in lanes.values()):
            raise GapError("deletes take every lane of a route here, so it cannot part changes by operation")
        chain.remark("deletes take every lane, and an update is a delete on those that it does not match")
    if lanes:
        chain.add("route", {"lanes": [{"name": name, "where": where} for name, where in lanes.items()]})


def deduplicator(chain: Chain) -> None:
    options = chain.options
    compares_all = options.only("compareFields", "ALL_FIELDS", "SPECIFIED_FIELDS") == "ALL_FIELDS"
    paths = options.paths("fieldsToCompare")
    if compares_all and chain.flow.carriers:
        raise GapError("comparing all fields would compare header attributes too; name the fields")
    seconds = options.number("timeWindowSecs")
    config = {
        "keys": [] if compares_all else list(map(chain.name_of, paths)),
        "nullsMatch": not compares_all,
        "count": options.number("recordCountWindow") or None,
        "within": f"{seconds}s" if seconds else None,
    }
    chain.add("dedupe", config)
    chain.lanes = ["", "duplicates"]
    chain.remark("what it has seen survives a restart; in a cluster, much of that needs the Job's stateStore")


def static_lookup(chain: Chain) -> None:
    rows = [(each.fixed("key"), each.fixed("value")) for each in chain.options.entries("values")]
    table = ", ".join(f"{quoted(key)}: {quoted(value)}" for key, value in dict(rows).items())
    chain.options.pass_over("mode$")
    for each in chain.options.entries("lookups"):
        key = chain.value(each.written("keyExpr")).as_text()
        chain.assign(each.path("outputFieldPath"), Value(f"MAP {{{table}}}[{key}]", "text"))


def aggregator(chain: Chain) -> None:
    """Its records pass as they are, and its results are events."""
    if chain.node.events:
        raise GapError("its events hold each window's groups in one map; aggregate gives a record for each")
    chain.options.pass_over("")
    chain.remark("it makes no events, only charts, and is left out")


def needless(chain: Chain) -> None:
    chain.options.pass_over("")
    chain.remark("it changes no record, and is left out")


def schema_generator(chain: Chain) -> None:
    chain.options.pass_over("")
    chain.remark("it is left out, since destinations take their schema from the records")


def avro_to_parquet(chain: Chain) -> None:
    chain.options.pass_over("")
    chain.remark("it is left out: the origin reads Avro, and the destination writes Parquet")


def trash(chain: Chain) -> None:
    chain.add("discard")


def to_error(chain: Chain) -> None:
    chain.options.pass_over("errorMessage")
    stops = chain.options.flag("stopPipelineOnError")
    chain.add("discard", preconditions=["false"], on_error="Fail" if stops else None)


def finisher(chain: Chain) -> None:
    type_ = chain.options.fixed("eventType")
    if chain.options.flag("reactToEvents"):
        chain.add("filter", {"where": chain.condition(f"${{record:eventType() == '{type_}'}}")})
    chain.options.pass_over("resetOffset")
    chain.add("finish")
