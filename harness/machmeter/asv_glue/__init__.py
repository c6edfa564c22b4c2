"""Connects the harness to asv. Only `suite` imports torch at the top: the rest run inside asv."""
