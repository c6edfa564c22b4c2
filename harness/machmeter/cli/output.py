"""Prints rows as a table, JSON, CSV or Markdown. Names and messages stay text in each."""

import csv
import dataclasses
import functools
import json
import re
import sys
from collections.abc import Callable, Sequence

from tabulate import tabulate

from machmeter.cli import hipblaslt
from machmeter.cli.rows import Row
from machmeter.errors import BadInput, check_choice

TEXT_COLUMNS = ("case", "implementation", "step", "method", "notes")
Cells = Callable[[Row], dict[str, str]]


def renderer(
    name: str, *, overhead: bool = False, cases: int = 1
) -> Callable[[Sequence[Row]], None]:
    cells = _overhead_cells if overhead else _cells
    renderers: dict[str, Callable[[Sequence[Row]], None]] = {
        "table": functools.partial(_table, cells),
        "json": _json,
        "csv": _csv,
        "markdown": functools.partial(_markdown, cells),
        "hipblaslt": _hipblaslt,
    }
    check_choice("format", name, renderers)
    if name == "hipblaslt" and not (overhead and cases == 1):
        raise BadInput(
            "--format hipblaslt is for the overheads of one case: `machmeter bench overhead`"
        )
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
        cells = dataclasses.asdict(row) | {
            "flags": "; ".join(row.flags),
            "details": "; ".join(_details(row)),
        }
        writer.writerow({name: _not_a_formula(cell) for name, cell in cells.items()})


def _hipblaslt(rows: Sequence[Row]) -> None:
    lines = [map(_not_a_formula, line) for line in hipblaslt.api_rows(rows)]
    csv.writer(sys.stdout, lineterminator="\n").writerows([hipblaslt.HEADER, *lines])
    for message in _messages(rows):  # the format has no place for them
        print(_printable(message), file=sys.stderr)


def _not_a_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]", cell) else cell


def _table(cells: Cells, rows: Sequence[Row]) -> None:
    # The same library is skipped for every case, so say it once, below.
    if shown := [row for row in rows if row.status != "skipped"]:
        print(_tabulate(shown, cells, "simple", _printable))
    print("".join(f"\n{_printable(line)}" for line in _messages(rows)))


def _markdown(cells: Cells, rows: Sequence[Row]) -> None:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|~&$#!@])", r"\\\1", _printable(text))

    print(_tabulate(rows, cells, "pipe", escape))
    print("".join(f"\n- {escape(line)}" for line in _messages(rows)))


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _messages(rows: Sequence[Row]) -> list[str]:
    lines = []
    skipped: dict[str, dict[str, None]] = {}  # one reason often holds for many rows
    for row in rows:
        if row.status == "skipped":
            skipped.setdefault(row.message, {})[row.implementation] = None
        elif row.message:
            where = "" if row.case in row.message else f"{row.case}: "
            lines.append(f"{row.status}, {row.implementation}: {where}{row.message}")
    return lines + [f"skipped, {', '.join(names)}: {why}" for why, names in skipped.items()]


def _tabulate(rows: Sequence[Row], cells: Cells, style: str, escape: Callable[[str], str]) -> str:
    if not rows:
        return ""
    headings = list(cells(rows[0]))
    body = [[escape(cell) for cell in cells(row).values()] for row in rows]
    alignment = ["left" if heading in TEXT_COLUMNS else "right" for heading in headings]
    return str(tabulate(body, headings, style, colalign=alignment, disable_numparse=True))


def _cells(row: Row) -> dict[str, str]:
    return {
        "case": row.case,
        "implementation": row.implementation,
        "time": row.status if row.seconds is None else format_seconds(row.seconds),
        "spread": _show(row.spread, "±{:.2%}"),
        "rate": _show(row.tflops, "{:.4g} TFLOP/s") or _show(row.gb_per_s, "{:.4g} GB/s"),
        "of ceiling": _show(row.ceiling_share, "{:.0%}"),
        "vs vendor": _show(row.vendor_ratio, "{:.2f}×"),
        "error/bound": _show(row.error, "{:.2f}"),
        "method": row.method or "",
        "notes": ", ".join([*row.flags, *_details(row)]),
    }


def _overhead_cells(row: Row) -> dict[str, str]:
    times = {"mean": row.mean_seconds, "median": row.seconds, "best": row.best_seconds}
    return {
        "case": row.case,
        "step": row.implementation,
        "solutions": str(row.details.get("solutions", "")),
        **{name: row.status if t is None else format_seconds(t) for name, t in times.items()},
        "error/bound": _show(row.error, "{:.2f}"),
    }


def _details(row: Row) -> list[str]:
    return [f"{name}={value}" for name, value in row.details.items()]


def _show(value: float | None, pattern: str) -> str:
    return "" if value is None else pattern.format(value)
