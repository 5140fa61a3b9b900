"""Tells OpenLineage back ends of runs."""
