"""A copy between two matrices with any strides."""

import torch

from machmeter_kernels._checks import check_operands
from machmeter_kernels._launches import run_planned
from machmeter_kernels._matrix_copy import copy_rows


def copy2d(src: torch.Tensor, out: torch.Tensor) -> None:
    """Set `out[i, j] = src[i, j]`. The two must not overlap."""
    if torch.compiler.is_compiling():
        _operator(src, out)
    else:
        run_planned(_copy2d, [src, out])


@torch.library.custom_op("machmeter_kernels::copy2d", mutates_args=["out"])
def _operator(src: torch.Tensor, out: torch.Tensor) -> None:
    run_planned(_copy2d, [src, out])


def _copy2d(src: torch.Tensor, out: torch.Tensor) -> None:
    check_operands(src, out=out)
    if src.ndim != 2 or src.shape != out.shape:
        raise ValueError(f"cannot copy {tuple(src.shape)} to {tuple(out.shape)} as matrices")
    if out.numel() == 0:
        return
    if out.stride(0) < out.stride(1):
        src, out = src.T, out.T
    if src.is_contiguous() and out.is_contiguous():  # one long row has no ragged row ends
        src, out = (matrix.as_strided((1, matrix.numel()), (0, 1)) for matrix in (src, out))
    copy_rows((src, out))
