"""What a `Rig`'s present run has loaded, as the operator would record it."""

from headrace.api.history import Load


def load_of(rig):
    checkpoints = rig.checkpoints
    states = (each.state for each in checkpoints.specs if each.state.run_id == checkpoints.terms.run.id)
    return Load.total(Load.unpacked(each.load) for each in states)


def counts(rig):
    return {(each.stage, each.action, each.table): each.records for each in load_of(rig).datasets}
