"""The Kubernetes back end. Engines import `checkpoints` alone, so nothing is imported here."""
