"""Checks an installation from outside: the CRDs, the operator, its image, rights and idle slots.

It uses the user's own rights and changes nothing. A check that the user may not make is Unknown, not Failed,
and the others go on.
"""

import asyncio
import re
from collections.abc import Awaitable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from headrace import __version__
from headrace.analysis.reference import options_of
from headrace.api.checkpoint import Checkpoint, CheckpointSpec
from headrace.api.crd import custom_resource_definition
from headrace.api.job import Job
from headrace.api.kinds import INSTALLED_KINDS, USER_KINDS
from headrace.api.resource import API_VERSION, GROUP, SHARD_LABEL, shard_of
from headrace.backends.kube.api import Api, connect, path_of
from headrace.backends.kube.pod import ENGINE_SELECTOR
from headrace.control.ports import Body, RefusedError, StoreError
from headrace.control.slots import idle_slots
from headrace.operations.client import Where

_OLDEST_KUBERNETES = (1, 29)
_OPERATORS = "app.kubernetes.io/name=headrace,app.kubernetes.io/component=operator"
_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
# Far above a Lease's life, since this machine's clock may differ from the node's.
_STALE_LEASE = timedelta(minutes=2)
_REVIEWS = "authorization.k8s.io/v1"
_MOST_NAMED = 5
_USERS_KINDS = [kind.plural for kind in USER_KINDS.values()]
_OWN_KINDS = ["checkpoints", "pools", "revisions"]
# Groups, resources and verbs. A test holds these equal to the chart's.
OPERATOR_RULES = [
    (GROUP, _USERS_KINDS, "get list watch create update patch delete"),
    (GROUP, [f"{each}/status" for each in (*_USERS_KINDS, "pools")], "patch"),
    (GROUP, _OWN_KINDS, "get list watch create update delete"),
    (GROUP, ["runhistories"], "get create update delete"),
    ("", ["pods"], "get list watch create delete"),
    ("", ["services"], "create patch delete"),
    ("", ["persistentvolumeclaims", "secrets"], "get"),
    ("", ["events"], "create"),
    ("", ["serviceaccounts"], "create patch"),
    ("rbac.authorization.k8s.io", ["rolebindings", "roles"], "create patch"),
]
_READER_RULES = [(GROUP, _USERS_KINDS + _OWN_KINDS, "list"), (GROUP, ["runhistories"], "get")]
_EDITOR_RULES = [(GROUP, _USERS_KINDS, "create patch"), ("", ["pods"], "list"), ("", ["pods/log"], "get")]
# As in the chart's alert. A daily Job stays within it.
_LONGEST_WAIT = timedelta(hours=25)


class Finding(NamedTuple):
    check: str
    # Unknown: the user may not read what would tell.
    result: Literal["OK", "Warning", "Failed", "Unknown"]
    message: str


async def examine(where: Where) -> list[Finding]:
    try:
        async with connect(where.kubeconfig, where.context) as api:
            return await _examine(api, where.namespace or api.namespace)
    except StoreError as error:
        return [Finding("cluster", "Failed", str(error))]


async def _examine(api: Api, namespace: str) -> list[Finding]:
    findings = [
        await _unless_forbidden("cluster", check_cluster(api)),
        await _unless_forbidden("CRDs", check_crds(api)),
        await _unless_forbidden("your rights", check_user_rights(api, namespace)),
        await _unless_forbidden("slots", check_slots(api, namespace)),
    ]
    try:
        operators = await find_operators(api)
        shard = await find_shard(api, operators, namespace)
    except RefusedError as error:
        return [*findings, Finding("operator", "Unknown", str(error))]
    serving = [each for each in operators if each.serves(namespace, shard)]
    if len(serving) != 1:
        return [*findings, not_one_operator(operators, serving, namespace)]
    (operator,) = serving
    return [
        *findings,
        await _unless_forbidden("operator", check_operator(api, operator)),
        await _unless_forbidden("operator's rights", check_operator_rights(api, operator, namespace)),
        check_version(operator),
        await _unless_forbidden("image", check_image(api, operator, namespace)),
    ]


async def _unless_forbidden(check: str, finding: Awaitable[Finding]) -> Finding:
    try:
        return await finding
    except RefusedError as error:
        return Finding(check, "Unknown", str(error))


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
    for name, kind in INSTALLED_KINDS.items():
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
    return Finding("CRDs", "OK", f"all {len(INSTALLED_KINDS)} have every field of {__version__}")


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


class Right(NamedTuple):
    verb: str
    group: str
    resource: str
    namespace: str
    name: str = ""


def rights_in(rules: Sequence[tuple[str, list[str], str]], namespace: str) -> Iterator[Right]:
    for group, resources, verbs in rules:
        yield from (Right(verb, group, each, namespace) for each in resources for verb in verbs.split())


async def check_user_rights(api: Api, namespace: str) -> Finding:
    if denied := await _denied(api, list(rights_in(_READER_RULES, namespace))):
        return Finding("your rights", "Failed", f"in '{namespace}' you may not {denied}")
    if denied := await _denied(api, list(rights_in(_EDITOR_RULES, namespace))):
        return Finding("your rights", "Warning", f"in '{namespace}' you may read, but not {denied}")
    return Finding("your rights", "OK", f"you may read and write Headrace's resources in '{namespace}'")


async def check_operator_rights(api: Api, operator: Operator, namespace: str) -> Finding:
    account = (
        f"system:serviceaccount:{operator.namespace}:{operator.pod.get('serviceAccountName', 'default')}"
    )
    groups = [
        "system:authenticated",
        "system:serviceaccounts",
        f"system:serviceaccounts:{operator.namespace}",
    ]
    # One that serves all namespaces lists and watches them at once.
    rights = list(rights_in(OPERATOR_RULES, namespace if operator.option("namespace") else ""))
    rights += [Right(verb, "coordination.k8s.io", "leases", *operator.lease) for verb in ("get", "update")]
    if denied := await _denied(api, rights, {"user": account, "groups": groups}):
        return Finding("operator's rights", "Failed", f"{account} may not {denied}")
    return Finding("operator's rights", "OK", f"it has all {len(rights)} that it needs")


async def _denied(api: Api, rights: list[Right], subject: Body | None = None) -> str:
    """In words. Without a subject, of the caller."""
    allowed = await asyncio.gather(*(_is_allowed(api, right, subject) for right in rights))
    denied = [f"{right.verb} {right.resource}" for right, may in zip(rights, allowed, strict=True) if not may]
    more = len(denied) - _MOST_NAMED
    return ", ".join(denied[:_MOST_NAMED]) + f" and {more} more" * (more > 0)


async def _is_allowed(api: Api, right: Right, subject: Body | None) -> bool:
    kind = "SubjectAccessReview" if subject else "SelfSubjectAccessReview"
    resource, _, subresource = right.resource.partition("/")
    attributes = {**right._asdict(), "resource": resource, "subresource": subresource}
    body = {
        "apiVersion": _REVIEWS,
        "kind": kind,
        "spec": {"resourceAttributes": attributes, **(subject or {})},
    }
    answer = await api.request("POST", path_of(_REVIEWS, f"{kind.lower()}s", None), body)
    return bool(answer["status"]["allowed"])


async def check_slots(api: Api, namespace: str) -> Finding:
    by_job: dict[str, list[CheckpointSpec]] = {}
    async for body in api.items(path_of(API_VERSION, Checkpoint.plural, namespace)):
        if body["spec"].get("state", {}).get("leftBehind"):
            spec = CheckpointSpec.model_validate(body["spec"])
            by_job.setdefault(spec.job, []).append(spec)
    warnings: list[str] = []
    for name, specs in by_job.items():
        job = await api.get(path_of(API_VERSION, Job.plural, namespace, name))
        idle = idle_slots(Job.model_validate(job) if job else None, specs)
        if idle and (idle.why != "Waiting" or datetime.now(UTC) - idle.since > _LONGEST_WAIT):
            state = f"is {idle.why.lower()}, and last read at {idle.since:%Y-%m-%d %H:%M} UTC"
            warnings += (f"the Job '{name}' {state}: {note}" for note in idle.notes)
    if warnings:
        return Finding("slots", "Warning", "; ".join(warnings))
    return Finding("slots", "OK", "no Job leaves a replication slot unread")
