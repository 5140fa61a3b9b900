"""Checks an installation from outside, with the user's own rights. It changes nothing."""

from collections.abc import Awaitable

from headrace.backends.kube.api import Api, connect
from headrace.control.ports import RefusedError, StoreError
from headrace.operations.doctor import installation, rights, slots
from headrace.operations.doctor.finding import Finding
from headrace.operations.target import Where


async def examine(where: Where) -> list[Finding]:
    try:
        async with connect(where.kubeconfig, where.context) as api:
            return await _examine(api, where.namespace or api.namespace)
    except StoreError as error:
        return [Finding("cluster", "Failed", str(error))]


async def _examine(api: Api, namespace: str) -> list[Finding]:
    findings = [
        await _unless_forbidden("cluster", installation.check_cluster(api)),
        await _unless_forbidden("CRDs", installation.check_crds(api)),
        await _unless_forbidden("your rights", rights.check_user(api, namespace)),
        await _unless_forbidden("slots", slots.check_slots(api, namespace)),
    ]
    try:
        operators = await installation.find_operators(api)
        shard = await installation.find_shard(api, operators, namespace)
    except RefusedError as error:
        return [*findings, Finding("operator", "Unknown", str(error))]
    serving = [each for each in operators if each.serves(namespace, shard)]
    if len(serving) != 1:
        return [*findings, installation.not_one_operator(operators, serving, namespace)]
    (operator,) = serving
    return [
        *findings,
        await _unless_forbidden("operator", installation.check_operator(api, operator)),
        await _unless_forbidden("operator's rights", rights.check_operator(api, operator, namespace)),
        installation.check_version(operator),
        await _unless_forbidden("image", installation.check_image(api, operator, namespace)),
    ]


async def _unless_forbidden(check: str, finding: Awaitable[Finding]) -> Finding:
    try:
        return await finding
    except RefusedError as error:
        return Finding(check, "Unknown", str(error))
