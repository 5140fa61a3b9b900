"""Bytes as records and records as bytes, with a folder or a module for each format.

Nothing here knows of paths or offsets. `decoder` and `encoder` say what each format implements, and `kinds`
how a field's type is inferred.
"""
