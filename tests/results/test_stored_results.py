"""Results as releases stored them. Add a folder for a new format; never edit an old one."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from asv.results import iter_results

from histories import example_history_of
from machmeter import copy2d_case, matmul_case, sweep
from machmeter.core import Job
from machmeter.implementations import find
from machmeter.results import store
from machmeter.results.compare import process_medians
from machmeter.results.history import changes_between
from machmeter.results.migration import upgraded
from machmeter.results.record import Record, job_named
from machmeter.results.values import results_of
from machmeter.runner.jobs import run_job
from suites import SUITES, name_of
from support import ROOT

STORED = ROOT / "tests" / "stored" / "format1"  # the core set on an H200
TODAY = {f"{name_of(suite)}.track_seconds": suite() for suite in SUITES}


def test_every_stored_series_continues_with_all_its_samples():
    (result,) = iter_results(str(STORED))
    read = 0
    for name in result.get_all_result_keys():
        assert result.benchmark_version[name] == TODAY[name].version
        params = [list(map(repr, labels)) for labels in TODAY[name].params]
        values = result.get_result_value(name, params)
        stored = result.get_result_samples(name, params)
        for value, samples in zip(values, stored, strict=True):
            if samples:
                assert process_medians(samples) == pytest.approx([value], rel=1e-4)
                read += 1
    assert read == 210


def test_a_record_still_has_every_stored_field():
    suite = TODAY["matmul.Cpu.track_seconds"]
    suite.setup("256x256x256-float32-NN", "numpy")
    new = suite.record.to_json()
    (path,) = STORED.glob("records/*/*.jsonl")
    old = json.loads(path.read_text())
    assert new["format"] == old["format"]
    assert new.keys() >= old.keys()


USUAL_FIELDS = {
    "benchmark": "a.B.track_seconds", "implementation": "torch", "device": "cpu", "status": "ok",
    "layout": "", "equation": "", "strides": {}, "settings": None, "offsets": {}, "alpha": 1,
    "beta": 0, "bias": False, "scales": "", "b_dtype": "", "out_dtype": "", "count": None,
}  # fmt: skip


@pytest.mark.parametrize(
    ("case", "fields"),
    [
        (copy2d_case(2, 3, "tf32"), {"extents": {"m": 2, "n": 3}, "layout": "row"}),
        (
            matmul_case(
                0, 3, 5, "fp8", ldb=8, offset_a=1, alpha=2, beta=1, bias=True, scales="row"
            ),
            {"extents": {"m": 0, "k": 3, "n": 5}, "layout": "NN", "equation": "mk,kn->mn"}
            | {"strides": {"b": [8, 1]}, "offsets": {"a": 1}, "alpha": 2.0, "beta": 1.0}
            | {"bias": True, "scales": "row"},
        ),
        (
            sweep("softmax", rows=2, width=3, dtype="tf32")[0],
            {"extents": {"rows": 2, "width": 3}}
            | {"settings": {"rows": 2, "width": 3, "dtype": "tf32"}},
        ),
    ],
)
def test_a_case_that_release_1c466c5_stored_equals_todays(case, fields):
    names = {"operation": case.operation, "case": case.label, "precision": case.precision}
    assert Record.from_json(upgraded(USUAL_FIELDS | names | fields)).job.case == case


def test_a_record_comes_back_with_its_whole_case():
    case = TODAY["cliffs.UnitAxis.track_seconds"].cases[0]
    case = case.with_settings(b=2, m=1, k=4, n=3, strides_a=(4, 8, 1))
    job = Job(case=case, implementation="torch", device="cpu")
    record = run_job(job, lambda: find("matmul", "torch"))
    record.clock_mhz = 1995.1
    stored = Record.from_json(json.loads(json.dumps(record.to_json())))
    assert (stored.status, stored.job.case.equation) == ("ok", "bmk,kn->bmn")
    assert stored == replace(record, quartiles=None)


def test_a_message_with_a_file_name_that_is_not_unicode_is_read_back(tmp_path):
    message = b"no such file: caf\xe9".decode(errors="surrogateescape")
    stored, job = store.Store(tmp_path), job_named("a.B.track_seconds", "case", "ours")
    stored.add(Record(job=job, status="error", message=message, machine="m", commit="c"))
    assert [record.message for record in stored.records(*stored.log_names())] == [message]


def test_the_stream_timers_old_name_is_no_change_of_timer(tmp_path):
    stored = store.Store(example_history_of("1c466c5", tmp_path) / "results")
    assert b'"method": "gated"' in stored.read(*stored.log_names(commit="62cedef2"))
    (results,) = results_of(stored, "62cedef2")
    assert {record.method for record in results.records()} == {"graph", "stream", "host", None}

    old = next(record for record in results.records() if record.method == "stream")
    place = dict(machine=results.machine, commit="f" * 40, time=old.time, run=old.time)
    stored.add(replace(old, method="stream", samples=[old.seconds] * 12, **place))
    (later,) = results_of(stored, "f" * 40)
    (new,) = later.records()
    assert (new.job.key, new.asv_version) == (old.job.key, old.asv_version)
    assert changes_between(old, new) == ()


def test_whatever_a_users_details_hold_the_time_is_read_back(tmp_path):
    details = {"share": 0.5, "tuned": True, "tile": [64, 32], "dtype": torch.float16}
    stored, job = store.Store(tmp_path), job_named("a.B.track_seconds", "case", "ours")
    timed = dict(status="ok", samples=[np.float64(1e-3)], details=details)
    stored.add(Record(job=job, **timed, machine="m", commit="c"))
    (record,) = stored.records(*stored.log_names())
    assert (record.samples, record.details) == ([1e-3], details | {"dtype": "torch.float16"})
