"""What one Job reads and writes, as OpenLineage datasets with their columns.

The Job is traced alone, so each column leads back to its own inputs. The back end joins the Jobs.
"""

from collections.abc import Iterator

from headrace.analysis.lineage import Column, Columns, Deployment, Lineage, Mark, trace
from headrace.api.model import Json
from headrace.control.lineage.facets import facet


def datasets_of(deployment: Deployment) -> tuple[list[Json], list[Json]]:
    """Inputs and outputs."""
    job = deployment.job.name
    lineage = trace({job: deployment})
    named: dict[str, dict[str, None]] = {system: {} for system in sorted(lineage.flow.readers)}
    met = (column for column in _columns_met(lineage) if not column.is_optional)
    for mark in (mark for column in met for mark in _sources(column, lineage)):
        named[mark.place][mark.name] = None
    inputs = [_dataset(system, _schema([Column(name) for name in names])) for system, names in named.items()]
    passing = [name for names in named.values() for name in names]
    outputs = []
    for system in sorted(lineage.flow.writers):
        columns = _written(lineage.outputs[job, system], passing)
        outputs.append(
            _dataset(
                system, _schema([x for x in columns if not x.is_optional]) | _column_lineage(columns, lineage)
            )
        )
    return inputs, outputs


def dataset_name(system: str) -> dict[str, str]:
    scheme, separator, rest = system.partition("://")
    authority, _, name = rest.partition("/")
    if scheme == "file" or not separator:
        return {"namespace": "file", "name": rest or system}
    return {"namespace": f"{scheme}://{authority}", "name": name or "/"}


def _dataset(system: str, facets: dict[str, Json]) -> Json:
    return {**dataset_name(system), "facets": facets}


def _columns_met(lineage: Lineage) -> Iterator[Column]:
    yield from (column for use in lineage.uses for column in use.columns)
    yield from (
        column for columns in lineage.outputs.values() for column in columns.known.values() if column.present
    )


def _sources(column: Column, lineage: Lineage) -> list[Mark]:
    marks = (*column.marks("Source"), *column.marks("Written"))
    return [mark for mark in marks if mark.name and mark.place in lineage.flow.readers]


def _written(columns: Columns, passing: list[str]) -> list[Column]:
    """Those that a stage sets, and those of the input that a stage names and that pass through."""
    return [
        column for name in dict.fromkeys([*passing, *columns.known]) if (column := columns.get(name)).present
    ]


def _schema(columns: list[Column]) -> dict[str, Json]:
    fields = [{"name": each.name} | ({"type": each.type} if each.type else {}) for each in columns]
    return {"schema": facet("SchemaDatasetFacet", fields=fields)} if fields else {}


def _column_lineage(columns: list[Column], lineage: Lineage) -> dict[str, Json]:
    fields = {
        column.name: {"inputFields": [_input_field(mark, column) for mark in marks]}
        for column in columns
        if (marks := _sources(column, lineage))
    }
    return {"columnLineage": facet("ColumnLineageDatasetFacet", fields=fields)} if fields else {}


def _input_field(source: Mark, column: Column) -> Json:
    # What a Job reads of its own output is masked if all of the column is.
    masking = column.masking(source if source.kind == "Source" else None)
    transformation = {"type": "DIRECT", "masking": masking in ("masked", "hashed")}
    if masking not in (None, "masked"):
        transformation["description"] = masking
    return {**dataset_name(source.place), "field": source.name, "transformations": [transformation]}
