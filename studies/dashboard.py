"""`make dashboard`: what the overview costs, on made-up histories of 300 series.

Arguments give the numbers of commits.
"""

import contextlib
import itertools
import multiprocessing
import random
import resource
import shutil
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from playwright.sync_api import sync_playwright
from tabulate import tabulate

from machmeter.asv_glue.project import load_config
from machmeter.report.overview import Project, write_overview
from machmeter.results.changes import search
from machmeter.results.commits import Repository
from machmeter.results.record import Record
from machmeter.results.store import Store
from studies.made_up_history import Edit, write_history

COMMITS = (250, 1000, 10_000)  # the last takes a quarter of an hour
CASES = 100  # of three implementations each
CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-gpu",
]


def wandering() -> Edit:
    """Each process has 0.2% of noise, and each of our rows takes a step in 200 commits."""
    chance, levels = random.Random(0), defaultdict[object, float](lambda: 1)

    def edit(place: int, record: Record) -> Record:
        if record.job.own and chance.random() < 1 / 200:
            levels[record.job.key] *= chance.choice((0.9, 0.98, 1.02, 1.1))
        factor = levels[record.job.key] * chance.gauss(1, 0.002)
        return replace(record, seconds=factor * (record.seconds or 0))

    return edit


def build(folder: Path) -> tuple[float, float]:
    """Returns the seconds, and the most memory in MB that this process has held."""
    start, conf = time.perf_counter(), load_config()
    repository, results = Repository(conf), Store(conf.results_dir)
    found = search(results, repository, repository.on_branches())
    write_overview(folder, Project(conf.project, repository.branches, results.benchmarks()), found)
    return time.perf_counter() - start, resource.getrusage(
        resource.RUSAGE_SELF
    ).ru_maxrss * 1.024e-3


def seconds_to_open(folder: Path, chromium: str) -> list[float]:
    """In a new browser: the first screen, the first plot, then a history and a comparison."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS).new_page()
        moments = [time.perf_counter()]
        page.goto((folder / "index.html").as_uri())
        painted = page.evaluate(
            "performance.getEntriesByName('first-contentful-paint')[0].startTime"
        )
        for plot, action in {
            ".standing": "",
            ".history": "go({history: 'matmul.Class0', case: 'size1'})",
            ".comparison": "go({...CLOSED, base: commits[0].short})",
        }.items():
            page.evaluate(action)
            page.wait_for_selector(f"{plot} .legend")
            moments.append(time.perf_counter())
        return [painted / 1000, *(end - start for start, end in itertools.pairwise(moments))]


def main(counts: list[int]) -> None:
    chromium = shutil.which("chromium") or sys.exit("This study needs chromium on PATH.")
    rows = []
    for commits in counts:
        with tempfile.TemporaryDirectory() as root, contextlib.chdir(root):
            subjects = [f"Commit {place}" for place in range(commits)]
            write_history(Path(root), subjects, CASES, edit=wandering())
            with multiprocessing.get_context("spawn").Pool(1) as fresh:
                costs = fresh.apply(build, [folder := Path(root, "overview")])
            rows.append([commits, *costs, *seconds_to_open(folder, chromium)])
    headings = [
        "commits",
        "build, s",
        "build, MB",
        "first screen, s",
        "first plot, s",
        "a history, s",
        "a comparison, s",
    ]
    print(tabulate(rows, headings, "pipe", floatfmt=".1f"))


if __name__ == "__main__":
    main(list(map(int, sys.argv[1:] or COMMITS)))
