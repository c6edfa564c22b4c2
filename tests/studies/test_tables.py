"""The study that makes the docs' tables."""

import pytest
from studies import tables

from commands import run_module
from support import ROOT


def test_the_last_rows_set_each_column_over_ours_where_both_have_a_time():
    table = {
        "small": {"peer": 8e-6, "absent": "n/a", "machmeter": 1e-6},
        "large": {"peer": 500e-6, "absent": "n/a", "machmeter": 1000e-6},
        "broken": {"peer": 12.34e-6, "absent": "n/a", "machmeter": "failed"},
    }
    lines = tables.render("Class", table).splitlines()[3:]
    assert [[cell.strip() for cell in line.split("|")[2:-1]] for line in lines] == [
        ["8.00", "n/a", "1.00"],
        ["500", "n/a", "1000"],
        ["12.3", "n/a", "failed"],
        ["2.00", "", "1.00"],
        ["0.50", "", "1.00"],
    ]


@pytest.mark.parametrize(
    ("name", "cause"), [("nothing", "no class begins with 'nothing'"), ("OURS", "there is no GPU")]
)
def test_what_cannot_be_run_is_refused(name, cause):
    done = run_module("studies.tables", name, cwd=ROOT, env={"CUDA_VISIBLE_DEVICES": ""})
    assert done.returncode == 2
    assert cause in done.stderr
