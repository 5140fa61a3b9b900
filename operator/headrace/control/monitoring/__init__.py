"""What the operator and the engines tell Prometheus about Jobs and SLAs."""

# Prometheus keeps the labels `job` and `instance` for its targets, so ours have other names.
JOB_LABELS = ["namespace", "hjob"]
INSTANCE = "hjob_instance"
