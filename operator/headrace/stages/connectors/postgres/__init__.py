"""PostgreSQL as a source and as a target. Values cross the wire as text, which every type has."""
