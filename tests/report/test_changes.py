"""`machmeter report --changes`, on a noisy history with planted changes."""

import csv
import io
import json
import re
import shlex
import subprocess
from dataclasses import replace

import pytest
from asv.graph import GraphSet
from studies.made_up_history import AUTHOR, MACHINE, write_history

import histories
from commands import machmeter
from histories import BROKEN_BUILD, COMMITS, NAME, NEW_DRIVER, NEW_GPU, SKIPPED, SUBJECT, WRONG
from machmeter.asv_glue.project import load_config
from machmeter.asv_glue.publisher import Overview
from machmeter.asv_glue.selection import selected_rows
from machmeter.results.changes import search
from machmeter.results.commits import Repository
from machmeter.results.rows import SUFFIX
from machmeter.results.store import Store

SETTLE = f"machmeter settle --machine {MACHINE}"


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    history = histories.planted(tmp_path_factory.mktemp("changes"))
    history.changes = changes_in(history.root)
    history.at = lambda place, case: next(
        c for c in history.changes if (c["commit"], c["case"]) == (history.commits[place], case)
    )
    return history


def changes_in(root, *arguments):
    return json.loads(
        machmeter("report", "--changes", "--format=json", *arguments, cwd=root).stdout
    )


def test_it_finds_every_planted_step_and_no_other(history):
    planted = {
        (case, "ours", histories.GAP.stop if case == "size4" else place): by - 1
        for case, steps in histories.STEPS.items()
        for place, by in steps.items()
    } | {("size7", "torch", NEW_DRIVER): 0.04, ("size8", "torch", NEW_GPU): 0.04}
    found = {
        (c["case"], c["implementation"], history.commits.index(c["commit"])): c["change"]
        for c in history.changes
        if c["figure"] == "time"
    }
    assert found == pytest.approx(planted, abs=0.007)


def test_a_step_has_its_commit_its_times_and_its_kernels(history):
    step = history.at(40, "size2")
    assert list(step)[:4] == ["case", "implementation", "commit", "change"]
    assert (step["kind"], step["subject"], step["author"]) == ("slower", "Commit 40", AUTHOR)
    assert step["date"].startswith("2017-07-24T")
    assert step["after_seconds"] / step["before_seconds"] == pytest.approx(1 + step["change"])
    assert step["kernels"] == "registers 128 → 168, now spills 40 bytes"
    assert (step["causes"], step["undone_by"], step["command"]) == ([], None, "")


def test_spills_are_a_change_of_their_own_in_bytes(history):
    (step,) = (c for c in history.changes if c["figure"] == "spills")
    assert (step["kind"], step["blame"], step["change"]) == ("more", "commit", None)
    assert (step["before_bytes"], step["after_bytes"], step["after_seconds"]) == (0, 40, None)


def test_a_step_is_put_down_to_what_else_changed(history):
    assert history.at(NEW_DRIVER, "size7")["causes"] == ["driver 1 → 2"]
    assert history.at(NEW_GPU, "size8")["causes"] == ["GPU 0 → 1"]


def test_only_a_whole_repair_undoes_a_step(history):
    assert history.at(30, "size1")["undone_by"] == history.commits[50]
    assert history.at(40, "size3")["undone_by"] is None
    assert re.search(
        r"\+(29|30)\.\d%.*\+1[67]\.\d% is left", history.report("--changes", "--only=size3")
    )


def test_rows_that_break_vanish_and_recover(history):
    wrong, gone = history.at(WRONG, "size9"), history.at(SKIPPED, "size10")
    assert (wrong["kind"], wrong["message"]) == ("wrong", "worst element out[1, 2]")
    assert (gone["kind"], gone["change"], gone["undone_by"]) == ("vanished", None, None)
    failed, recovered = (history.at(BROKEN_BUILD + later, "size1") for later in (0, 1))
    assert (failed["kind"], recovered["kind"]) == ("failed", "recovered")
    assert failed["undone_by"] == recovered["commit"]


def test_unmeasured_commits_give_a_range_and_a_command_that_selects_the_row(history):
    step, good = history.at(histories.GAP.stop, "size4"), history.commits[histories.GAP.start - 1]
    assert (step["previous_commit"], step["unmeasured"]) == (good, len(histories.GAP))
    *words, pattern = shlex.split(step["command"])
    assert words == [*SETTLE.split(), "-b"]
    (row,) = selected_rows(Store(history.root / ".asv/results").benchmarks(), [pattern])
    assert row.key == (f"matmul.Class0{SUFFIX}", "size4", "ours")


def test_every_format_and_filter(history):
    lines = list(csv.DictReader(io.StringIO(history.report("--changes", "--format=csv"))))
    assert [list(line) for line in lines] == [list(change) for change in history.changes]
    assert float(lines[0]["change"]) == history.at(COMMITS - 1, "size6")["change"]
    span = r"\.\.".join(history.commits[at][:8] for at in (69, 76))
    for style in ("table", "markdown"):
        text = history.report("--changes", "--only=size4", f"--format={style}")
        assert re.search(rf"{span} .* size4 .* \+[45]\.\d% .* any of the 7 commits", text)
        assert f"1 change has no certain commit yet. To find out: {SETTLE}" in text
    assert [(c["case"], c["figure"]) for c in changes_in(history.root, history.commits[40])] == [
        ("size3", "time"),
        ("size2", "time"),
        ("size2", "spills"),
    ]
    assert "not both" in history.report("--changes", "--history", status=2)


def test_names_and_messages_stay_text(tmp_path):
    history = histories.eventful(tmp_path)
    (row,) = csv.DictReader(io.StringIO(history.report("--changes", "main", "--format=csv")))
    assert (row["implementation"], row["subject"]) == (f"'{NAME}", f"'{SUBJECT}")
    assert "<" not in history.report("--changes", "--format=markdown").replace(r"\<", "")


def test_a_command_selects_a_row_of_any_name(tmp_path):
    def edit(place, record):
        if record.implementation != NAME:
            return record
        return None if place == 1 else replace(record, seconds=record.seconds / (1 + place))

    write_history(tmp_path, ["0", "1", "2"], 2, ("torch", NAME), edit)
    (step,) = changes_in(tmp_path, "--only=size1")
    *words, pattern = shlex.split(step["command"])
    assert words == [*SETTLE.split(), "--all", "-b"]
    assert "settle" not in machmeter("report", "--changes", cwd=tmp_path).stdout  # it is a gain
    (row,) = selected_rows(Store(tmp_path / ".asv/results").benchmarks(), [pattern])
    assert row.key[1:] == ("size1", NAME)


def test_finding_nothing_says_what_could_not_be_seen(tmp_path):
    def edit(place, record):
        is_new = record.job.case.label == "size2" and place < 2
        return None if is_new else replace(record, method="host")

    write_history(tmp_path, ["0", "1", "2"], 2, ("torch",), edit)
    said = machmeter("report", "--changes", "--only=size", cwd=tmp_path).stdout
    assert "No change was found." in said
    assert "1 row has fewer than two times" in said


def test_a_row_that_left_the_suite_has_vanished(tmp_path):
    def edit(place, record):
        return None if place and record.implementation != "torch" else record

    commits = write_history(tmp_path, ["0", "1"], 1, edit=edit)
    store = Store(tmp_path / ".asv/results")
    listed = store.benchmarks()
    listed[f"matmul.Class0{SUFFIX}"]["params"][1].remove("'ours'")
    store.write_benchmarks(listed)
    (gone,) = changes_in(tmp_path)  # cupy was only not selected
    assert (gone["kind"], gone["implementation"], gone["commit"]) == (
        "vanished",
        "ours",
        commits[1],
    )


def test_branches_are_searched_apart(tmp_path):
    """Commits 2 and 4 are on a slower branch, and alternate in time with those of main."""

    def edit(place, record):
        return replace(record, seconds=record.seconds * (2 if place in (2, 4) else 1))

    commits = write_history(tmp_path, list("012345"), 1, ("ours",), edit)
    for command in (
        f"replace --graft {commits[3]} {commits[1]}",
        f"replace --graft {commits[4]} {commits[2]}",
        f"replace --graft {commits[5]} {commits[3]}",
        f"branch slow {commits[4]}",
    ):
        subprocess.run(["git", *command.split()], cwd=tmp_path, check=True)
    conf = tmp_path / "asv.conf.json"
    conf.write_text(json.dumps(json.loads(conf.read_text()) | {"branches": ["main", "slow"]}))
    (step,) = changes_in(tmp_path, "--only=size1")
    assert (step["branch"], step["commit"], step["undone_by"]) == ("slow", commits[2], None)


def test_a_gpu_that_is_always_throttled_still_shows_its_steps(tmp_path):
    def edit(place, record):
        return replace(record, flags=("throttled",), seconds=record.seconds * (1 + (place > 2)))

    write_history(tmp_path, list("012345"), 1, ("ours",), edit)
    said = machmeter("report", "--changes", "--only=size1", cwd=tmp_path).stdout
    assert re.search(r"\+(99|100)\.\d%.*the GPU was throttled", said)


def test_the_pages_take_the_changes_that_run_has_found(tmp_path, monkeypatch):
    commits = write_history(tmp_path, ["One", "Two"], 1)
    monkeypatch.chdir(tmp_path)
    conf, store = load_config(), Store(".asv/results")
    conf.searched = search(store, Repository(conf), commits)
    monkeypatch.delattr("machmeter.results.changes.find_changes")
    (pages := tmp_path / conf.html_dir).mkdir()
    (pages / "index.html").touch()
    Overview.publish(conf, None, store.benchmarks(), GraphSet(), dict.fromkeys(commits, 0))
    assert "size1" in (pages / "overview/index.html").read_text()
