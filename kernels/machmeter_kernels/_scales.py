"""The scales of a float8 matmul, which multiply its sums before they are stored."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl


class Scales(NamedTuple):
    """Each is a vector, with a step of 0 if one number serves all. Or both are None."""

    by_row: torch.Tensor | None = None
    by_column: torch.Tensor | None = None

    def transposed(self) -> "Scales":
        return Scales(self.by_column, self.by_row)

    def arguments(self) -> tuple[object, ...]:
        """Triton compiles a None in, so a kernel without scales has no trace of them."""
        return *self, *(None if each is None else each.stride(0) for each in self)


@triton.jit
def scaled(
    total: tl.tensor,
    i: tl.tensor,
    j: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    by_row: tl.tensor,
    by_column: tl.tensor,
    row_step: tl.tensor,
    column_step: tl.tensor,
) -> tl.tensor:
    if by_row is not None:
        total *= tl.load(by_row + i * row_step, mask=i < m)
        total *= tl.load(by_column + j * column_step, mask=j < n)
    return total
