"""Tells the compiler when a matrix can be moved 16 bytes at a time.

By itself Triton sees only multiples of 16 elements, so it would read rows of 1,000 one by one.
"""

import torch
import triton
import triton.language as tl

ACCESS_BYTES = 16


def multiples(matrix: torch.Tensor) -> tuple[int, ...]:
    """For its two extents and two strides: the elements in an access if that divides it, or 1."""
    width = ACCESS_BYTES // matrix.element_size()
    return tuple(1 if value % width else width for value in (*matrix.shape, *matrix.stride()))


def rows_start_aligned(matrix: torch.Tensor) -> bool:
    """Each row is contiguous, and begins where a wide access can."""
    starts = (matrix.data_ptr(), matrix.stride(0) * matrix.element_size() * (len(matrix) > 1))
    return matrix.stride(1) == 1 and not any(start % ACCESS_BYTES for start in starts)


def rows_end_aligned(matrix: torch.Tensor) -> bool:
    return matrix.shape[1] * matrix.element_size() % ACCESS_BYTES == 0


def has_wide_rows(matrix: torch.Tensor) -> bool:
    return rows_start_aligned(matrix) and rows_end_aligned(matrix)


@triton.jit
def elements(
    matrix: tl.tensor,
    i: tl.tensor,
    j: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    MULTIPLES: tl.constexpr,
) -> tl.tensor:
    matrix += i * multiple(row_stride, MULTIPLES[2])
    return matrix + j * multiple(column_stride, MULTIPLES[3])


@triton.jit
def inside(
    i: tl.tensor, j: tl.tensor, rows: tl.tensor, columns: tl.tensor, MULTIPLES: tl.constexpr
) -> tl.tensor:
    return (i < multiple(rows, MULTIPLES[0])) & (j < multiple(columns, MULTIPLES[1]))


@triton.jit
def multiple(value: tl.tensor, OF: tl.constexpr) -> tl.tensor:
    """`value`, which is a multiple already. tl.multiple_of has no effect on an argument."""
    return value // OF * OF
