"""Requests to the Jobs of a World, made as the commands make them."""

from itertools import count

from headrace.api.job import Job
from headrace.api.request import Request
from headrace.reconcile.job.requests import annotations_for, reported

_IDS = count(1000)


def ask(world, action, name="j", by=None, **options):
    """Returns the request's id. No pass has seen it yet."""
    job, id_ = world.get(Job, name), f"r{next(_IDS)}"
    request = Request.model_validate({"action": action, "jobUid": job.metadata.uid, **options})
    world.annotate(name, annotations_for(job, id_, request, by))
    return id_


def answer(world, id_, name="j"):
    return reported(world.get(Job, name), id_)
