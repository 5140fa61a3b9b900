"""One System: who writes it, who reads it, and where its columns come from and go."""

from collections.abc import Iterable

from headrace.analysis.discovery import Access
from headrace.analysis.lineage import Column, Lineage, Mark
from headrace.analysis.lineage.columns import combined
from headrace.api.model import Json
from headrace.operations.answer import CommandError
from headrace.web.snapshot import NamespaceSnapshot


def system_view(snapshot: NamespaceSnapshot, id_: str, topology: str = "") -> Json:
    structure = snapshot.structure(topology)
    flow = structure.survey.flow
    node = next((each for each in flow.nodes if each.id == id_ and each.type == "System"), None)
    if node is None:
        raise CommandError(f"no Job reads or writes '{id_}'")
    return {
        **node.dump(),
        "writers": _accesses(flow.writers.get(id_, ())),
        "readers": _accesses(flow.readers.get(id_, ())),
        **_columns(structure.lineages.around(id_), id_),
    }


def _accesses(accesses: Iterable[Access]) -> list[Json]:
    return [
        {
            "job": each.job,
            "stage": each.stage,
            "connection": each.dataset.connection,
            "errors": each.errors_only,
        }
        for each in accesses
    ]


def _columns(lineage: Lineage, system: str) -> dict[str, Json]:
    written = [columns for (_, place), columns in lineage.outputs.items() if place == system]
    held, users = combined(written), _users(lineage, system)
    names = sorted({*(name for name, each in held.known.items() if each.present), *users})
    return {
        "columns": [
            {"name": name, "usedBy": users.get(name, [])}
            | (_origin(held.get(name), lineage) if written else {})
            for name in names
        ],
        # Most origins declare nothing, so there may be columns that no stage names.
        "othersFrom": sorted({each.place for each in held.others.marks("Source")} - {system}),
        "isOpen": held.others.present or not written,
    }


def _users(lineage: Lineage, system: str) -> dict[str, list[Json]]:
    """By column, the stages that depend on it in the Jobs that read the System."""
    readers = {each.job for each in lineage.flow.readers.get(system, ())}
    found: dict[str, dict[tuple[str, str], None]] = {}
    uses = [(use.job, use.stage, use.columns) for use in lineage.uses]
    masks = [(stage.job, stage.stage, tuple(stage.masked)) for stage in lineage.stages]
    for job, stage, columns in (each for each in (*uses, *masks) if each[0] in readers):
        for mark in (mark for column in columns for mark in column.history):
            if mark.name and mark.place == system and mark.kind in ("Source", "Written"):
                found.setdefault(mark.name, {})[job, stage] = None
    return {name: [{"job": job, "stage": stage} for job, stage in each] for name, each in found.items()}


def _origin(column: Column, lineage: Lineage) -> dict[str, Json]:
    if not column.present:
        return {"missing": True}
    made = [mark for mark in column.marks("Made") if mark.name == column.name.lower()]
    return {
        "name": column.name,
        "type": column.type,
        "mask": column.masking(),
        "optional": column.is_optional,
        "madeBy": [
            {"job": each.job, "stage": each.place, "formula": _formula(each, lineage)} for each in made
        ],
        "opaque": [{"job": each.job, "stage": each.place} for each in column.marks("Opaque")],
        "sources": [
            {"system": place, "column": name}
            for place, name in sorted({(each.place, each.name) for each in column.marks("Source")})
        ],
    }


def _formula(made: Mark, lineage: Lineage) -> str | None:
    stages = (each for each in lineage.stages if (each.job, each.stage) == (made.job, made.place))
    # An origin's formulas may only stand in for its columns' types.
    stages = (each for each in stages if not each.is_origin)
    return next((text for each in stages for name, text in each.formulas if name.lower() == made.name), None)
