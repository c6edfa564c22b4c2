"""Reads stored results, and makes tables and pages of them. Needs neither torch nor a GPU."""
