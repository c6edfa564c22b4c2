"""What the overview costs to build and to open, on made-up histories of 300 series."""

import contextlib
import shutil
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright
from tabulate import tabulate

from machmeter.asv_glue.project import load_config
from machmeter.report.overview import write_overview
from machmeter.results.commits import Repository
from machmeter.results.history import load_tracks
from machmeter.results.store import Store
from studies.made_up_history import write_history

COMMITS = (250, 500, 1000, 2000)
CASES = 100  # of three implementations each
CHROMIUM_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


def seconds_to_build(folder: Path) -> float:
    start, conf = time.perf_counter(), load_config()
    repository, results = Repository(conf), Store(conf.results_dir)
    tracks = load_tracks(results, repository, repository.on_branches())
    write_overview(folder, conf.project, tracks, results.benchmarks())
    return time.perf_counter() - start


def seconds_to_open(folder: Path, chromium: str) -> tuple[float, float]:
    """Until the first plot is drawn, in a new browser; and then for one case's history."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS).new_page()
        start = time.perf_counter()
        page.goto((folder / "index.html").as_uri())
        page.wait_for_selector(".roofline .legend")
        opened = time.perf_counter()
        page.click("button[data-history]")
        page.wait_for_selector(".history .legend")
        return opened - start, time.perf_counter() - opened


def main() -> None:
    chromium = shutil.which("chromium") or sys.exit("This study needs chromium on PATH.")
    rows = []
    for commits in COMMITS:
        with tempfile.TemporaryDirectory() as root, contextlib.chdir(root):
            write_history(Path(root), [f"Commit {place}" for place in range(commits)], CASES)
            folder = Path(root, "overview")
            rows.append([commits, seconds_to_build(folder), *seconds_to_open(folder, chromium)])
    headings = ["commits", "build, s", "open, s", "a case's history, s"]
    print(tabulate(rows, headings, "pipe", floatfmt=".1f"))


if __name__ == "__main__":
    main()
