"""Writes the overview: a page for each track, beside asv's own."""

import importlib.resources
import itertools
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import jinja2

from machmeter.asv_glue.selection import SUFFIX
from machmeter.report import text
from machmeter.report.history import Series, Track
from machmeter.report.rates import DISTURBANCES, OTHER_TIMER, Ceilings, Rater, model_of
from machmeter.report.rows import StoredRow

PAGE = importlib.resources.files("machmeter.report") / "page"
FAMILY_PLACES = {"matmul": -3, "contraction": -2, "copy2d": -1, "ceilings": 1}
PLOTLY = importlib.resources.files("plotly") / "package_data" / "plotly.min.js"


@dataclass
class Line:
    """One case: its implementations side by side."""

    history: str
    cells: dict[str, StoredRow] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)


@dataclass
class Table:
    implementations: dict[str, None] = field(default_factory=dict)
    lines: dict[str, Line] = field(default_factory=dict)


@dataclass
class Family:
    tables: dict[str, Table] = field(default_factory=lambda: defaultdict(Table))
    dots: list[dict[str, object]] = field(default_factory=list)
    """For the roofline."""


def write_overview(
    folder: Path, project: str, tracks: Sequence[Track], benchmarks: Mapping[str, Any]
) -> None:
    """`benchmarks` is asv's list: what it no longer holds has no graph to link to."""
    (folder / "history").mkdir(parents=True, exist_ok=True)
    for source in (PAGE / "overview.css", PAGE / "overview.js", PLOTLY):
        (folder / source.name).write_bytes(source.read_bytes())
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.globals |= {"text": text, "DISTURBANCES": DISTURBANCES, "OTHER_TIMER": OTHER_TIMER}
    template = environment.from_string((PAGE / "overview.html").read_text(encoding="utf-8"))
    files = ["index.html", *(f"track-{number}.html" for number in range(1, len(tracks)))]
    common = {"project": project, "pages": list(zip(files, tracks, strict=False))}
    for number, file in enumerate(files):
        content = _page(folder, number, tracks[number], benchmarks) if tracks else {}
        (folder / file).write_text(template.render(common | content), encoding="utf-8")


def _page(folder: Path, number: int, track: Track, benchmarks: Mapping[str, Any]) -> dict[str, Any]:
    rater = Rater(track)
    places = rater.places
    by_case = defaultdict(list)
    for series in track.series.values():
        if series.was_ever_run:
            by_case[series.key[:2]].append(series)

    newest = max((s.points[-1] for s in track.series.values()), key=lambda p: places[p.commit.hash])
    families: dict[str, Family] = defaultdict(Family)
    for index, group in enumerate(sorted(by_case.values(), key=_place_on_page)):
        benchmark, case, _ = group[0].key
        family = families[benchmark.partition(".")[0]]
        table = family.tables[benchmark.removesuffix(SUFFIX)]
        line = table.lines[case] = Line(history=f"{number}-{index}")
        _write_history(folder / "history" / f"{line.history}.js", group, places)
        for series in group:
            (row,) = rater.rows(series)
            table.implementations[row.implementation] = None
            line.cells[row.implementation] = row
            if benchmark in benchmarks:
                line.links[row.implementation] = _graph_link(track, series, benchmarks[benchmark])
            if (
                row.device == "cuda"
                and row.gb_per_s
                and model_of(series.points[-1]) == model_of(newest)
            ):
                family.dots.append(_dot(series, row))

    ceilings = rater.ceilings.get(model_of(newest), Ceilings())
    lines = [
        line for f in families.values() for t in f.tables.values() for line in t.lines.values()
    ]
    rows = [row for line in lines for row in line.cells.values()]
    return {
        "track": track,
        "newest": newest,
        "ceilings": ceilings,
        "families": families,
        "troubles": [
            r for r in rows if r.status in ("wrong", "error") or DISTURBANCES & {*r.flags}
        ],
        "changes": _changes(itertools.chain.from_iterable(by_case.values()), track, places),
        "data": {
            "commits": [(commit.short, commit.subject) for commit in track.commits],
            "implementations": list(dict.fromkeys(row.implementation for row in rows)),
            "ceilings": vars(ceilings),
            "dots": {name: family.dots for name, family in families.items()},
        },
    }


def _place_on_page(group: Sequence[Series]) -> tuple[int, str, bool]:
    family = group[0].key[0].partition(".")[0]
    return FAMILY_PLACES.get(family, 0), family, group[0].work.get("device") == "cpu"


def _graph_link(track: Track, series: Series, benchmark: Mapping[str, Any]) -> str:
    name, *labels = series.key
    selection = {
        f"p-{param}": repr(label)
        for param, label in zip(benchmark["param_names"], labels, strict=True)
    }
    return f"../index.html#{quote(name)}?{urlencode({'machine': track.machine} | selection)}"


def _dot(series: Series, row: StoredRow) -> dict[str, object]:
    work = {name: series.work[name] for name in ("flops", "bytes", "precision")}
    return work | {
        "seconds": row.seconds,
        "implementation": row.implementation,
        "label": f"{row.benchmark} {row.case}",
    }


def _write_history(path: Path, group: Sequence[Series], places: Mapping[str, int]) -> None:
    """A script for each case, so that the page loads only what is asked for, even from a disk."""
    curves = []
    for series in group:
        timed, marks = [], []
        for point, changes in zip(series.points, series.changes(), strict=True):
            place = places[point.commit.hash]
            if point.seconds:
                low, high = point.quartiles or (point.seconds, point.seconds)
                timed.append((place, float(f"{point.seconds:.5g}"), low, high))
            if point.status in ("wrong", "error"):
                marks.append((place, "failed", f"{point.status}: {point.message}"))
            elif flags := DISTURBANCES.intersection(point.flags):
                marks.append((place, "flagged", ", ".join(sorted(flags))))
            marks += [(place, "changed", change) for change in changes]
        curves.append({"implementation": series.key[2], "timed": timed, "marks": marks})
    data = json.dumps(curves, separators=(",", ":"))
    path.write_text(f"drawHistory({json.dumps(path.stem)},{data});", encoding="utf-8")


def _changes(
    series: Iterable[Series], track: Track, places: Mapping[str, int]
) -> list[tuple[Any, list[str]]]:
    """Each commit at which conditions changed, newest first."""
    found: dict[int, dict[str, None]] = defaultdict(dict)
    for each in series:
        for point, changes in zip(each.points, each.changes(), strict=True):
            for change in changes:
                found[places[point.commit.hash]][change] = None
    return [(track.commits[place], list(found[place])) for place in sorted(found, reverse=True)]
