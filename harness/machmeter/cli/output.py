"""Prints rows as a table, JSON, CSV or Markdown. Names and messages stay text in each."""

import csv
import dataclasses
import functools
import json
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from tabulate import tabulate

from machmeter.cli import hipblaslt
from machmeter.errors import BadInput, check_choice
from machmeter.report import text
from machmeter.report.rows import Row, StoredRow
from machmeter.report.text import format_seconds, show

NUMBER_COLUMNS = (
    *("time", "spread", "rate", "of ceiling", "vs vendor", "error/bound"),
    *("solutions", "mean", "median", "best", "base", "head", "change", "threshold"),
)
Cells = Callable[[Any], dict[str, str]]
Renderer = Callable[[Sequence[Row]], None]


def renderer(name: str, *, overhead: bool = False, cases: int = 1) -> Renderer:
    """For `bench`."""
    renderers = _renderers(Row, _overhead_cells if overhead else _cells) | {"hipblaslt": _hipblaslt}
    check_choice("format", name, renderers)
    if name == "hipblaslt" and not (overhead and cases == 1):
        raise BadInput(
            "--format hipblaslt is for the overheads of one case: `machmeter bench overhead`"
        )
    return renderers[name]


def stored_renderer(name: str) -> Renderer:
    """For `report`."""
    renderers = _renderers(StoredRow, _stored_cells)
    check_choice("format", name, renderers)
    return renderers[name]


def table_of(lines: Sequence[Mapping[str, str]], *, markdown: bool) -> str:
    """Each line maps the same headings to its cells."""
    if not lines:
        return ""
    style, escape = ("pipe", text.markdown) if markdown else ("simple", text.printable)
    body = [[escape(cell) for cell in line.values()] for line in lines]
    alignment = ["right" if heading in NUMBER_COLUMNS else "left" for heading in lines[0]]
    return str(tabulate(body, list(lines[0]), style, colalign=alignment, disable_numparse=True))


def _renderers(kind: type[Row], cells: Cells) -> dict[str, Renderer]:
    return {
        "table": functools.partial(_table, cells),
        "json": _json,
        "csv": functools.partial(_csv, kind),
        "markdown": functools.partial(_markdown, cells),
    }


def _json(rows: Sequence[Row]) -> None:
    print(json.dumps([vars(row) for row in rows], indent=2))


def _csv(kind: type[Row], rows: Sequence[Row]) -> None:
    lines = ((vars(row) | {"details": _details(row)}).values() for row in rows)
    _write_csv([field.name for field in dataclasses.fields(kind)], lines, "\r\n")


def _hipblaslt(rows: Sequence[Row]) -> None:
    _write_csv(hipblaslt.HEADER, hipblaslt.api_rows(rows), "\n")
    for message in _messages(rows):  # the format has no place for them
        print(text.printable(message), file=sys.stderr)


def _write_csv(header: Sequence[str], lines: Iterable[Iterable[object]], ending: str) -> None:
    writer = csv.writer(sys.stdout, lineterminator=ending)
    writer.writerow(header)
    for line in lines:
        cells = ("; ".join(cell) if isinstance(cell, tuple) else cell for cell in line)
        writer.writerow(map(text.not_a_formula, cells))


def _table(cells: Cells, rows: Sequence[Row]) -> None:
    # The same library is skipped for every case, so say it once, below.
    if shown := [cells(row) for row in rows if row.status != "skipped"]:
        print(table_of(shown, markdown=False))
    print("".join(f"\n{text.printable(line)}" for line in _messages(rows)))


def _markdown(cells: Cells, rows: Sequence[Row]) -> None:
    print(table_of([cells(row) for row in rows], markdown=True))
    print("".join(f"\n- {text.markdown(line)}" for line in _messages(rows)))


def _messages(rows: Sequence[Row]) -> list[str]:
    lines = []
    skipped: dict[str, dict[str, None]] = {}  # one reason often holds for many rows
    for row in rows:
        if row.status == "skipped":
            skipped.setdefault(row.message, {})[row.implementation] = None
        elif row.message:
            where = "" if row.case in row.message else f"{row.case}: "
            lines.append(f"{row.status}, {row.implementation}: {where}{row.message}")
    lines += [f"skipped, {', '.join(names)}: {why}" for why, names in skipped.items()]
    return list(dict.fromkeys(lines))


def _cells(row: Row) -> dict[str, str]:
    return {
        "case": row.case,
        "implementation": row.implementation,
        "time": row.status if row.seconds is None else format_seconds(row.seconds),
        "spread": show(row.spread, "±{:.2%}"),
        "rate": text.format_rate(row.tflops, row.gb_per_s),
        "of ceiling": show(row.ceiling_share, "{:.0%}"),
        "vs vendor": show(row.vendor_ratio, "{:.2f}×"),
        "error/bound": show(row.error, "{:.2f}"),
        "method": row.method or "",
        "notes": ", ".join([*row.flags, *_details(row)]),
    }


def _stored_cells(row: StoredRow) -> dict[str, str]:
    cells = {"machine": row.machine, "benchmark": row.benchmark} | _cells(row)
    del cells["error/bound"]
    cells["notes"] = ", ".join(filter(None, [cells["notes"], *row.changes]))
    return cells | {"commit": f"{row.commit[:8]} {row.subject[:40]}"}


def _overhead_cells(row: Row) -> dict[str, str]:
    times = {"mean": row.mean_seconds, "median": row.seconds, "best": row.best_seconds}
    return {
        "case": row.case,
        "step": row.implementation,
        "solutions": str(row.details.get("solutions", "")),
        **{name: row.status if t is None else format_seconds(t) for name, t in times.items()},
        "error/bound": show(row.error, "{:.2f}"),
    }


def _details(row: Row) -> tuple[str, ...]:
    return tuple(f"{name}={value}" for name, value in row.details.items())
