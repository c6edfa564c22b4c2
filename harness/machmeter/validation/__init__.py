"""Decides whether a call was right. docs/reference/validation.md gives the checks."""
