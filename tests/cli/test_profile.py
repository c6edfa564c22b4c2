"""`machmeter profile`."""

import json
import shutil

import pytest

from commands import machmeter
from support import FAULTY

ROW = ("profile", "matmul", "m=64", "k=64", "n=64")


@pytest.mark.slow
def test_torchs_profiler_sees_one_call_and_no_validation(tmp_path, device):
    done = machmeter(*ROW, "--device", device, "--output", trace := tmp_path / "trace.json")
    assert "aten::mm" in done.stdout
    events = json.loads(trace.read_text())["traceEvents"]
    assert [each["name"] for each in events].count("aten::mm") == 1
    assert "aten::einsum" not in done.stdout
    assert sum(each.get("cat") == "kernel" for each in events) == (device == "cuda")


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("ncu"), reason="needs Nsight Compute")
def test_nsight_compute_sees_one_kernel():
    assert machmeter(*ROW, "--tool", "ncu").stdout.count("==PROF== Profiling") == 1


def test_a_wrong_kernel_is_not_profiled():
    done = machmeter(*ROW, "--device=cpu", "--load", FAULTY, "--impl", "wrong", status=1)
    assert "worst element" in done.stderr
    assert "aten::" not in done.stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("profile", "matmul.Cpu"), "choose one with --only"),
        ((*ROW, "--tool", "nsys"), "unknown tool 'nsys'"),
        ((*ROW, "--output", "absent/trace.json"), "its folder is missing"),
        ((*ROW, "--device=cpu", "--tool=range"), "need a GPU"),
    ],
)
def test_bad_input(words, message):
    assert message in machmeter(*words, status=2).stderr
