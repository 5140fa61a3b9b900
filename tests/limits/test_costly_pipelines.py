"""A Pipeline that is too costly to analyse is refused, and holds up no other."""

import threading
from contextlib import closing

import pytest
import yaml

from headrace.api.gitsource import GitSource
from headrace.api.pipeline import PipelineSpec
from headrace.control.loop.controller import Controller, Settings
from headrace.control.preflight.pipelines import PreflightedPipelines
from headrace.control.preflight.pool import Budget, PreflightPool
from headrace.gitops.git import Bounds
from headrace.gitops.remote import Remote, fetch
from headrace.reconcile.kinds import RECONCILERS
from tests.support.backends import (
    background,  # noqa: F401
    embedded,  # noqa: F401
)
from tests.support.costly import DOUBLING, filtering
from tests.support.git import Repository
from tests.support.manifests import manifest, ready
from tests.support.waiting import until

SMALL = Budget(memory_bytes=96 << 20)


def spec_of(where):
    return PipelineSpec.model_validate(filtering("any", where)["spec"])


@pytest.fixture(scope="module")
def pool():
    with closing(PreflightPool(SMALL)) as opened:
        yield opened


def test_sql_that_is_slow_to_bind_is_ended_at_the_time_limit():
    with closing(PreflightPool(Budget(cpu_seconds=0.3, memory_bytes=2 << 30))) as pool:
        assert "more than 0.3 s of CPU" in pool.objection(spec_of(DOUBLING)).message


def test_a_process_that_is_killed_from_outside_condemns_no_pipeline():
    with closing(PreflightPool()) as pool:
        assert pool.objection(spec_of("round(price * quantity, 2) > 1")) is None
        assert not pool._all
        assert pool.objection(spec_of("repeat('a', 1) = name")) is None
        (process,) = pool._idle
        process.kill()
        with pytest.raises(ChildProcessError):
            pool.objection(spec_of("repeat('a', 2) = name"))
        assert pool.objection(spec_of("repeat('a', 2) = name")) is None


def test_a_commit_with_such_a_pipeline_is_refused_at_its_file(pool, tmp_path):
    repository = Repository.create(tmp_path / "local.git")
    repository.push({"bad.yaml": yaml.safe_dump(filtering("bad", DOUBLING))})
    source = GitSource.model_validate(manifest("GitSource", "git", {"url": str(repository.bare)}, "default"))
    (problem,) = fetch(Remote(source, None, is_trusted=True), Bounds(), None, pool.objection).problems
    assert (problem.file, problem.code) == ("bad.yaml", "TooCostly")


async def test_others_are_published_while_one_is_being_analysed(pool, embedded, background):  # noqa: F811
    class Slow:
        def objection(self, spec):
            if "nullif" in spec.model_dump_json():
                begun.set()
                assert may_end.wait(60)
            return pool.objection(spec)

    def stored(name):
        return next(
            (each.body for each in loop.cache.entries() if each.key == ("Pipeline", "default", name)), {}
        )

    begun, may_end = threading.Event(), threading.Event()
    pipelines = PreflightedPipelines(Slow(), lambda key: loop.queue.add(key))
    reconcilers = {**RECONCILERS, "Pipeline": pipelines.reconcile}
    loop = Controller(embedded.store, embedded.launcher, reconcilers, Settings(workers=1))
    background(loop.run())
    await embedded.store.create(filtering("bad", DOUBLING))
    await until(begun.is_set)
    await embedded.store.create(filtering("good", "repeat('a', 3) = name"))
    await until(lambda: ready(stored("good")).get("reason") == "Published")
    assert not ready(stored("bad"))

    may_end.set()
    assert "more than 96 MiB of memory" in (await until(lambda: ready(stored("bad"))))["message"]
    assert stored("bad")["status"]["issues"][0]["code"] == "TooCostly"
    await embedded.store.replace({**stored("bad"), "spec": filtering("bad", "id > 4")["spec"]})
    await until(lambda: ready(stored("bad")).get("reason") == "Published")
