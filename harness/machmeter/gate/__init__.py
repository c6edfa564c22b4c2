"""Decides whether a commit may be merged. docs/ci.md gives the method."""
