"""Stores where a Job stands, in one swap with its pending commits, and recovers from there."""
