"""`run`, `fleet` and `settle` with the real asv, where a variable says which GPU each lands on."""

import re
from dataclasses import replace

import pytest
from studies.made_up_history import write_history

from asv_project import SCRIPTED, Project, scripted_kernel
from commands import machmeter
from machmeter.asv_glue.project import load_config
from machmeter.asv_glue.scratch import Scratch
from machmeter.fleet import job
from machmeter.fleet.bridges import bridges_for
from machmeter.results.commits import Commit, Repository
from machmeter.results.store import Store

# The rows run on the CPU. Each record then says that a GPU timed it, and "b" takes 5% longer.
ON_A_GPU = """
        def around(self, job, find, attempt):
            import os
            from machmeter.core import GpuState
            record, name = attempt(job, find), os.environ["LANDS_ON"]
            record.card = GpuState(uuid=name, sm_mhz=None, memory_mhz=None, throttle=())
            record.samples = [each * (1.05 if name == "b" else 1) for each in record.samples]
            record.method, record.pace_seconds = "graph", None
            return record
"""


@pytest.mark.slow
def test_a_new_gpu_measures_the_previous_commit_and_settle_narrows_a_range(tmp_path):
    project = Project(tmp_path, SCRIPTED.format(names=("ours",)) + ON_A_GPU)
    first, second = project.commit("First", scripted_kernel(ours=1e-3)), project.commit("Second")
    kernel = scripted_kernel(ours=1.02e-3)
    slower, broken = project.commit("Slower", kernel), project.commit("Broken", "not Python (")
    project.commit("Mended", kernel)
    last = project.commit("Last")
    scratch = Scratch(
        folder=str(tmp_path / "job"),
        commits=[second],
        patterns=["ours"],
        machine="fleet",
        settings={"env_dir": str(project.root / ".asv/env")},
    )
    project.run(job.command_for(scratch, pending=[Commit(first, "")]), LANDS_ON="a")
    project.write("chosen", f"{broken}\n{last}\n")
    run = ["run", "HASHFILE:chosen", "-b", "ours", "--machine=fleet"]  # a name that is new here
    said, _ = project.machmeter(*run, status=2, LANDS_ON="b")
    assert f"it measures {second[:8]} too: 1 row." in said
    assert re.search(r"failed .* the build failed: SyntaxError", said)

    said, errors = project.machmeter("settle", "--machine=fleet", LANDS_ON="c")
    assert re.search(rf"{slower[:8]} Slower .* \+2\.0%", said)
    assert broken[:8] not in errors
    records = [project.records(each) for each in (first, second, slower, last)]
    assert ["".join(r["card"]["uuid"] for r in each) for each in records] == ["a", "abc", "c", "bc"]
    (one,), (two,), (three,), (four,) = ({r["files"] for r in each} for each in records)
    assert one == two != three == four


@pytest.mark.parametrize(
    ("gpus", "pending", "bridged"),
    [
        ("a a a b", None, 2),
        ("a a b b", None, None),  # its first run was to do that
        ("a a - b", None, 1),
        ("- - - b", None, None),
        ("ab bc a c", None, None),
        ("a bc a c", None, 2),
        ("a a - b", 2, 2),
        ("b a - b", 2, None),
    ],
)
def test_a_gpu_that_is_linked_to_the_previous_commits_needs_no_bridge(
    tmp_path, monkeypatch, gpus, pending, bridged
):
    """`gpus` has a word for each commit, with a letter for each run of it. The last is new."""
    runs = gpus.split()

    def edit(place, record):
        record.card = replace(record.card, uuid=runs[place][0])
        return None if runs[place] == "-" and record.job.own else record

    commits = write_history(tmp_path, list("0123"), 1, ("ours",), edit)
    store = Store(tmp_path / ".asv/results")
    own = [each for each in store.all_records() if each.job.own]
    for record in own:
        for gpu in runs[commits.index(record.commit)][1:]:
            card, time = replace(record.card, uuid=gpu), "2026-02-02T00:00:00+00:00"
            store.add(replace(record, card=card, time=time, run=time))
    monkeypatch.chdir(tmp_path)
    new, waiting = [r for r in own if r.commit == commits[3]], [commits[2]] if pending else []
    found = bridges_for(new, store, Repository(load_config()), waiting)
    assert [commits.index(each.commit.hash) for each in found] == [bridged] * (bridged is not None)


def test_settle_with_nothing_open_or_on_another_machine_measures_nothing(tmp_path):
    write_history(tmp_path, list("012"), 1)
    assert "No change is open" in machmeter("settle", "--machine=made-up", cwd=tmp_path).stdout
    assert "made-up" in machmeter("settle", status=2, cwd=tmp_path).stderr
