"""Runs Singer taps and targets as child processes."""
