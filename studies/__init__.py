"""Benchmarks of the instrument itself. docs/reference/accuracy.md has their results."""
