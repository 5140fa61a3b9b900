"""Asks the API server what the user and the operator may do."""

import asyncio
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from headrace.api.kinds import USER_KINDS
from headrace.api.resource import GROUP
from headrace.backends.kube.api import Api, path_of
from headrace.control.ports import Body
from headrace.operations.doctor.finding import Finding
from headrace.operations.doctor.installation import Operator

_REVIEWS = "authorization.k8s.io/v1"
_MOST_NAMED = 5
_USERS_KINDS = [kind.plural for kind in USER_KINDS.values()]
_OWN_KINDS = ["checkpoints", "revisions"]
# Groups, resources and verbs. A test holds these equal to the chart's.
OPERATOR_RULES = [
    (GROUP, _USERS_KINDS, "get list watch create update patch delete"),
    (GROUP, [f"{each}/status" for each in _USERS_KINDS], "patch"),
    (GROUP, _OWN_KINDS, "get list watch create update delete"),
    ("", ["pods"], "get list watch create delete"),
    ("", ["services"], "create patch delete"),
    ("", ["persistentvolumeclaims", "secrets"], "get"),
    ("", ["events"], "create"),
    ("", ["serviceaccounts"], "create patch"),
    ("rbac.authorization.k8s.io", ["rolebindings", "roles"], "create patch"),
]
_READER_RULES = [(GROUP, _USERS_KINDS + _OWN_KINDS, "list")]
_EDITOR_RULES = [(GROUP, _USERS_KINDS, "create patch"), ("", ["pods"], "list"), ("", ["pods/log"], "get")]


class Right(NamedTuple):
    verb: str
    group: str
    resource: str
    namespace: str
    name: str = ""


def rights_in(rules: Sequence[tuple[str, list[str], str]], namespace: str) -> Iterator[Right]:
    for group, resources, verbs in rules:
        yield from (Right(verb, group, each, namespace) for each in resources for verb in verbs.split())


async def check_user(api: Api, namespace: str) -> Finding:
    if denied := await _denied(api, list(rights_in(_READER_RULES, namespace))):
        return Finding("your rights", "Failed", f"in '{namespace}' you may not {denied}")
    if denied := await _denied(api, list(rights_in(_EDITOR_RULES, namespace))):
        return Finding("your rights", "Warning", f"in '{namespace}' you may read, but not {denied}")
    return Finding("your rights", "OK", f"you may read and write Headrace's resources in '{namespace}'")


async def check_operator(api: Api, operator: Operator, namespace: str) -> Finding:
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
