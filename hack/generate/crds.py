"""The CRDs, once for `kubectl apply` and once as templates of the chart."""

import yaml

from headrace.api.crd import custom_resource_definition
from headrace.api.kinds import INSTALLED_KINDS
from headrace.api.schema import Schema

_HEADER = "# Written by `make generate` from operator/headrace/api. Do not edit.\n"


def crd_files() -> dict[str, str]:
    files = {}
    for kind in INSTALLED_KINDS.values():
        definition = custom_resource_definition(kind)
        files[f"crds/{kind.plural}.yaml"] = _as_yaml(definition)
        files[f"charts/headrace/templates/crds/{kind.plural}.yaml"] = _as_template(definition)
    return files


def _as_yaml(definition: Schema) -> str:
    return _HEADER + yaml.safe_dump(definition, sort_keys=False, width=110)


def _as_template(definition: Schema) -> str:
    # Deleting a CRD deletes every resource of its kind, and with the Checkpoints all offsets.
    metadata = {**definition["metadata"], "annotations": {"helm.sh/resource-policy": "keep"}}
    text = _as_yaml({**definition, "metadata": metadata}).replace("{{", '{{ "{{" }}')
    return "{{- if .Values.crds.install }}\n" + text + "{{- end }}\n"
