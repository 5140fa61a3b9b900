"""Tells whether a table's values are hashed with the keys that its earlier rows were."""

import hashlib
import hmac

from headrace.edits.outline import Outline, upstream
from headrace.engine.site import Site
from headrace.plugin.covers import Strength


def key_mark(site: Site, outline: Outline, destination: str, table: str) -> str:
    """Empty if no key goes into it. It says no more of a key than any hashed value in the output does."""
    keys = set()
    for stage in upstream(outline, [destination]).values():
        covers = (cover for _, flow in stage.flows(table) if flow for cover in flow.covers_in(table))
        if stage.config and any(cover.strength == Strength.KEYED for cover in covers):
            keys |= {site.connection(name).secret("key") or "" for name in stage.config.connections()}
    marks = (
        hmac.new(key.encode(), b"headrace key mark", hashlib.sha256).hexdigest()[:8] for key in keys if key
    )
    return " ".join(sorted(marks))
