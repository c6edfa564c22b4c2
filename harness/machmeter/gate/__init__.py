"""Decides whether a commit may be merged. docs/guides/ci.md gives the method."""
