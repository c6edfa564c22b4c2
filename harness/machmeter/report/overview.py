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

from machmeter.core import text
from machmeter.core.flags import DISTURBANCES, is_declared
from machmeter.results.history import Series, Track, was_ever_run, with_changes
from machmeter.results.metrics import OTHER_TIMER, Rater, model_of
from machmeter.results.record import Record
from machmeter.results.rows import SUFFIX

PAGE = importlib.resources.files("machmeter.report") / "page"
FAMILY_PLACES = {"matmul": -3, "contraction": -2, "copy2d": -1, "ceilings": 1}
PLOTLY = importlib.resources.files("plotly") / "package_data" / "plotly.min.js"


@dataclass
class Line:
    """One case: its implementations side by side."""

    history: str
    cells: dict[str, Record] = field(default_factory=dict)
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
    environment.globals |= {
        "text": text,
        "DISTURBANCES": DISTURBANCES,
        "is_declared": is_declared,
        "OTHER_TIMER": OTHER_TIMER,
        "SUFFIX": SUFFIX,
    }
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
    for key, series in track.series.items():
        if was_ever_run(series):
            by_case[key[:2]].append(series)

    newest = max((series[-1] for series in track.series.values()), key=lambda r: places[r.commit])
    families: dict[str, Family] = defaultdict(Family)
    shown = []
    for index, group in enumerate(sorted(by_case.values(), key=_place_on_page)):
        benchmark, case, _ = group[0][-1].job.key
        family = families[benchmark.partition(".")[0]]
        table = family.tables[benchmark.removesuffix(SUFFIX)]
        line = table.lines[case] = Line(history=f"{number}-{index}")
        _write_history(folder / "history" / f"{line.history}.js", group, places)
        for record in itertools.chain(*map(rater.records, group)):
            shown.append(record)
            table.implementations[name := record.job.implementation] = None
            line.cells[name] = record
            if benchmark in benchmarks:
                line.links[name] = _graph_link(record, benchmarks[benchmark])
            if (
                record.job.device == "cuda"
                and record.gb_per_s
                and model_of(record) == model_of(newest)
            ):
                family.dots.append(_dot(record))

    return {
        "track": track,
        "newest": newest,
        "ceilings": (ceilings := rater.ceilings[model_of(newest)]),
        "families": families,
        "troubles": [r for r in shown if r.has_failed or DISTURBANCES & {*r.flags}],
        "changes": _changes(itertools.chain(*by_case.values()), track, places),
        "data": {
            "commits": [(commit.short, commit.subject) for commit in track.commits],
            "implementations": list(dict.fromkeys(r.job.implementation for r in shown)),
            "ceilings": vars(ceilings),
            "dots": {name: family.dots for name, family in families.items()},
        },
    }


def _place_on_page(group: Sequence[Series]) -> tuple[int, str, bool]:
    family = (job := group[0][-1].job).benchmark.partition(".")[0]
    return FAMILY_PLACES.get(family, 0), family, job.device == "cpu"


def _graph_link(record: Record, benchmark: Mapping[str, Any]) -> str:
    name, *labels = record.job.key
    params = zip(benchmark["param_names"], labels, strict=True)
    selection = {"machine": record.machine} | {f"p-{param}": repr(label) for param, label in params}
    return f"../index.html#{quote(name)}?{urlencode(selection)}"


def _dot(record: Record) -> dict[str, object]:
    benchmark, case, implementation = record.job.key
    return {name: getattr(record, name) for name in ("flops", "bytes", "tflops", "gb_per_s")} | {
        "precision": record.job.case.precision,
        "implementation": implementation,
        "label": f"{benchmark.removesuffix(SUFFIX)} {case}",
    }


def _write_history(path: Path, group: Sequence[Series], places: Mapping[str, int]) -> None:
    """A script for each case, so that the page loads only what is asked for, even from a disk."""
    curves = []
    for series in group:
        timed, marks = [], []
        for point in with_changes(series):
            place = places[point.commit]
            if point.seconds:
                low, high = point.quartiles or (point.seconds, point.seconds)
                timed.append((place, float(f"{point.seconds:.5g}"), low, high))
            if point.has_failed:
                marks.append((place, "failed", f"{point.status}: {point.message}"))
            elif flags := DISTURBANCES.intersection(point.flags):
                marks.append((place, "flagged", ", ".join(sorted(flags))))
            marks += [(place, "changed", change) for change in point.changes]
        curves.append({"implementation": point.job.implementation, "timed": timed, "marks": marks})
    data = json.dumps(curves, separators=(",", ":"))
    path.write_text(f"drawHistory({json.dumps(path.stem)},{data});", encoding="utf-8")


def _changes(
    series: Iterable[Series], track: Track, places: Mapping[str, int]
) -> list[tuple[Any, list[str]]]:
    """Each commit at which conditions changed, newest first."""
    found: dict[int, dict[str, None]] = defaultdict(dict)
    for each in series:
        for point in with_changes(each):
            for change in point.changes:
                found[places[point.commit]][change] = None
    return [(track.commits[place], list(found[place])) for place in sorted(found, reverse=True)]
