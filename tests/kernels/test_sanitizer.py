"""What validation cannot see: stray reads, and races that happen to go well."""

import os
import shutil
import subprocess
import sys

import pytest

from support import ROOT


@pytest.mark.gpu
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck"])
def test_our_kernels_are_clean(tool):
    if not (sanitizer := shutil.which("compute-sanitizer")):
        pytest.skip("compute-sanitizer is not on PATH")
    options = ["--tool", tool, "--error-exitcode", "1"]
    run = subprocess.run(
        [sanitizer, *options, sys.executable, ROOT / "tests" / "kernels" / "every_path.py"],
        # torch's cache would put each tensor within a larger allocation.
        env=os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},
        capture_output=True,
        text=True,
    )
    # cuda-bindings asks the driver for functions that it may lack. memcheck counts each refusal.
    refusals = run.stdout.count("on CUDA API call to cuGetProcAddress")
    has_no_others = refusals and f"ERROR SUMMARY: {refusals} errors" in run.stdout
    assert run.returncode == 0 or has_no_others, run.stdout + run.stderr
    assert "launched them all" in run.stdout
