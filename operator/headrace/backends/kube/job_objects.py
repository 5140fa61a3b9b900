"""What a Job's engines need in a cluster besides their pods.

A ServiceAccount, Role and RoleBinding let them reach the Job's Checkpoints and no others. If they listen, a
Service leads senders to them, and keeps its address while they come and go.
"""

from headrace.api.checkpoint import Checkpoint, checkpoint_name
from headrace.api.job import Job, ServiceStatus
from headrace.api.resource import API_VERSION, GROUP, JOB_LABEL
from headrace.backends.kube.pod import account_name, owned_by
from headrace.control.ports import Body
from headrace.reconcile.outcome import StartEngine

_RBAC = "rbac.authorization.k8s.io"


def engine_access(order: StartEngine, first_checkpoint: Body, pod_account: str) -> dict[str, Body]:
    """By plural. `pod_account` differs from the Job's own when the podTemplate names one."""
    job, namespace, name = order.job.name, order.job.metadata.namespace, account_name(order.job.name)
    # They go with the Checkpoint and not with the Job, whose engines need them to drain once it is deleted.
    owner = {field: first_checkpoint["metadata"][field] for field in ("name", "uid")}
    metadata = {
        "name": name,
        "namespace": namespace,
        "labels": {JOB_LABEL: job, "app.kubernetes.io/managed-by": "headrace"},
        "ownerReferences": [{"apiVersion": API_VERSION, "kind": "Checkpoint", **owner}],
    }
    rule = {"apiGroups": [GROUP], "resources": [Checkpoint.plural]}
    # An engine reads on until a Checkpoint is missing, and must be told "not found" rather than "forbidden".
    beyond = checkpoint_name(job, len(order.checkpoints))
    account = {"serviceaccounts": {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}}
    if order.launch.plan.task:
        # An account without rights, where the namespace's default one may have been given some.
        return account
    return {
        **account,
        "roles": {
            "apiVersion": f"{_RBAC}/v1",
            "kind": "Role",
            "metadata": metadata,
            "rules": [
                {**rule, "verbs": ["get"], "resourceNames": [*order.checkpoints, beyond]},
                {**rule, "verbs": ["update"], "resourceNames": [*order.checkpoints]},
            ],
        },
        "rolebindings": {
            "apiVersion": f"{_RBAC}/v1",
            "kind": "RoleBinding",
            "metadata": metadata,
            "roleRef": {"apiGroup": _RBAC, "kind": "Role", "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": pod_account, "namespace": namespace}],
        },
    }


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
