"""The same manifests under a GitSource, kustomize and Argo CD."""

import shutil
from datetime import UTC, datetime

import pytest
import yaml
from lupa.lua51 import LuaRuntime

from headrace.analysis.folder import check_manifests
from headrace.analysis.manifests import load_sources
from headrace.api.kinds import USER_KINDS, parse
from headrace.gitops.git import Bounds
from headrace.gitops.remote import Remote, fetch
from headrace.reconcile.conditions import Ready, Stalled, Waiting, conclude
from tests.gitops.builders import remote
from tests.support import ROOT
from tests.support.manifests import job, with_metadata
from tests.support.namespace import Namespace

ENVIRONMENTS = ROOT / "examples/environments"
ARGO_SETTINGS = ROOT / "integrations/argocd/argocd-cm.yaml"


def built(cluster, folder):
    manifests = load_sources([("built.yaml", cluster.kubectl("kustomize", folder).encode())])
    assert check_manifests(manifests, "complete") == []
    return {each.key: each.body for each in manifests.entries}


@pytest.mark.parametrize("environment", ["dev", "staging", "prod"])
def test_a_git_source_and_kustomize_read_an_environment_alike(api_server, local, environment):
    shutil.copytree(ENVIRONMENTS, local.tree, dirs_exist_ok=True)
    local.push({})
    source = remote(local.url, paths=["base", environment]).source
    source = source.but(metadata=source.metadata.but(namespace=environment))
    snapshot = fetch(Remote(source, None, is_trusted=True), Bounds())
    assert (len(snapshot.wanted), snapshot.problems) == (3, [])
    wanted = {key: each.body for key, each in snapshot.wanted.items()}
    assert wanted == built(api_server, ENVIRONMENTS / environment)


def test_the_overlay_patches_a_job_and_one_stage(api_server):
    assert len(built(api_server, ENVIRONMENTS / "overlay")) == 3
    region = Namespace.create(api_server, "prod-eu", unique=False)
    region.kubectl("apply", "--server-side", "--kustomize", ENVIRONMENTS / "overlay")
    spec, stages = (
        region.get("hjob", "big-orders")["spec"],
        region.get("hpipe", "big-orders")["spec"]["stages"],
    )
    region.kubectl("delete", "--kustomize", ENVIRONMENTS / "overlay")
    assert spec["schedule"] == {"cron": "*/10 * * * *", "timeZone": "Europe/Berlin"}
    assert spec["parameters"] == {"least": 450}
    assert [stage["config"].get("format") for stage in stages] == [None, None, "csv"]
    assert stages[1]["config"] == {"where": "total >= ${least}"}


def argo_health(body):
    script = yaml.safe_load(ARGO_SETTINGS.read_text())["data"][
        "resource.customizations.health.headrace.dev_Job"
    ]
    lua = LuaRuntime()
    lua.globals().obj = lua.table_from(body, recursive=True)
    return dict(lua.execute(script))


@pytest.mark.parametrize(
    ("verdict", "health"),
    [
        (Ready("Running", "why"), "Healthy"),
        (Ready("Held", "why"), "Suspended"),
        (Waiting("Upgrading", "why"), "Progressing"),
        (Waiting("BackOff", "why"), "Degraded"),
        (Stalled("RolledBack", "why"), "Degraded"),
    ],
)
def test_argo_cd_reads_the_conditions_of_the_present_generation(verdict, health):
    resource = parse(with_metadata(job(), generation=2))
    body = resource.but(status=conclude(resource, resource.status, verdict, datetime.now(UTC))).dump()
    assert argo_health(body) == {"status": health, "message": "why"}
    assert argo_health(with_metadata(body, generation=3))["status"] == "Progressing"
    assert argo_health(job())["status"] == "Progressing"


def test_the_documented_patch_gives_argo_cd_a_check_for_each_kind(kube):
    kube.kubectl("create", "configmap", "argocd-cm", "--from-literal=own=kept")
    kube.kubectl("patch", "configmap", "argocd-cm", "--patch-file", ARGO_SETTINGS)
    checks = {f"resource.customizations.health.headrace.dev_{kind}" for kind in USER_KINDS}
    assert kube.get("configmap", "argocd-cm")["data"].keys() == {"own", *checks}
