"""What the operator and the engines tell Prometheus about Jobs."""
