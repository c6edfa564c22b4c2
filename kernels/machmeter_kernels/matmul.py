"""A tiled matmul: tensor cores for every precision but plain float32."""

import torch

from machmeter_kernels._checks import check_operands
from machmeter_kernels._launches import run_planned
from machmeter_kernels._multiply import check_shapes, multiply
from machmeter_kernels._scales import Scales


def matmul(a: torch.Tensor, b: torch.Tensor, out: torch.Tensor, *, tf32: bool = False) -> None:
    """Set `out = a @ b`, for any strides. Sums are float32, or float64 for float64 operands."""
    if torch.compiler.is_compiling():
        _operator(a, b, out, tf32)
    else:
        run_planned(_matmul, [a, b, out], tf32)


@torch.library.custom_op("machmeter_kernels::matmul", mutates_args=["out"])
def _operator(a: torch.Tensor, b: torch.Tensor, out: torch.Tensor, tf32: bool) -> None:
    run_planned(_matmul, [a, b, out], tf32)


def _matmul(a: torch.Tensor, b: torch.Tensor, out: torch.Tensor, tf32: bool) -> None:
    check_operands(a, b, out=out)
    check_shapes(a, b, out)
    multiply(a, b, out, Scales(), tf32)
