"""The study that sets our kernels against their targets."""

import re

import pytest
from studies import tables, target_cases, targets

from machmeter import matmul_case
from suites import SUITES

HALVES = (target_cases.TuningShapes, target_cases.HeldOutShapes)
TARGETS = targets.targets(target_cases.TuningShapes)


def shapes_of(*suites):
    cases = [case for suite in suites for case in suite.cases if case.operation == "matmul"]
    return {(*case.extents.values(), case.layout) for case in cases}


def test_the_held_out_shapes_are_in_neither_the_other_half_nor_the_suite():
    tuning, held_out = map(shapes_of, HALVES)
    assert len(tuning) == len(held_out) >= 100
    assert not held_out & (tuning | shapes_of(*SUITES))


@pytest.mark.parametrize("half", HALVES)
@pytest.mark.parametrize("kind", ["skinny", "deep", "ragged", "small", "batched"])
def test_each_half_has_each_kind_in_every_layout(half, kind):
    layouts = {case.layout for case in half.cases if case.label.startswith(f"{kind}-")}
    assert layouts == {"NN", "NT", "TN", "TT"}


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.title)
def test_each_target_has_cases_and_its_peer(target):
    labels, names = target.suite().params
    assert any(re.search(target.only, label) for label in labels)
    assert {target.peer, tables.OURS} <= {*names, tables.LIMIT}


@pytest.mark.parametrize(
    ("ours", "expected"),
    [
        (2.0, ["2.00", "1.00", "2.00", "met"]),
        (2.001, ["2.00", "1.00", "2.00", "missed"]),
        ("failed", ["4.00 (1 of 2 cases)", "2.00 (1 of 2 cases)", "2.00", "incomplete"]),
    ],
)
def test_a_target_is_met_only_with_every_case(ours, expected):
    table = {
        "a-float16": {"torch": 4.0, "cublaslt-best": 2.0, "machmeter": 1.0},
        "b-float16": {"torch": 2.0, "cublaslt-best": 1.0, "machmeter": ours},
        "c-tf32": {"torch": "n/a", "cublaslt-best": 1.0, "machmeter": 1.0},
    }
    target = TARGETS[0]._replace(summary=targets.MEAN, goal=2.0, only="float16")
    assert targets.judge(target, table)[2:] == expected


@pytest.mark.gpu
def test_a_table_can_hold_the_hosts_time():
    class Small(target_cases.Cold):
        cases = (matmul_case(256, 256, 256, "float16"),)

    (on_the_host,) = tables.measure_class(Small(), "host_seconds").values()
    assert {name: type(each) for name, each in on_the_host.items()} == {
        "torch": float,
        "machmeter": float,
    }
