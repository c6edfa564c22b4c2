"""A row's host time, its extra memory and its kernels."""

import json
import time
from dataclasses import replace

import pytest
import torch

from machmeter import Implementation, copy2d_case
from machmeter.core import Job, Kernel
from machmeter.core.elf import digest, digests_in
from machmeter.core.kernels import SAME_CODE, SAME_LAUNCHES, differences
from machmeter.gpu.cupti import machine_code
from machmeter.gpu.graphs import short_name
from machmeter.results.metrics import HOST_BOUND, Ceilings, rated
from machmeter.results.record import Record
from support import measured, needs

CASE = copy2d_case(1024, 1024, "float32", "transposing")
GEMM = Kernel(name="gemm", grid=(8, 8, 1), block=(128, 1, 1), registers=128, shared_bytes=2**15)
SUM = Kernel(name="sum", grid=(4, 1, 1), block=(256, 1, 1), registers=32)


@pytest.mark.gpu
def test_a_temporary_and_a_wait_on_the_host_show_though_a_graph_hides_them():
    def wasteful(case, src, out):
        def call():
            time.sleep(3e-4)
            out.copy_(src.clone())

        return call

    plain, found = measured(CASE, "torch", "cuda"), measured(CASE, wasteful, "cuda")
    assert (plain.extra_bytes, found.extra_bytes) == (0, 4 * 1024 * 1024)
    assert found.host_seconds > max(3e-4, found.host_reference_seconds)
    assert differences(plain.kernels, found.kernels) == "1 kernel → 2; adds memcpy"


@pytest.mark.gpu
def test_a_triton_kernel_is_described_as_triton_compiled_it():
    import triton_rms_norm

    x = torch.ones(24, 512, device="cuda")
    compiled = triton_rms_norm.kernel[(24,)](x, x, x.clone(), 512, 512)

    def with_the_kernel(case, src, out):
        y = x.clone()
        return lambda: (out.copy_(src), triton_rms_norm.kernel[(24,)](x, x, y, 512, 512))

    assert measured(CASE, with_the_kernel, "cuda", is_tracked=True).kernels[1] == Kernel(
        name="kernel",
        grid=(24, 1, 1),
        block=(32 * compiled.metadata.num_warps, 1, 1),
        registers=compiled.n_regs,
        shared_bytes=compiled.metadata.shared,
        code=digest(digests_in(compiled.asm["cubin"], ["kernel"])["kernel"].encode()),
    )


@pytest.mark.gpu
def test_machine_code_is_known_for_a_graph_a_trace_and_a_backward_pass():
    def waiting(case, src, out):
        return lambda: (out.copy_(src), torch.cuda.synchronize())

    graph, trace = (measured(CASE, each, "cuda", is_tracked=True) for each in ("torch", waiting))
    assert (graph.method, trace.method) == ("graph", "trace")
    assert graph.kernels[0].code == trace.kernels[0].code != ""
    x = torch.randn(64, 64, device="cuda", requires_grad=True)
    loss = (x @ x).sum()
    assert len(machine_code(lambda: torch.autograd.grad(loss, x, retain_graph=True))) > 1


def test_only_a_kernels_own_instructions_change_its_digest():
    from cuda.bindings import nvrtc

    def digests(first, second, lines=0):
        kernel = 'extern "C" __global__ void {}(float* x) {{ *x *= {}; }}'.format
        source = "\n" * lines + kernel("first", first) + kernel("second", second)
        _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"a.cu", 0, [], [])
        nvrtc.nvrtcCompileProgram(program, 2, [b"-arch=sm_90", b"-lineinfo"])
        nvrtc.nvrtcGetCUBIN(program, cubin := bytearray(nvrtc.nvrtcGetCUBINSize(program)[1]))
        return digests_in(bytes(cubin), ["first", "second", "absent"])

    before, after = digests(3, 5), digests(3, 7, lines=9)
    assert {name: before[name] == after[name] for name in before} == dict(first=True, second=False)


@pytest.mark.gpu
def test_cupys_temporaries_count_too():
    def prepare(case, src, out):
        return lambda: out.__setitem__(..., src.copy())

    subject = Implementation(name="test", operation="copy2d", arrays="cupy", prepare=prepare)
    assert needs(lambda: measured(CASE, subject, "cuda")).extra_bytes == 4 * 1024 * 1024


@pytest.mark.parametrize(
    ("head", "said"),
    [
        ([GEMM], "the same kernel names, grids, registers and memory (machine code unknown)"),
        (None, ""),
        (
            [replace(GEMM, registers=168, local_bytes=40)],
            "registers 128 → 168, now spills 40 bytes",
        ),
        (
            [replace(GEMM, grid=(16, 8, 1), shared_bytes=2**16)],
            "grid 8×8×1 → 16×8×1, shared memory 32 KiB → 64 KiB",
        ),
        ([replace(GEMM, name="gemm_v2")], "gemm → gemm_v2"),
        ([GEMM, SUM], "1 kernel → 2; adds sum"),
        ([replace(GEMM, registers=64), SUM], "1 kernel → 2; gemm: registers 128 → 64; adds sum"),
        ([], "1 kernel → 0; drops gemm"),
    ],
)
def test_what_differs(head, said):
    assert differences([GEMM], head) == said


@pytest.mark.parametrize(
    ("base", "head", "said"),
    [
        (("a", "b"), ("a", "b"), SAME_CODE),
        (("a", "b"), ("a", "c"), "sum: other machine code"),
        (("a", ""), ("c", "b"), "gemm: other machine code"),
        (("a", "b"), ("a", ""), SAME_LAUNCHES),
        (("", ""), ("a", "b"), SAME_LAUNCHES),
    ],
)
def test_unknown_machine_code_is_neither_the_same_nor_different(base, head, said):
    before, after = (
        [replace(GEMM, code=codes[0]), replace(SUM, code=codes[1]), Kernel(name="memset")]
        for codes in (base, head)
    )
    assert differences(before, after) == said


def test_two_dropped_kernels_are_not_taken_for_a_renamed_one():
    assert differences([GEMM, SUM], []) == "2 kernels → 0; drops gemm, sum"


def test_names_are_short_and_stay_distinct():
    assert short_name("_ZN2at6native3fooEi") == "foo"
    assert short_name("_ZN2at6native3fooIfEEvi") == "foo<float>(int)"
    assert len({short_name("x" * 500 + end)[:120] for end in "ab"}) == 2


def test_they_are_stored_and_a_row_bound_by_the_host_is_flagged():
    timed = {"seconds": 6e-6, "host_seconds": 139e-6, "extra_bytes": 0, "kernels": (GEMM, SUM)}
    record = Record(job=Job(case=CASE, implementation="ours"), status="ok", **timed)
    stored = Record.from_json(json.loads(json.dumps(record.to_json())))
    assert {name: getattr(stored, name) for name in timed} == timed
    assert stored.to_json() == Record.from_json(stored.to_json()).to_json()
    assert rated(stored, Ceilings(), None).flags == (HOST_BOUND,)
    assert rated(replace(stored, host_seconds=5e-6), Ceilings(), None).flags == ()
