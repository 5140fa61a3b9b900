"""Reads manifests as kubectl and the API server would, and remembers the line of every field."""

from headrace.analysis.manifests.files import is_manifest_path
from headrace.analysis.manifests.loader import Manifest, Manifests, load_manifests, load_sources
from headrace.analysis.manifests.problems import Problem
from headrace.analysis.manifests.secrets import SecretValues, env_secrets

__all__ = [
    "Manifest",
    "Manifests",
    "Problem",
    "SecretValues",
    "env_secrets",
    "is_manifest_path",
    "load_manifests",
    "load_sources",
]
