"""Runs one plan: reads origins, evaluates stages, writes destinations and checkpoints."""
