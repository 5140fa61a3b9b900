"""What validation says of a query."""

from headrace.analysis.validate import validate_pipeline
from tests.analysis.builders import pipeline, sink, source, stage


def errors_of(query, *inputs, follow=False):
    inputs = inputs or ("a",)
    origins = [source(name, follow=follow, eventTime={"field": "t"}) for name in inputs]
    issues = validate_pipeline(
        pipeline(*origins, stage("q", "sql", *inputs, config={"query": query}), sink("q"))
    )
    return [each.message for each in issues if each.severity == "Error"]
