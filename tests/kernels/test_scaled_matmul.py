"""Our float8 matmul: on the GPU, or in Triton's interpreter where there is none."""

from dataclasses import replace

import pytest
import torch

from machmeter import Unavailable, matmul_case
from machmeter.implementations import find
from strided import after_writing
from support import check_fully, integers

pytest.importorskip("triton")

from machmeter_kernels import _packing
from machmeter_kernels.scaled_matmul import scaled_matmul

E4M3 = "float8_e4m3"


def validate(case, device):
    # Triton's interpreter reads a float8 NaN as a number.
    ours = replace(find("matmul", "machmeter"), keeps_nans=device == "cuda")
    check_fully(case, ours, device)


@pytest.mark.usefixtures("either_path")
@pytest.mark.parametrize(
    "case",
    [
        matmul_case(1, 1, 1, E4M3, scales="row", out_dtype="float32"),
        matmul_case(67, 131, 45, E4M3, "TN", scales="row", out_dtype="float16"),
        matmul_case(5, 0, 7, E4M3, scales="tensor"),
        # Aligned, so that TMA can fetch them.
        matmul_case(72, 144, 40, E4M3, "NT", out_dtype="float32"),
        matmul_case(72, 16, 40, E4M3, "NT", scales="tensor"),  # less than a wgmma's depth
        matmul_case(8, 48, 80, E4M3, "NT", scales="row", b_dtype="float8_e5m2"),  # transposed
        matmul_case(3, 4112, 20, E4M3, "NT", scales="row", out_dtype="float32"),  # split-K
    ],
    ids=lambda case: case.label,
)
@pytest.mark.slow
def test_it_passes_validation(case, float8_device):
    validate(case, float8_device)


@pytest.mark.parametrize("layout", ["NN", "TT"])
@pytest.mark.slow
def test_operands_that_are_packed_along_k(layout, float8_device, monkeypatch):
    monkeypatch.setattr(_packing, "LEAST_MULTIPLIES", 0)
    case = matmul_case(131, 37, 129, E4M3, layout, scales="row", out_dtype="float32")
    validate(case, float8_device)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
@pytest.mark.parametrize("m", [32, 2048])
def test_a_deep_sum_keeps_its_precision(m, float8_device):
    validate(matmul_case(m, 14336, 4096, E4M3, "NT", scales="row"), float8_device)


@pytest.mark.usefixtures("either_path")
def test_scales_and_the_output_may_be_views(float8_device):
    a, b = integers(8, 48, device=float8_device), integers(70, 48, device=float8_device)
    by_row, one = a[:, 3:4], a.new_full((1,), 0.5)
    whole = a.new_zeros(10, 150)
    expected = after_writing(a @ b.T * by_row * one, out := whole[1:9, 4:144:2], whole)
    scaled_matmul(a.to(torch.float8_e4m3fn), b.to(torch.float8_e5m2).T, out, by_row, one)
    assert torch.equal(whole, expected)


def test_what_is_not_supported_is_a_clear_error():
    out, one = torch.zeros(2, 2), torch.ones(())
    a = out.to(torch.float8_e4m3fn)
    for arguments, error, message in (
        ((out, a, out), TypeError, r"an input is torch\.float32"),
        ((a, a, out.double()), TypeError, "cannot be float64"),
        ((a, a[:1], out), ValueError, r"cannot multiply \(2, 2\) by \(1, 2\)"),
        ((a, a, out, one), ValueError, "both scales, or neither"),
        ((a, a, out, one, one.half()), TypeError, r"a scale is torch\.float16"),
        ((a, a, out, one, out[:, :1]), ValueError, r"the shape \(1, 2\), and not \(2, 1\)"),
    ):
        with pytest.raises(error, match=message):
            scaled_matmul(*arguments)


@pytest.mark.parametrize(
    "case",
    [matmul_case(4, 4, 4, E4M3, batch=2), matmul_case(4, 4, 4, "float16", out_dtype="float32")],
    ids=lambda case: case.label,
)
def test_a_case_that_we_have_no_kernel_for_is_skipped(case, float8_device):
    with pytest.raises(Unavailable, match=r"^our "):
        validate(case, float8_device)
