"""What a change to one namespace would do: what it breaks, restarts, orphans and rewires.

`compare` traces the columns of two sets of Jobs and judges the difference. `headrace plan`, a GitSource and
the Job reconciler all go by it, so that they cannot disagree.
"""

from headrace.analysis.impact.comparison import compare, may_break, meets_earlier_data, unmasking
from headrace.analysis.impact.findings import Finding, allowed_by, annotation_for, refusal
from headrace.analysis.impact.masks import unmasked_since
from headrace.analysis.impact.namespace import Namespace, check_change

__all__ = [
    "Finding",
    "Namespace",
    "allowed_by",
    "annotation_for",
    "check_change",
    "compare",
    "may_break",
    "meets_earlier_data",
    "refusal",
    "unmasked_since",
    "unmasking",
]
