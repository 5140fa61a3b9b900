"""Runs GitSources on either back end: beside the control loop, with its cache, and never on its workers."""
