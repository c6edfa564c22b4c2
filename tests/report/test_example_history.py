"""The history of our kernels' tuning, as asv stored it on H100s."""

import json
import subprocess

import pytest
from benchmarks.contraction import TccgCold

from asv_project import MACHMETER
from support import ROOT

FOLDER = ROOT / "example-history"
FIRST = "9d8fd868"


def report(*arguments):
    if subprocess.run(["git", "cat-file", "-e", FIRST], cwd=ROOT, capture_output=True).returncode:
        pytest.skip("this checkout lacks the commits that were measured")
    command = [*MACHMETER, "report", "--format=json", *arguments]
    return json.loads(subprocess.check_output(command, cwd=FOLDER))


def test_every_stored_point_opens():
    timed = [row for row in report("--history") if row["status"] == "ok"]
    assert len({row["commit"] for row in timed}) == 28
    assert len(timed) == 220 + 5 * 8 + 221 + 4 * 9 + 221 + 4 * 5 + 221 + 7 * 5 + 221 + 3 * 7


def test_rows_keep_their_classs_order_though_early_commits_have_only_some():
    rows = report("--only", "TccgCold")
    assert [(row["case"], row["implementation"]) for row in rows] == [
        (case.label, name) for case in TccgCold.cases for name in TccgCold.implementations
    ]


def test_no_cold_row_is_above_the_gpus_ceiling():
    shares = [row["ceiling_share"] for row in report() if row["cache"] == "cold" and row["seconds"]]
    assert max(shares) == pytest.approx(0.964325)  # ceilings.Memory sets the peak


def test_a_gain_is_put_down_to_its_commit():
    steps = report("--changes", "--only", "1023x1023x1023")
    (packing,) = (step for step in steps if step["commit"].startswith("ff8484b"))
    assert packing["change"] == pytest.approx(-0.12, abs=0.01)
