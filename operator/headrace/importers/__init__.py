"""Manifests from other tools' files.

An importer reads with `files` and fills a `draft.Migration`. All that follows is the same for every tool:
`manifests` words it, `checking` validates it, `output` writes it and `report` tells of it. The tools'
expression languages are in `headrace.translate`.

An import must not change what a pipeline does without saying so. A part either has a faithful translation,
or it raises GapError and becomes an `unsupported` stage in its place, which no Job runs. So one such part
costs only itself, and the stages around it are still written. Each importer also remembers which options it
has read, and reports the rest.
"""
