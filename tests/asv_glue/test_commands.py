"""asv's own commands neither lose stored times, expose them nor mislead."""

import json
import socket
import subprocess
import sys

import psutil
import pytest

from asv_project import SCRIPTED, Project, scripted_kernel
from commands import run_module
from histories import DRIVER, eventful
from machmeter.asv_glue.project import ASV
from support import wait_for

NAME = "toy.Scripted.track_seconds"
BENCHMARKS = SCRIPTED.format(names=("ours",))
PUBLISH_WHILE_A_COMMIT_IS_STORED = """
from pathlib import Path
from asv.commands.publish import Publish
from asv.plugins.git import Git
from machmeter.asv_glue.project import load_config, load_plugins
late = min(Path(".asv/results").glob("*/*-*.json")).name[:8]
files = {path: path.read_bytes() for path in Path(".asv/results").glob(f"*/{late}-*.json")}
list(map(Path.unlink, files))
Git.pull = lambda _: list(map(Path.write_bytes, files, files.values()))
conf = load_plugins(load_config())
Publish.run(conf)
"""


def stored(project):
    return {path: path.read_bytes() for path in project.results_dir.rglob("*.json*")}


@pytest.mark.slow
def test_neither_a_trial_nor_an_adapters_error_replaces_a_stored_time(tmp_path):
    project = Project(tmp_path, BENCHMARKS)
    commit = project.commit("Start", scripted_kernel(ours=1e-3))
    project.asv("run", "--record-samples")
    before = stored(project)

    project.write("benchmarks/toy.py", BENCHMARKS.replace("a @ b if", "a @ b + 1 if"))
    assert "worst element" in project.asv("run", "--dry-run", "--show-stderr", status=2)
    project.write("benchmarks/toy.py", BENCHMARKS.replace("+= seconds", "+= 2 * seconds"))
    assert "2.00" in project.asv("run", "--quick")
    assert stored(project) == before

    project.write("benchmarks/toy.py", BENCHMARKS.replace("name)()", "name)(renamed=1)"))
    project.asv("run", status=2)
    assert project.values(commit, NAME) == [pytest.approx(1e-3)]
    (row,) = json.loads(project.machmeter("report", "--format=json")[0])
    assert (row["status"], row["flags"]) == ("ok", ["failed in a later run"])


@pytest.mark.slow
def test_a_skip_for_want_of_a_gpu_is_not_a_stored_result(tmp_path):
    project = Project(tmp_path, BENCHMARKS.replace('device = "cpu"', ""))
    commit = project.commit("Start", scripted_kernel(ours=1e-3))
    output, log = project.machmeter("fleet", "HEAD", "--local", "--retries=0", status=1)
    assert "rows were skipped, as there is no GPU" in output
    assert f"no results after 1 attempts for {commit[:8]}" in log
    assert not project.results(commit)


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    return eventful(tmp_path_factory.mktemp("eventful"))


def test_compare_says_what_else_has_changed(history):
    def compared(place):
        commits = history.commits[place - 1 : place + 1]
        return run_module("asv", "compare", *commits, cwd=history.root).stdout

    assert "of the rows: driver 1 → 2" in compared(DRIVER)
    assert "More than the commit differs" not in compared(DRIVER - 1)


@pytest.mark.slow
def test_runners_whose_memory_differs_share_a_line_and_may_store_while_it_is_drawn(history):
    def lines(command=(*ASV, "publish")):
        done = subprocess.run(command, cwd=history.root, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        index = json.loads((history.root / ".asv/html/index.json").read_text())
        return sorted(index["graph_param_list"], key=str)

    before = lines()
    for ram, path in enumerate(history.root.glob(".asv/results/*/*-*.json"), 16_000_000):
        result = json.loads(path.read_text())
        path.write_text(json.dumps(result | {"params": result["params"] | {"ram": str(ram)}}))
    assert lines([sys.executable, "-c", PUBLISH_WHILE_A_COMMIT_IS_STORED]) == before


def test_the_preview_listens_on_loopback_alone(history, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [*ASV, "preview", f"--port={port}", f"--html-dir={tmp_path}"]
    with psutil.Popen(command, cwd=history.root, stdout=subprocess.DEVNULL) as preview:
        try:
            wait_for(
                lambda: any(each.status == "LISTEN" for each in preview.net_connections()), preview
            )
            assert [tuple(each.laddr) for each in preview.net_connections()] == [
                ("127.0.0.1", port)
            ]
        finally:
            preview.kill()


@pytest.mark.slow
def test_a_build_made_under_other_variables_is_not_used_again(tmp_path):
    project = Project(tmp_path, BENCHMARKS)
    conf = json.loads((project.root / "asv.conf.json").read_text())
    file = "open('machmeter_kernels/b.py', 'w')"
    write = f"import os; print('SLOW =', 'DEBUG' in os.environ, file={file})"
    project.write("asv.conf.json", json.dumps(conf | {"build_command": [f'python -c "{write}"']}))
    commit = project.commit("Start", scripted_kernel("from .b import SLOW", ours="1 + SLOW"))
    assert "ours: 2.00s" in project.machmeter("run", "--dry-run", DEBUG="1")[0]
    project.asv("run")
    assert project.values(commit, NAME) == [pytest.approx(1)]


def test_publishing_deletes_nothing_but_pages(tmp_path):
    project = Project(tmp_path, BENCHMARKS)
    project.commit("Start", scripted_kernel(ours=1e-3))
    project.write("docs/draft.md", "mine")
    assert "would delete docs/draft.md" in project.asv("publish", "-o", "docs", status=1)
    assert (project.root / "docs/draft.md").read_text() == "mine"
