"""Records a task's success. An engine stores its own, but a task has no right to write a Checkpoint.

The record is one compare-and-swap under the task's epoch, so it is made once. Until then the ended pod is the
only evidence, and if that is lost the task runs again.
"""

from headrace.reconcile.job.observe import ObservedJob
from headrace.reconcile.outcome import Replace


def unrecorded_success(observed: ObservedJob) -> Replace | None:
    for engine in observed.engines:
        # Many programs exit with 0 when they are asked to stop, with their work half done.
        has_succeeded = engine.report and engine.report.outcome == "Succeeded" and not engine.stopping_since
        if not (engine.is_task and has_succeeded and observed.checkpoints.holds_grant(engine)):
            continue
        checkpoint = observed.checkpoints.by_instance[engine.instance]
        spec = checkpoint.spec
        if spec.run.id == engine.run_id and not spec.run_is_done:
            # The node's clock may differ from ours.
            ended_at = min(max(engine.ended_at or observed.now, spec.run.started_at), observed.now)
            state = spec.state.but(
                epoch=engine.epoch,
                sequence=spec.state.sequence + 1,
                time=ended_at,
                delivered_at=ended_at,
                instances=spec.instances,
                run_id=spec.run.id,
                progress="Done",
            )
            return Replace(checkpoint.but(spec=spec.but(state=state)))
    return None
