"""For any two pipelines, the verdict agrees with what becomes of an actual record's fields."""

from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from headrace.analysis.impact import check_change
from headrace.api.kinds import parse
from tests.analysis.impact.builders import LAKE, compute, job, read, rename, stage, where, write

IN_THE_DATA, MADE = "pq", "xyz"
ANY = st.sampled_from(IN_THE_DATA + MADE)
STEP = st.tuples(
    st.sampled_from(["compute", "compute", "rename", "drop", "keep"]), ANY, st.sampled_from(MADE)
)


def fields_after(steps):
    """Those that have values. None if a stage asks for one that has none, or overwrites one by renaming."""
    fields = set(IN_THE_DATA)
    for action, source, target in steps:
        if source not in fields or (action == "rename" and target in fields):
            return None
        kept = {"compute": fields, "keep": {source}}.get(action, fields - {source})
        fields = kept | {target} if action in ("compute", "rename") else kept
    return fields


def as_stage(action, source, target):
    if action == "compute":
        return compute(**{target: f"{source} + 1"})
    return rename(source, target) if action == "rename" else stage("select", **{action: [source]})


@st.composite
def pipelines(draw):
    steps = []
    for step in draw(st.lists(STEP, min_size=3, max_size=10)):
        if fields_after([*steps, step]):
            steps.append(step)
    return steps


@settings(max_examples=150, suppress_health_check=list(HealthCheck))
@given(pipelines(), pipelines(), st.integers(0, 5), st.data())
def test_it_is_breaking_exactly_when_the_field_is_gone(before, after, cut, data):
    assume(before != after)
    used = data.draw(st.sampled_from(sorted(fields_after(before))))

    def namespace(steps):
        stages = [as_stage(*each) for each in steps]
        first = job("a", read("raw"), *stages[:cut], write("half"))
        second = job("b", read("half"), *stages[cut:], write("orders"))
        reader = job("c", read("orders"), where(f"{used} > 0"), write("report"))
        return [parse(body) for body in (LAKE, *first, *second, *reader)]

    found = check_change(namespace(before), namespace(after))
    victims = {victim.job for each in found if each.blocks and not each.is_leak for victim in each.affected}
    assert victims == (set() if used in fields_after(after) else {"c"})
