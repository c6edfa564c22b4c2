"""Writes the overview: a page for each track, beside asv's own."""

import importlib.resources
import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import jinja2

from machmeter.core import Job, text
from machmeter.core.catalogue import catalogue
from machmeter.core.flags import DISTURBANCES
from machmeter.core.job import CEILINGS
from machmeter.core.kernels import SAME_CODE
from machmeter.report import cards, glossary, page_data
from machmeter.report import changes as words
from machmeter.report.curves import figure_of, lines_of
from machmeter.report.tables import stored_fields
from machmeter.results import steps
from machmeter.results.changes import SMALL, Changes, Searched
from machmeter.results.commits import Commit
from machmeter.results.history import Series, Track, was_ever_run
from machmeter.results.metrics import Rater, model_of
from machmeter.results.record import Record
from machmeter.results.rows import SUFFIX
from machmeter.results.standing import standings

PAGE = importlib.resources.files("machmeter.report") / "page"
PLOTLY = importlib.resources.files("plotly") / "package_data" / "plotly.min.js"
ROW_FIELDS = (
    *("benchmark", "case", "implementation", "status", "seconds", "spread", "tflops", "gb_per_s"),
    *("vendor_ratio", "ceiling_share", "host_seconds", "extra_bytes", "flags", "message", "commit"),
)


class Project(NamedTuple):
    name: str
    branches: Mapping[str, Sequence[Commit]]
    benchmarks: Mapping[str, Any]
    """This is asv's list. What it no longer holds has no graph to link to."""
    commit_url: str = ""


@dataclass
class Table:
    """One class: for each case, its implementations side by side."""

    implementations: dict[str, None] = field(default_factory=dict)
    lines: dict[str, dict[str, Record]] = field(default_factory=lambda: defaultdict(dict))

    @property
    def records(self) -> list[Record]:
        return [record for cells in self.lines.values() for record in cells.values()]

    @property
    def figures(self) -> list[tuple[str, dict[str, Any]]]:
        """Each curve's title and figure."""
        return [(curve.title, figure_of(curve, lines)) for curve, lines in lines_of(self.records)]

    @property
    def broken_first(self) -> list[tuple[str, dict[str, Record]]]:
        return sorted(
            self.lines.items(), key=lambda line: not any(r.has_failed for r in line[1].values())
        )


def write_overview(folder: Path, project: Project, searched: Searched) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for source in (*PAGE.iterdir(), PLOTLY):
        if source.name.endswith((".css", ".js")):
            (folder / source.name).write_bytes(source.read_bytes())
    loader = jinja2.PackageLoader("machmeter.report", "page")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    is_link = project.commit_url.startswith(("http://", "https://"))
    environment.globals |= {
        "text": text,
        "words": words,
        "DISTURBANCES": DISTURBANCES,
        "cards": cards,
        "how_timed": glossary.how_timed,
        "SUFFIX": SUFFIX,
        "project": project,
        "commit_url": project.commit_url if is_link else "",
        "graph_link": _graph_link,
        "history_link": _history_link,
    }
    files = ["index.html", *(f"track-{number}.html" for number in range(1, len(searched)))]
    pages = {file: track for file, (track, _) in zip(files, searched, strict=False)}
    for number, file in enumerate(files):
        content = _page(folder, number, project, *searched[number]) if searched else {}
        page = environment.get_template("overview.html").render(content, pages=pages)
        (folder / file).write_text(page, encoding="utf-8")


def _page(
    folder: Path, number: int, project: Project, track: Track, changes: Changes
) -> dict[str, Any]:
    rater = Rater(track)
    places = rater.places
    by_case = defaultdict(list)
    for key, series in track.series.items():
        if was_ever_run(series):
            by_case[key[:2]].append(series)
    groups = sorted(by_case.values(), key=_place_on_page)
    rows = list(itertools.chain(*groups))
    shown = [rater.records(series)[0] for series in rows]

    histories = {}
    for index, group in enumerate(groups):
        histories[group[0][-1].job.key[:2]] = file = f"history/{number}-{index}.js"
        page_data.write_history(folder / file, group, places)
    page_data.write_commits(folder / "commits", str(number), rows, rater)

    latest = (series[-1] for series in track.series.values())
    newest = max(latest, key=lambda each: (not each.job.sustained, places[each.commit]))
    ceilings = rater.ceilings[model_of(newest)]
    families: dict[str, dict[str, Table]] = defaultdict(lambda: defaultdict(Table))
    listed, changes_of = [], cards.by_row(changes.found, places)
    for record in shown:
        job = record.job
        table = families[job.family][job.benchmark.removesuffix(SUFFIX)]
        table.implementations[job.implementation] = None
        table.lines[job.case.label][job.implementation] = record
        on_this_gpu = job.device == "cuda" and model_of(record) == model_of(newest)
        listed.append(
            _row(record, on_this_gpu)
            | {"history": histories[job.key[:2]], "changes": changes_of[job.key]}
            | {"least_change": steps.least_between(changes.noise.get(job.key, 0))}
        )

    standing = standings(rater, rows)
    branches = [{commit.hash for commit in each} for each in project.branches.values()]
    own = {record.implementation for record in shown if record.job.own}
    names = dict.fromkeys(record.implementation for record in shown)
    return {
        "track": track,
        "newest": newest,
        "ceilings": ceilings,
        "families": families,
        "rooflines": _rooflines(listed),
        "shown": shown,
        "flagged": [record for record in shown if DISTURBANCES & {*record.flags}],
        "changes": changes,
        "conditions": _changed_conditions(rows, track, places),
        "standings": standing,
        "data": {
            "commits": [
                (*c[:3], c.date[:10], [i for i, each in enumerate(branches) if c.hash in each])
                for c in track.commits
            ],
            "commit_files": (f"commits/{number}", page_data.COMMITS_IN_A_FILE),
            "implementations": sorted(names, key=lambda name: name not in own),
            "own": sorted(own),
            "terms": glossary.TERMS,
            "flags": glossary.meanings_of(DISTURBANCES.union(*(each.flags for each in shown))),
            "same_code": SAME_CODE,
            "small": SMALL,
            "ceilings": vars(ceilings),
            "rows": listed,
            "standings": [each._asdict() for each in standing],
        },
    }


def _place_on_page(group: Sequence[Series]) -> tuple[int, str, bool]:
    job = group[0][-1].job
    first = catalogue().first_families
    place = (
        first.index(job.family) if job.family in first else len(first) + (job.family == CEILINGS)
    )
    return place, job.family, job.device == "cpu"


def _row(record: Record, on_this_gpu: bool) -> dict[str, Any]:
    """The roofline is drawn for one model of GPU."""
    fields = stored_fields(record)
    return {name: fields[name] for name in ROW_FIELDS} | {
        "family": record.job.family,
        "dtype": record.job.case.precision,
        "flops": record.flops,
        "bytes": record.bytes,
        "on_roofline": bool(on_this_gpu and record.gb_per_s and record.job.family != CEILINGS),
        "how_timed": glossary.how_timed(record.job),
    }


def _rooflines(rows: Iterable[Mapping[str, Any]]) -> Mapping[str, Iterable[str]]:
    """Each family's dtypes, as each has a peak of its own. "" is for rows with no arithmetic."""
    found: dict[str, dict[str, None]] = defaultdict(dict)
    for row in rows:
        if row["on_roofline"]:
            found[row["family"]][row["dtype"] if row["flops"] else ""] = None
    return found


def _graph_link(record: Record, benchmark: Mapping[str, Any]) -> str:
    name, *labels = record.job.key
    params = zip(benchmark["param_names"], labels, strict=True)
    selection = {"machine": record.machine} | {f"p-{param}": repr(label) for param, label in params}
    return f"../index.html#{quote(name)}?{urlencode(selection)}"


def _history_link(job: Job, **more: str) -> str:
    view = {"history": job.benchmark.removesuffix(SUFFIX), "case": job.case.label}
    return f"?{urlencode(view | more)}"


def _changed_conditions(
    rows: Iterable[Series], track: Track, places: Mapping[str, int]
) -> list[tuple[Commit, list[str]]]:
    """Each commit at which conditions changed, newest first."""
    found: dict[int, dict[str, None]] = defaultdict(dict)
    for series in rows:
        for record, change in page_data.changed_conditions(series):
            found[places[record.commit]][change] = None
    return [(track.commits[place], list(found[place])) for place in sorted(found, reverse=True)]
