"""The rule for Jobs that share a pool."""

from collections.abc import Iterator, Mapping

from headrace.analysis.issues import issue
from headrace.api.job import Job
from headrace.api.pipeline import Issue


def check_pool_limits(jobs: Mapping[str, Job]) -> Iterator[tuple[str, Issue]]:
    pools = {name: job.spec.pool for name, job in jobs.items() if job.spec.pool}
    least: dict[str, tuple[int, str]] = {}
    for name, pool in pools.items():
        least[pool.name] = min(least.get(pool.name, (pool.limit, name)), (pool.limit, name))
    for name, pool in pools.items():
        limit, strictest = least[pool.name]
        if limit < pool.limit:
            message = (
                f"the pool '{pool.name}' has the limit {limit} and not {pool.limit}, "
                f"because the Job '{strictest}' says so and the least counts"
            )
            yield name, issue("PoolLimitsDiffer", ("spec", "pool", "limit"), message, "Warning")
