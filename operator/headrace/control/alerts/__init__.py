"""Tells the world how DataSLAs stand: webhooks for each change, and Prometheus metrics."""
