"""Checks what the chart installs: the CRDs, the operator and its image."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from headrace import __version__
from headrace.analysis.reference import options_of
from headrace.api.crd import custom_resource_definition
from headrace.api.kinds import KINDS
from headrace.api.resource import SHARD_LABEL, shard_of
from headrace.backends.kube.api import Api, path_of
from headrace.backends.kube.pod import ENGINE_SELECTOR
from headrace.control.ports import Body
from headrace.operations.doctor.finding import Finding

_OLDEST_KUBERNETES = (1, 29)
_OPERATORS = "app.kubernetes.io/name=headrace,app.kubernetes.io/component=operator"
_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
# Far above a Lease's life, since this machine's clock may differ from the node's.
_STALE_LEASE = timedelta(minutes=2)


@dataclass(frozen=True)
class Operator:
    deployment: Body

    def __str__(self) -> str:
        return f"{self.namespace}/{self.deployment['metadata']['name']}"

    @property
    def namespace(self) -> str:
        return str(self.deployment["metadata"]["namespace"])

    @property
    def pod(self) -> Body:
        return dict(self.deployment["spec"]["template"]["spec"])

    def option(self, name: str) -> list[str]:
        words = (word for container in self.pod["containers"] for word in container.get("args", []))
        return [word.partition("=")[2] for word in words if word.startswith(f"--{name}=")]

    def serves(self, namespace: str, shard: str) -> bool:
        is_its_shard = shard in (self.option("shard") or [shard])
        return is_its_shard and namespace in (self.option("namespace") or [namespace])

    @property
    def lease(self) -> tuple[str, str]:
        """Its namespace and name."""
        return (*self.option("lease-namespace"), self.namespace)[0], (*self.option("lease-name"), "headrace")[
            0
        ]


async def check_cluster(api: Api) -> Finding:
    version = (await api.request("GET", "/version"))["gitVersion"]
    found = f"Kubernetes {version} at {api.client.configuration.host}"
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_KUBERNETES:
        return Finding(
            "cluster", "Failed", f"{found}; the chart needs {'.'.join(map(str, _OLDEST_KUBERNETES))}"
        )
    return Finding("cluster", "OK", found)


async def check_crds(api: Api) -> Finding:
    missing, lacking = [], []
    for name, kind in KINDS.items():
        wanted = custom_resource_definition(kind)
        path = path_of(wanted["apiVersion"], "customresourcedefinitions", None, wanted["metadata"]["name"])
        if (found := await api.get(path)) is None:
            missing.append(name)
        else:
            lacking += [f"{name}.{field}" for field in sorted(_fields(wanted) - _fields(found))]
    if missing:
        return Finding("CRDs", "Failed", f"missing: {', '.join(missing)}; install the chart")
    if lacking:
        fields = lacking[0] + f" and {len(lacking) - 1} more" * (len(lacking) > 1)
        return Finding("CRDs", "Failed", f"they lack {fields}; upgrade the chart to {__version__}")
    return Finding("CRDs", "OK", f"all {len(KINDS)} have every field of {__version__}")


def _fields(crd: Body) -> set[str]:
    schemas = (version["schema"]["openAPIV3Schema"] for version in crd["spec"]["versions"])
    return {option.path for schema in schemas for option in options_of(schema)}


async def find_operators(api: Api) -> list[Operator]:
    path = path_of("apps/v1", "deployments", None)
    return [Operator(each) async for each in api.items(path, labelSelector=_OPERATORS)]


async def find_shard(api: Api, operators: list[Operator], namespace: str) -> str:
    """The namespace is read only if that can matter, since not every user may."""
    found = any(each.option("shard") for each in operators) and await api.get(
        path_of("v1", "namespaces", None, namespace)
    )
    return shard_of(found["metadata"].get("labels", {}) if found else {})


def not_one_operator(operators: list[Operator], serving: list[Operator], namespace: str) -> Finding:
    if serving:
        message = f"{' and '.join(map(str, serving))} serve '{namespace}', and would work against each other"
    elif shards := sorted({shard for each in operators for shard in each.option("shard")}):
        message = f"none serves '{namespace}'; set its label {SHARD_LABEL} to {' or '.join(shards)}"
    elif operators:
        message = (
            f"none serves '{namespace}'; add it to watchNamespaces of {' or '.join(map(str, operators))}"
        )
    else:
        message = "there is none; install the chart"
    return Finding("operator", "Failed", message)


async def check_operator(api: Api, operator: Operator) -> Finding:
    ready = operator.deployment.get("status", {}).get("readyReplicas", 0)
    wanted = operator.deployment["spec"]["replicas"]
    replicas = f"{operator} has {ready} of {wanted} replicas ready"
    if not ready:
        return Finding("operator", "Failed", replicas)
    lease = (await api.get(path_of("coordination.k8s.io/v1", "leases", *operator.lease)) or {}).get(
        "spec", {}
    )
    renewed = datetime.fromisoformat(lease["renewTime"]) if lease.get("renewTime") else None
    if not (lease.get("holderIdentity") and renewed and datetime.now(UTC) - renewed < _STALE_LEASE):
        return Finding("operator", "Failed", f"{replicas}, but none leads")
    leader = lease["holderIdentity"].partition("_")[0]
    return Finding("operator", "OK" if ready >= wanted else "Warning", f"{replicas}, and {leader} leads")


def check_version(operator: Operator) -> Finding:
    version = operator.deployment["metadata"]["labels"].get("app.kubernetes.io/version", "unknown")
    if version == __version__:
        return Finding("versions", "OK", f"this command and the chart are both {version}")
    message = (
        f"this command is {__version__} and the chart {version}, so they may judge manifests differently"
    )
    return Finding("versions", "Warning", message)


async def check_image(api: Api, operator: Operator, namespace: str) -> Finding:
    pods = [
        pod
        for where, selector in ((operator.namespace, _OPERATORS), (namespace, ENGINE_SELECTOR))
        async for pod in api.items(path_of("v1", "pods", where), labelSelector=selector)
    ]
    containers = [(pod, each) for pod in pods for each in pod["status"].get("containerStatuses", [])]
    for pod, container in containers:
        if (reason := container["state"].get("waiting", {}).get("reason")) in _PULL_FAILURES:
            name = f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"
            return Finding("image", "Failed", f"the pod {name} cannot get {container['image']}: {reason}")
    for secret in operator.option("engine-image-pull-secret"):
        if await api.get(path_of("v1", "secrets", namespace, secret)) is None:
            return Finding("image", "Failed", f"engines in '{namespace}' need the pull Secret '{secret}'")
    image = ", ".join(operator.option("engine-image"))
    if any(container.get("imageID") for _, container in containers):
        return Finding("image", "OK", f"{image} has been pulled")
    return Finding("image", "Unknown", f"no pod has pulled {image} yet")
