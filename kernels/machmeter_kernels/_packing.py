"""Copies a matmul's operands into the layout that its loads are fastest on, where that repays."""

import torch

from machmeter_kernels._alignment import has_wide_rows
from machmeter_kernels._gpu import limits
from machmeter_kernels._matrix_copy import Copy, copy_rows

# A smaller matmul takes about as long as launching the copies. But narrow loads of half precision
# cannot be pipelined, so a deep one waits for memory at each step.
LEAST_MULTIPLIES, LEAST_DEPTH = 2**28, 192
LEAST_USES = 128  # of each element that is copied
PADDED_MULTIPLE = 16
LINE_BYTES, LEAST_LINES = 128, 4


def pack_operands(
    a: torch.Tensor, b: torch.Tensor, tf32: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    """A packed operand may have a few more rows or columns, which are zero."""
    (m, k), n = a.shape, b.shape[1]
    repays = m * n * k >= LEAST_MULTIPLIES or (a.element_size() == 2 and k >= LEAST_DEPTH)
    if a.dtype == torch.float64 or not repays:
        return a, b
    a_by_k, b_by_k = _best_along_k(a, b, tf32)
    copies: list[Copy] = []
    a = _packed(a, a_by_k, copies) if n >= LEAST_USES else a
    b = _packed(b.T, b_by_k, copies).T if m >= LEAST_USES else b
    copy_rows(*copies, lets_next_start=limits(a.device).has_tma)
    return a, b


def _best_along_k(a: torch.Tensor, b: torch.Tensor, tf32: bool) -> tuple[bool, bool]:
    a_by_k, b_by_k = (matrix.stride(1) <= matrix.stride(0) for matrix in (a, b.T))
    if a.element_size() == 2:
        return a_by_k, b_by_k
    if a.dtype == torch.float32 and not tf32:
        return True, False  # plain multiply-adds read b along n
    # Tensor cores read the others only along k. Hopper's kernel turns one TF32 operand by itself.
    if a.dtype == torch.float32 and limits(a.device).has_tma:
        if has_wide_rows(a.T) and (b_by_k or not has_wide_rows(b) or a.numel() >= b.numel()):
            return False, True
        return True, not has_wide_rows(b)
    return True, True


def _packed(matrix: torch.Tensor, by_rows: bool, copies: list[Copy]) -> torch.Tensor:
    """It is empty until the copy that this adds to the list is made."""
    if not by_rows:
        return _packed(matrix.T, True, copies).T
    if has_wide_rows(matrix):
        return matrix
    rows, columns = matrix.shape
    columns += -columns % PADDED_MULTIPLE
    line = LINE_BYTES // matrix.element_size()  # a load that straddles two lines costs more
    pitch = columns + -columns % line * (columns > LEAST_LINES * line)
    copies.append((matrix, matrix.new_empty(rows, pitch)[:, :columns]))
    return copies[-1][1]
