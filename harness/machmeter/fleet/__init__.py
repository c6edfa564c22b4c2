"""Spreads commits over the GPUs of a cluster or of one machine. docs/clusters.md describes it."""
