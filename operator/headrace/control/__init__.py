"""The control loop, its ports, and what runs beside it: fetching git, alerts, lineage and metrics."""
