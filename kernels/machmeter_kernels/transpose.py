"""A copy of a tensor into another order of its axes."""

from collections.abc import Sequence

import torch

from machmeter_kernels._checks import check_operands
from machmeter_kernels._launches import run_planned
from machmeter_kernels._modes import Mode
from machmeter_kernels._permutation import plan_permutation


def transpose(src: torch.Tensor, axes: Sequence[int], out: torch.Tensor) -> None:
    """Set `out = src.permute(axes)`, for any strides. The two must not overlap.

    Extents and strides are compiled in, so each new signature compiles once.
    """
    if torch.compiler.is_compiling():
        _operator(src, axes, out)
    else:
        run_planned(_transpose, [src, out], tuple(axes))


@torch.library.custom_op("machmeter_kernels::transpose", mutates_args=["out"])
def _operator(src: torch.Tensor, axes: Sequence[int], out: torch.Tensor) -> None:
    run_planned(_transpose, [src, out], tuple(axes))


def _transpose(src: torch.Tensor, out: torch.Tensor, axes: tuple[int, ...]) -> None:
    check_operands(src, out=out)
    if sorted(axes) != list(range(src.ndim)):
        raise ValueError(f"{axes} is not an order of the {src.ndim} axes of the source")
    permuted = src.permute(axes)
    if permuted.shape != out.shape:
        raise ValueError(f"the output must be {tuple(permuted.shape)}, not {tuple(out.shape)}")
    if out.numel():
        strides = zip(permuted.stride(), out.stride(), strict=True)
        plan_permutation(tuple(map(Mode, out.shape, strides)), out.dtype)(src, out)
