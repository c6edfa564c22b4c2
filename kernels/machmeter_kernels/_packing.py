"""Copies a matmul's operands into the layout that its loads are fastest on, where that repays."""

import torch
import triton

from machmeter_kernels._alignment import has_wide_rows
from machmeter_kernels._matrix_copy import copy_rows

LEAST_MULTIPLIES = 2**28  # a smaller matmul takes about as long as launching the copies
LEAST_USES = 128  # of each element that is copied
PADDED_MULTIPLE = 16


def pack_operands(
    a: torch.Tensor, b: torch.Tensor, tf32: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    """A packed operand may have a few more rows or columns, which are zero."""
    (m, k), n = a.shape, b.shape[1]
    if m * n * k < LEAST_MULTIPLIES or a.dtype == torch.float64:
        return a, b
    if (tf32 and a.dtype == torch.float32) or a.element_size() == 1:
        a_by_rows, b_by_rows = True, False  # tensor cores read TF32 and float8 only along k
    elif a.dtype == torch.float32:
        a_by_rows, b_by_rows = True, True  # plain multiply-adds read b along n
    else:
        a_by_rows, b_by_rows = (matrix.stride(1) <= matrix.stride(0) for matrix in (a, b))
    return (
        _packed(a, a_by_rows) if n >= LEAST_USES else a,
        _packed(b, b_by_rows) if m >= LEAST_USES else b,
    )


def _packed(matrix: torch.Tensor, by_rows: bool) -> torch.Tensor:
    if not by_rows:
        return _packed(matrix.T, by_rows=True).T
    if has_wide_rows(matrix):
        return matrix
    rows, columns = matrix.shape
    packed = matrix.new_empty(rows, triton.cdiv(columns, PADDED_MULTIPLE) * PADDED_MULTIPLE)
    copy_rows(matrix, packed)
    return packed
