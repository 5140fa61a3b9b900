"""The versions of OpenLineage's schemas that events follow."""

from headrace import __version__
from headrace.api.model import Json
from headrace.api.resource import GROUP

PRODUCER = f"https://{GROUP}/{__version__}"
CORE = "https://openlineage.io/spec/2-0-2/OpenLineage.json#/$defs/"
_VERSIONS = {
    "ColumnLineageDatasetFacet": "1-2-0",
    "DocumentationJobFacet": "1-1-0",
    "ErrorMessageRunFacet": "1-0-1",
    "JobTypeJobFacet": "2-0-4",
    "OwnershipJobFacet": "1-0-1",
    "ProcessingEngineRunFacet": "1-1-1",
    "SchemaDatasetFacet": "1-2-0",
}


def facet(schema: str, /, **fields: Json) -> dict[str, Json]:
    version = _VERSIONS.get(schema)
    base = f"https://openlineage.io/spec/facets/{version}/{schema}.json#/$defs/" if version else CORE
    return {"_producer": PRODUCER, "_schemaURL": base + schema, **fields}
