"""What a version of a pipeline consists of, and how two versions differ.

A Pipeline's status, `plan`, `diff` and the page all take their differences from here.
"""

import json
from collections.abc import Iterator

from headrace.api.model import Json, digest
from headrace.api.pipeline import Difference, PipelineSpec
from headrace.api.revision import Revision
from headrace.api.topology import TopologyGraph
from headrace.api.wording import shorten

SIGNS = {"Added": "+", "Removed": "-", "Changed": "~"}
_PUBLISHING_FIELDS = ("draft", "history_limit")
# Differences are stored in a status, where a whole list of inline records has no place.
_LONGEST_VALUE = 200


def published(spec: PipelineSpec) -> PipelineSpec:
    """The spec without the fields that only say how to publish it."""
    return spec.but(**{name: PipelineSpec.model_fields[name].default for name in _PUBLISHING_FIELDS})


def pipeline_digest(spec: PipelineSpec) -> str:
    """Defaults are left out, so a release that adds a field leaves every digest as it is."""
    content = published(spec).model_dump(mode="json", exclude_defaults=True)
    return digest(content | {"stages": sorted(content["stages"], key=lambda stage: stage["name"])})


def diff_pipelines(before: PipelineSpec | None, after: PipelineSpec) -> list[Difference]:
    """Empty exactly when the digests are the same. Against nothing, every stage is new."""
    new = published(after).dump()
    old = new | {"stages": []} if before is None else published(before).dump()
    old_stages, new_stages = _by_name(old.pop("stages")), _by_name(new.pop("stages"))
    differences = list(_compare(None, "", old, new))
    for name, stage in new_stages.items():
        earlier = stage.get("renamedFrom")
        predecessor = name if name in old_stages or earlier in new_stages else earlier
        if predecessor in old_stages:
            differences += _compare(name, "", old_stages.pop(predecessor), stage)
        else:
            differences.append(Difference(change="Added", stage=name, after=stage["type"]))
    removed = [
        Difference(change="Removed", stage=name, before=each["type"]) for name, each in old_stages.items()
    ]
    return differences + removed


def diff_fields(before: dict[str, Json], after: dict[str, Json]) -> list[Difference]:
    """The same for the fields of any other resource."""
    return list(_compare(None, "", before, after))


def diff_revisions(before: Revision, after: Revision) -> list[Difference]:
    """Between two published versions of a Pipeline, or of a Topology."""
    if after.spec.pipeline:
        return diff_pipelines(before.spec.pipeline, after.spec.pipeline)
    old, new = (_nodes_and_edges(each.spec.topology or TopologyGraph()) for each in (before, after))
    return [
        Difference(
            change="Added" if name not in old else "Removed" if name not in new else "Changed",
            field=name,
            before=old.get(name),
            after=new.get(name),
        )
        for name in old | new
        if old.get(name) != new.get(name)
    ]


def describe_difference(difference: Difference) -> str:
    place = " ".join(filter(None, (difference.stage and f"stage {difference.stage}", difference.field)))
    values = (value for value in (difference.before, difference.after) if value is not None)
    return f"{place}: {' -> '.join(values)}"


def _nodes_and_edges(graph: TopologyGraph) -> dict[str, str]:
    nodes = {
        each.id: f"{each.pipeline} v{each.version}" if each.version else each.description or each.type
        for each in graph.nodes
    }
    return nodes | {f"{each.from_} → {each.to}": each.type or "Data" for each in graph.edges}


def _compare(stage: str | None, field: str, old: Json, new: Json) -> Iterator[Difference]:
    if digest(old) == digest(new):
        return
    if isinstance(old, dict) and isinstance(new, dict):
        yield from _compare_entries(stage, f"{field}.{{}}" if field else "{}", old, new)
    elif _is_named_list(old) and _is_named_list(new):
        olds, news = _by_name(old), _by_name(new)
        yield from _compare_entries(stage, f"{field}[{{}}]", olds, news)
        if [name for name in olds if name in news] != [name for name in news if name in olds]:
            yield _changed(stage, field, list(olds), list(news))
    else:
        yield _changed(stage, field, old, new)


def _compare_entries(
    stage: str | None, template: str, old: dict[str, Json], new: dict[str, Json]
) -> Iterator[Difference]:
    prefix, _, suffix = template.rpartition("{}")
    # The API server reorders keys, and a status must not change because of that.
    for key in sorted(old | new):
        field = f"{prefix}{key}{suffix}"
        if key not in old:
            yield Difference(change="Added", stage=stage, field=field, after=_text(new[key]))
        elif key not in new:
            yield Difference(change="Removed", stage=stage, field=field, before=_text(old[key]))
        else:
            yield from _compare(stage, field, old[key], new[key])


def _changed(stage: str | None, field: str, old: Json, new: Json) -> Difference:
    # Without quotes, a change from 5 to "5" would look like none.
    quote = type(old) is not type(new)
    before, after = _text(old, quote=quote), _text(new, quote=quote)
    return Difference(change="Changed", stage=stage, field=field, before=before, after=after)


def _is_named_list(value: Json) -> bool:
    return (
        isinstance(value, list)
        and all(isinstance(each, dict) and isinstance(each.get("name"), str) for each in value)
        and len(_by_name(value)) == len(value)
    )


def _by_name(items: list[dict[str, Json]]) -> dict[str, dict[str, Json]]:
    return {each["name"]: each for each in items}


def _text(value: Json, *, quote: bool = False) -> str:
    plain = isinstance(value, str) and not quote
    text: str = value if plain else json.dumps(value, ensure_ascii=False, sort_keys=True)
    return shorten(text, _LONGEST_VALUE)
