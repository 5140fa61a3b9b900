"""The pod for an engine or a task, in three layers: defaults, the podTemplate, and what may not be changed.

The podTemplate is merged much as `kubectl patch` would. What it may ask for is up to `policy`.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from headrace.api.job import ENGINE_CONTAINER, Job, Port
from headrace.api.model import Json
from headrace.api.plan import EXPOSED_VARIABLE, METRICS_VARIABLE, Plan, PlannedTask
from headrace.api.resource import API_VERSION, GROUP, JOB_LABEL
from headrace.backends.launches import (
    DRAIN_SECONDS,
    encode_launch,
    engine_name,
    identity_of,
    needed_claims,
    needed_secrets,
)
from headrace.control.ports import Body, RefusedError
from headrace.reconcile.outcome import StartEngine

IDENTITY_ANNOTATION = f"{GROUP}/engine"
LAUNCH_ANNOTATION = f"{GROUP}/launch"
INSTANCE_LABEL = f"{GROUP}/instance"
ENGINE_SELECTOR = f"{JOB_LABEL},{INSTANCE_LABEL}"
LOST_AFTER_SECONDS = 60
_HOME = "/headrace"
_REPORT = "/dev/termination-log"
_USER = 65532
_REQUESTS = {"cpu": "100m", "memory": "256Mi"}
# For each list that is merged, the field that identifies an item. Any other list is replaced.
_IDENTIFIED_BY = {
    "containers": "name",
    "env": "name",
    "imagePullSecrets": "name",
    "tolerations": "key",
    "volumeMounts": "mountPath",
    "volumes": "name",
}
METRICS_PORT = {"name": "engine-metrics", "containerPort": 17118}


@dataclass(frozen=True)
class EngineImage:
    name: str
    pull_policy: str = "IfNotPresent"
    pull_secrets: Sequence[str] = ()


def account_name(job: str) -> str:
    """The name of the Job's ServiceAccount, Role and RoleBinding."""
    return f"headrace-job-{job}"


def owned_by(job: Job) -> Body:
    return {
        "apiVersion": API_VERSION,
        "kind": "Job",
        "name": job.name,
        "uid": job.metadata.uid,
        "controller": True,
    }


def engine_pod(order: StartEngine, image: EngineImage) -> Body:
    template = order.job.spec.pod_template or {}
    if unknown := sorted(template.keys() - {"metadata", "spec"}):
        raise RefusedError(f"podTemplate has only metadata and spec, not {', '.join(unknown)}")
    custom = _merge(_defaults(order, image), template)
    metadata = {field: custom.get("metadata", {}).get(field, {}) for field in ("labels", "annotations")}
    pod: Body = _merge({"metadata": metadata, "spec": custom.get("spec", {})}, _fixed(order))
    _request_resources(
        next(each for each in pod["spec"]["containers"] if each.get("name") == ENGINE_CONTAINER)
    )
    return pod


def _defaults(order: StartEngine, image: EngineImage) -> Body:
    container = {
        "name": ENGINE_CONTAINER,
        "image": image.name,
        "imagePullPolicy": image.pull_policy,
        "env": [{"name": "HOME", "value": "/tmp"}],
        "resources": {"requests": {}, "limits": {}},
        "volumeMounts": [{"name": "scratch", "mountPath": "/tmp"}],
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    if order.launch.plan.task:
        # The chart's pull policy is for Headrace's own image.
        del container["imagePullPolicy"]
        container["terminationMessagePolicy"] = "FallbackToLogsOnError"
    toleration = {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": LOST_AFTER_SECONDS}
    labels = {"app.kubernetes.io/name": "headrace-engine", "app.kubernetes.io/managed-by": "headrace"}
    return {
        "metadata": {
            "labels": labels,
            "annotations": {"kubectl.kubernetes.io/default-container": ENGINE_CONTAINER},
        },
        "spec": {
            "containers": [_merge(container, _listening(order.launch.plan.ports))],
            "serviceAccountName": account_name(order.job.name),
            "enableServiceLinks": False,
            # As process 1, an engine would ignore a SIGTERM that came before it had set its handler.
            "shareProcessNamespace": True,
            "terminationGracePeriodSeconds": DRAIN_SECONDS,
            "imagePullSecrets": [{"name": name} for name in image.pull_secrets],
            "tolerations": [
                {"key": f"node.kubernetes.io/{each}", **toleration} for each in ("unreachable", "not-ready")
            ],
            "volumes": [{"name": "scratch", "emptyDir": {}}],
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": _USER,
                "runAsGroup": _USER,
                "fsGroup": _USER,
                "fsGroupChangePolicy": "OnRootMismatch",
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        },
    }


def _listening(ports: Sequence[Port]) -> Body:
    if not ports:
        return {}
    container: Body = {
        "env": [{"name": EXPOSED_VARIABLE, "value": "true"}],
        "ports": [{"containerPort": each.port, "protocol": each.protocol} for each in ports],
    }
    if port := next((each.port for each in ports if each.protocol == "TCP"), None):
        container["readinessProbe"] = {"tcpSocket": {"port": port}, "periodSeconds": 2}
    return container


def _fixed(order: StartEngine) -> Body:
    """Fencing relies on one process for each epoch: started once, known by name, told only this plan."""
    job, launch = order.job, order.launch
    task = launch.plan.task
    volumes = ({} if task else _engine_volumes(launch.plan)) | _claims(launch.plan)
    container = {
        **(_task_container(task) if task else _engine_container()),
        "name": ENGINE_CONTAINER,
        "restartPolicy": None,
        "restartPolicyRules": None,
        "terminationMessagePath": _REPORT,
        "volumeMounts": [
            {
                "name": each["name"],
                "mountPath": f"{_HOME}/{at}",
                "readOnly": "persistentVolumeClaim" not in each,
            }
            for at, each in volumes.items()
        ],
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": engine_name(order),
            "namespace": job.metadata.namespace,
            "labels": {JOB_LABEL: job.name, INSTANCE_LABEL: str(launch.instance)},
            "annotations": {
                IDENTITY_ANNOTATION: json.dumps(identity_of(order)),
                LAUNCH_ANNOTATION: None if task else encode_launch(launch),
            },
            "ownerReferences": [owned_by(job)],
        },
        "spec": {
            "restartPolicy": "Never",
            "automountServiceAccountToken": task is None,
            "containers": [container],
            "volumes": list(volumes.values()),
        },
    }


def _engine_container() -> Body:
    return {
        "command": ["headrace", "engine"],
        "args": [
            f"--launch={_HOME}/plan/launch",
            f"--report={_REPORT}",
            f"--workdir={_HOME}",
            f"--secrets={_HOME}/secrets",
        ],
        # The end of a log may quote records, which do not belong in a status.
        "terminationMessagePolicy": "File",
    }


def _task_container(task: PlannedTask) -> Body:
    def literal(text: str) -> str:
        # The kubelet would replace $(NAME) with a variable's value, and it reads $$ as $.
        return text.replace("$", "$$")

    texts = task.env | {name: f"{_HOME}/volumes/{claim}" for name, claim in task.claims.items()}
    return {
        "image": task.image,
        "command": [literal(each) for each in task.command] or None,
        "env": [
            *({"name": name, "value": literal(text)} for name, text in texts.items()),
            *(
                {"name": name, "valueFrom": {"secretKeyRef": ref.dump()}}
                for name, ref in task.secrets.items()
            ),
        ],
    }


def _engine_volumes(plan: Plan) -> dict[str, Body]:
    """By where each is mounted. The plan travels in the pod itself, so a start is one atomic write."""
    launch = {"path": "launch", "fieldRef": {"fieldPath": f"metadata.annotations['{LAUNCH_ANNOTATION}']"}}
    volumes: dict[str, Body] = {"plan": {"name": "headrace-plan", "downwardAPI": {"items": [launch]}}}
    # Optional, so that a missing key is an error that the engine names, and not a pod that never starts.
    sources = [
        {
            "secret": {
                "name": name,
                "optional": True,
                "items": [{"key": k, "path": f"{name}/{k}"} for k in keys],
            }
        }
        for name, keys in needed_secrets(plan).items()
    ]
    if sources:
        volumes["secrets"] = {"name": "headrace-secrets", "projected": {"sources": sources}}
    return volumes


def _claims(plan: Plan) -> dict[str, Body]:
    return {
        f"volumes/{claim}": {
            "name": f"headrace-volume-{number}",
            "persistentVolumeClaim": {"claimName": claim},
        }
        for number, claim in enumerate(needed_claims(plan))
    }


def _request_resources(container: Body) -> None:
    """A default above the user's limit would make the pod invalid, so a limit stands in for the request."""
    resources = container.get("resources", {})
    defaults = {name: amount for name, amount in _REQUESTS.items() if name not in resources.get("limits", {})}
    container["resources"] = {**resources, "requests": {**defaults, **resources.get("requests", {})}}


def _merge(base: Json, patch: Json, path: str = "podTemplate") -> Json:
    """Maps are merged, and null removes a field."""
    if isinstance(base, dict | list) and not isinstance(patch, type(base)):
        raise RefusedError(f"{path} must be a {'map' if isinstance(base, dict) else 'list'}")
    if isinstance(base, dict):
        merged = {
            **base,
            **{k: _merge(base.get(k), v, f"{path}.{k}") for k, v in patch.items() if v is not None},
        }
        return {k: v for k, v in merged.items() if patch.get(k, v) is not None}
    if isinstance(base, list) and (field := path.rpartition(".")[2]) in _IDENTIFIED_BY:
        return _merge_items(base, patch, _IDENTIFIED_BY[field], path)
    return patch


def _merge_items(base: list[Json], patch: list[Json], by: str, path: str) -> list[Json]:
    if not all(isinstance(item, dict) for item in patch):
        raise RefusedError(f"each item of {path} must be a map")
    merged = []
    for item in base:
        matches = [each for each in patch if each.get(by) == item.get(by)]
        # Half of one volume or variable and half of another would be neither, so only containers are blended.
        if matches and path.endswith(".containers"):
            matches[0] = _merge(item, matches[0], f"{path}[{item[by]}]")
        merged += matches or [item]
    known = [item.get(by) for item in base]
    return merged + [each for each in patch if each.get(by) not in known]


def with_metrics_port(pod: Body) -> Body:
    """For the chart's PodMonitor. Not if the podTemplate sets the variable itself, or hostNetwork."""
    spec = pod["spec"]
    containers = [
        _scraped(each) if each.get("name") == ENGINE_CONTAINER else each for each in spec["containers"]
    ]
    return pod if spec.get("hostNetwork") else {**pod, "spec": {**spec, "containers": containers}}


def _scraped(container: Body) -> Body:
    env, ports = container.get("env", []), container.get("ports", [])
    if not isinstance(ports, list) or any(each.get("name") == METRICS_VARIABLE for each in env):
        return container
    variable = {"name": METRICS_VARIABLE, "value": f":{METRICS_PORT['containerPort']}"}
    return {**container, "env": [*env, variable], "ports": [*ports, METRICS_PORT]}
