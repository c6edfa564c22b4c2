"""Writes the data that the overview loads on demand. Each file is a script, to load from a disk."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from machmeter.core.flags import DISTURBANCES
from machmeter.results.history import Series, conditions_of, with_changes
from machmeter.results.record import Record

COMMITS_IN_A_FILE = 50
PICOSECONDS = 1e12  # in a second; whole numbers are much quicker to write


def write_history(path: Path, group: Sequence[Series], places: Mapping[str, int]) -> None:
    """One case's points, for each implementation."""
    lines = []
    for series in group:
        timed, marks = [], []
        for point in with_changes(series):
            place = places[point.commit]
            if point.seconds:
                low, high = point.quartiles or (point.seconds, point.seconds)
                timed.append((place, *(round(t * PICOSECONDS) for t in (point.seconds, low, high))))
            if point.has_failed:
                marks.append((place, "failed", f"{point.status}: {point.message}"))
            elif flags := DISTURBANCES.intersection(point.flags):
                marks.append((place, "flagged", ", ".join(sorted(flags))))
            marks += [(place, "changed", change) for change in point.changes]
        lines.append({"implementation": point.implementation, "timed": timed, "marks": marks})
    _write_script(path, lines)


def write_commits(
    folder: Path, prefix: str, rows: Sequence[Series], places: Mapping[str, int]
) -> None:
    """Each row's time or status at each commit, with its conditions, for comparing two."""
    unwritten = [series[::-1] for series in rows]
    for start in range(0, len(places), COMMITS_IN_A_FILE):
        cells: list[list[object]] = [[None] * len(rows) for _ in range(COMMITS_IN_A_FILE)]
        known: dict[tuple[tuple[str, str], ...], int] = {}
        for row, series in enumerate(unwritten):
            last = None
            while series and (at := places[series[-1].commit] - start) < COMMITS_IN_A_FILE:
                record = series.pop()
                if last != (
                    last := (
                        record.versions,
                        record.version,
                        record.method,
                        record.card,
                        record.flags,
                    )
                ):
                    number = known.setdefault(tuple(_conditions(record).items()), len(known))
                value = round(record.seconds * PICOSECONDS) if record.seconds else record.status
                cells[at][row] = value, number
        content = {"cells": cells, "conditions": list(map(dict, known))}
        _write_script(folder / f"{prefix}-{start // COMMITS_IN_A_FILE}.js", content)


def _conditions(record: Record) -> dict[str, str]:
    return conditions_of(record) | {
        "GPU": record.card.uuid if record.card else "",
        "flags": ", ".join(flag for flag in record.flags if flag in DISTURBANCES),
    }


def _write_script(path: Path, content: object) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"arrived({json.dumps(content, separators=(',', ':'))});", encoding="utf-8")
