"""Benchmarks of the instrument itself. They need a GPU; docs/accuracy.md has their results."""
