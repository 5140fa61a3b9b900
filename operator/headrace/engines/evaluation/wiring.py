"""Decides which stages are evaluated together."""

from collections import Counter
from collections.abc import Collection, Sequence

from headrace.api.plan import Lane, PlannedStage

# Binding a query costs more than linear time in its depth.
_LONGEST_CHAIN = 16


def chains(stages: Sequence[PlannedStage], fusable: Collection[str]) -> list[list[PlannedStage]]:
    """Groups the stages, keeping them in an order in which each group follows all that it reads.

    A stage joins the chain of its only input, if that input is `fusable` and has no other reader.
    """
    readers = Counter(lane for stage in stages for lane in stage.inputs)
    groups: list[list[PlannedStage]] = []
    ending_in: dict[Lane, list[PlannedStage]] = {}
    for stage in stages:
        sole_reader = len(stage.inputs) == 1 and readers[stage.inputs[0]] == 1
        group = ending_in.get(stage.inputs[0], []) if sole_reader else []
        if not group:
            groups.append(group)
        group.append(stage)
        if stage.name in fusable and len(group) < _LONGEST_CHAIN:
            ending_in[Lane(stage.name)] = group
    return groups
