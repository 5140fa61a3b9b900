"""Stops a run before a masked or dropped value gets out under another name."""
