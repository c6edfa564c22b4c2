"""The history of our kernels' tuning, as release 0.1 stored it on H100s."""

import json

import pytest
from asv.results import iter_results
from benchmarks.contraction import TccgCold

from commands import machmeter
from histories import example_history_of
from machmeter.results.rows import SUFFIX, rows_of
from support import ROOT

CCSD = "abcdef-dega-gfbc-float16"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return example_history_of("1c466c5", tmp_path_factory.mktemp("example"))


def report(folder, *arguments):
    return json.loads(machmeter("report", "--format=json", *arguments, cwd=folder).stdout)


@pytest.mark.usefixtures("folder")  # which skips without the commits
def test_todays_example_blames_a_slowdown_on_the_first_commit_of_another_gpu():
    changes = report(ROOT / "example-history", "--changes")
    assert {(c["implementation"], c["blame"], c["unmeasured"]) for c in changes} == {
        ("machmeter", "commit", 0)
    }
    steps = steps_of(changes, CCSD)
    assert steps["ff692ab8"]["change"] == pytest.approx(0.247, abs=0.003)
    assert steps["ff692ab8"]["undone_by"] == steps["4c8e80d3"]["commit"]


def test_every_point_has_asvs_time_and_the_record_that_gave_it(folder):
    by_asv = {}
    for result in iter_results(str(folder / "results")):
        for name in result.get_all_result_keys():
            params = result.get_result_params(name)
            values = result.get_result_value(name, params)
            for row, value in zip(rows_of(name, params), values, strict=True):
                by_asv[result.commit_hash, *row.key] = value
    by_records = {}
    for path in folder.glob("results/records/*/*.jsonl"):
        for record in map(json.loads, path.read_text().splitlines()):
            key = tuple(record[name] for name in ("commit", "benchmark", "case", "implementation"))
            by_records[key] = record

    reported = {
        (row["commit"], row["benchmark"] + SUFFIX, row["case"], row["implementation"]): row
        for row in report(folder, "--history")
        if row["status"] == "ok"
    }
    assert reported.keys() == {key for key, value in by_asv.items() if value and value > 0}
    for key, row in reported.items():
        record = by_records[key]
        assert row["seconds"] == by_asv[key]
        assert (row["error"], row["device"]) == (record["error"], record["device"])
        if row["tflops"]:
            assert row["tflops"] == pytest.approx(record["flops"] / by_asv[key] / 1e12)


def test_rows_keep_their_classs_order_though_early_commits_have_only_some(folder):
    rows = report(folder, "--only", "TccgCold")
    assert [(row["case"], row["implementation"]) for row in rows] == [
        (case.label, name) for case in TccgCold.cases for name in TccgCold.implementations
    ]


def test_no_cold_row_is_above_the_gpus_ceiling(folder):
    shares = [
        row["ceiling_share"] for row in report(folder) if row["cache"] == "cold" and row["seconds"]
    ]
    assert max(shares) == pytest.approx(0.964325)  # ceilings.Memory sets the peak


@pytest.fixture(scope="module")
def changes(folder):
    return report(folder, "--changes")


def steps_of(changes, case):
    """Those in the time of our own kernel, by their commits."""
    own = (c for c in changes if (c["implementation"], c["figure"]) == ("machmeter", "time"))
    return {c["commit"][:8]: c for c in own if c["case"] == case}


def test_a_gain_is_put_down_to_its_commit(changes):
    packing = steps_of(changes, "1023x1023x1023-float16-NN")["ff8484b9"]
    assert (packing["blame"], packing["change"]) == ("commit", pytest.approx(-0.12, abs=0.01))


def test_no_step_of_another_library_is_blamed_on_a_commit(changes):
    theirs = [c for c in changes if c["implementation"] != "machmeter"]
    assert {"torch", "cupy", "triton32"} <= {c["implementation"] for c in theirs}
    assert {(c["blame"], bool(c["causes"]), c["command"]) for c in theirs} == {("other", True, "")}


def test_the_slowdown_with_another_grid_is_the_commits_though_the_gpu_changed_too(changes):
    steps = steps_of(changes, CCSD)
    slower, repair = steps["36d00e14"], steps["c418f0fa"]
    assert slower["change"] == pytest.approx(0.166, abs=0.003)
    assert (slower["blame"], repair["blame"], slower["causes"]) == ("commit", "commit", [])
    assert (slower["previous_commit"][:8], slower["unmeasured"]) == ("a65236a0", 20)
    assert slower["undone_by"] == repair["commit"]
    assert steps["e2ed18e2"]["undone_by"] is steps["21917306"]["undone_by"] is None


def test_with_the_same_launch_on_another_gpu_it_cannot_tell(changes):
    steps = steps_of(changes, "4097x4097-float16-transposing")
    assert steps["36d00e14"]["blame"] == "undecided"
    assert steps["36d00e14"]["command"].startswith("machmeter settle --machine vm -b ")
    assert steps["a7557a4f"]["undone_by"]  # the row is faster now than before it


def test_a_repair_that_may_be_the_gpus_is_not_stated_as_a_fact(folder):
    table = machmeter("report", "--changes", "--only=ab-acd-dbc", cwd=folder).stdout
    assert "until 3cf44fdd, unless the setup made that difference" in table
