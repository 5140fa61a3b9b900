"""Tells each DataSLA's recipients when it is breached, and when that is over."""
