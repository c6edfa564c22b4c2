"""A tiled matmul: tensor cores for every precision but plain float32."""

import torch

from machmeter_kernels._checks import check_operands
from machmeter_kernels._launches import run_planned
from machmeter_kernels._packing import pack_operands
from machmeter_kernels._portable_matmul import multiply_portably
from machmeter_kernels._tma_matmul import multiply_with_tma, suits_tma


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
    if (a.ndim, b.ndim) != (2, 2) or a.shape[1] != len(b) or out.shape != (len(a), b.shape[1]):
        shapes = [tuple(tensor.shape) for tensor in (a, b, out)]
        raise ValueError("cannot multiply {} by {} into {}".format(*shapes))
    (m, k), n = a.shape, b.shape[1]
    if 0 in (m, n, k):
        out.zero_()
        return
    a, b = pack_operands(a, b, tf32)
    if suits_tma(a, b, tf32):
        multiply_with_tma(a, b, out, k)
    else:
        multiply_portably(a, b, out, k, tf32)
