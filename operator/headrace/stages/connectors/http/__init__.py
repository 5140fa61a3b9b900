"""Whatever speaks HTTP."""
