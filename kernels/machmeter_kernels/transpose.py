"""A copy of a tensor into another order of its axes."""

import functools
from collections.abc import Sequence

import torch

from machmeter_kernels._checks import check_operands
from machmeter_kernels._modes import MOST_PLANS, Mode
from machmeter_kernels._permutation import Permutation, plan_permutation


def transpose(src: torch.Tensor, axes: Sequence[int], out: torch.Tensor) -> None:
    """Set `out = src.permute(axes)`, for any strides. The two must not overlap.

    Extents and strides are compiled in, so each new signature compiles once.
    """
    (_operator if torch.compiler.is_compiling() else _transpose)(src, axes, out)


def _transpose(src: torch.Tensor, axes: Sequence[int], out: torch.Tensor) -> None:
    check_operands(src, out=out)
    if sorted(axes) != list(range(src.ndim)):
        raise ValueError(f"{tuple(axes)} is not an order of the {src.ndim} axes of the source")
    permuted = src.permute(tuple(axes))
    if permuted.shape != out.shape:
        raise ValueError(f"the output must be {tuple(permuted.shape)}, not {tuple(out.shape)}")
    if out.numel():
        _plan(out.shape, permuted.stride(), out.stride())(src, out)


_operator = torch.library.custom_op(
    "machmeter_kernels::transpose", _transpose, mutates_args=["out"]
)


@functools.lru_cache(MOST_PLANS)
def _plan(shape: torch.Size, *strides: tuple[int, ...]) -> Permutation:
    return plan_permutation(tuple(map(Mode, shape, zip(*strides, strict=True))))
