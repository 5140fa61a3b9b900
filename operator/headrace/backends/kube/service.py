"""The Service that leads senders to a Job's engines. It keeps its address while they come and go."""

from headrace.api.job import Job, ServiceStatus
from headrace.api.resource import JOB_LABEL
from headrace.backends.kube.pod import owned_by
from headrace.control.ports import Body


def engine_service(job: Job, service: ServiceStatus) -> Body:
    ports = [{"name": f"{each.protocol.lower()}-{each.port}", **each.dump()} for each in service.ports]
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {
            "name": service.name,
            "namespace": job.metadata.namespace,
            "labels": {JOB_LABEL: job.name, "app.kubernetes.io/managed-by": "headrace"},
            "ownerReferences": [owned_by(job)],
        },
        "spec": {"selector": {JOB_LABEL: job.name}, "ports": ports},
    }
