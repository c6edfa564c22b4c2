"""The studies' tables, as the docs hold them."""

from tabulate import tabulate


def markdown(rows: list[list[str]], headings: list[str]) -> str:
    alignment = ["left"] + ["right"] * (len(headings) - 1)
    return f"\n{tabulate(rows, headings, 'pipe', disable_numparse=True, colalign=alignment)}"
