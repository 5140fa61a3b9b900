"""Manifests as YAML that people can read and kubectl reads right."""

from collections.abc import Iterable

import yaml

from headrace.api.model import Json


def as_yaml(manifests: Iterable[Json]) -> str:
    return yaml.dump_all(manifests, Dumper=_Dumper, sort_keys=False, width=110, allow_unicode=True)


class _Dumper(yaml.SafeDumper):
    """Quotes, besides what PyYAML does, the texts that kubectl would take for a boolean or a number."""

    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        # YAML takes these for line breaks, unless they are escaped.
        if not {"\x85", "\u2028", "\u2029"}.isdisjoint(data):
            return self.represent_scalar("tag:yaml.org,2002:str", data, style='"')
        if "\n" in data:
            return self.represent_scalar("tag:yaml.org,2002:str", data, style="|")
        is_doubtful = data.lower() in ("y", "n") or data.startswith((*"'+-.0123456789",))
        return self.represent_scalar("tag:yaml.org,2002:str", data, style='"' if is_doubtful else None)


_Dumper.add_representer(str, _Dumper.represent_str)
