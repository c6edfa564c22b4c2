"""Prints rows as a table, JSON, CSV or Markdown. Names and messages stay text in each."""

import csv
import dataclasses
import json
import re
import sys
from collections.abc import Callable, Sequence

from tabulate import tabulate

from machmeter.cli.rows import Row
from machmeter.errors import check_choice

HEADINGS = {
    "case": "left",
    "implementation": "left",
    "time": "right",
    "spread": "right",
    "rate": "right",
    "of ceiling": "right",
    "vs vendor": "right",
    "error/bound": "right",
    "method": "left",
    "notes": "left",
}


def renderer(name: str) -> Callable[[Sequence[Row]], None]:
    renderers = {"table": _table, "json": _json, "csv": _csv, "markdown": _markdown}
    check_choice("format", name, renderers)
    return renderers[name]


def format_seconds(seconds: float) -> str:
    scale, unit = (1e6, "µs") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{seconds * scale:#.4g} {unit}"


def _json(rows: Sequence[Row]) -> None:
    print(json.dumps([dataclasses.asdict(row) for row in rows], indent=2))


def _csv(rows: Sequence[Row]) -> None:
    writer = csv.DictWriter(sys.stdout, [field.name for field in dataclasses.fields(Row)])
    writer.writeheader()
    for row in rows:
        cells = dataclasses.asdict(row) | {"flags": "; ".join(row.flags)}
        writer.writerow({name: _not_a_formula(cell) for name, cell in cells.items()})


def _not_a_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]", cell) else cell


def _table(rows: Sequence[Row]) -> None:
    # The same library is skipped for every case, so say it once, below.
    if shown := [row for row in rows if row.status != "skipped"]:
        print(_tabulate(shown, "simple", _printable))
    print("".join(f"\n{_printable(line)}" for line in _messages(rows)))


def _markdown(rows: Sequence[Row]) -> None:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|~&$#!@])", r"\\\1", _printable(text))

    print(_tabulate(rows, "pipe", escape))
    print("".join(f"\n- {escape(line)}" for line in _messages(rows)))


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _messages(rows: Sequence[Row]) -> list[str]:
    lines = []
    for row in rows:
        if row.message:
            named = row.status == "skipped" or row.case in row.message
            where = "" if named else f"{row.case}: "
            lines.append(f"{row.status}, {row.implementation}: {where}{row.message}")
    return list(dict.fromkeys(lines))


def _tabulate(rows: Sequence[Row], style: str, escape: Callable[[str], str]) -> str:
    cells = [[escape(cell) for cell in _cells(row)] for row in rows]
    alignment = list(HEADINGS.values()) if rows else None
    return str(tabulate(cells, list(HEADINGS), style, colalign=alignment, disable_numparse=True))


def _cells(row: Row) -> list[str]:
    def show(value: float | None, pattern: str) -> str:
        return "" if value is None else pattern.format(value)

    return [
        row.case,
        row.implementation,
        row.status if row.seconds is None else format_seconds(row.seconds),
        show(row.spread, "±{:.2%}"),
        show(row.tflops, "{:.4g} TFLOP/s") or show(row.gb_per_s, "{:.4g} GB/s"),
        show(row.ceiling_share, "{:.0%}"),
        show(row.vendor_ratio, "{:.2f}×"),
        show(row.error, "{:.2f}"),
        row.method or "",
        ", ".join(row.flags),
    ]
