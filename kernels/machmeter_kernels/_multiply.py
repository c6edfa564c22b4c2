"""Takes a matmul, scaled or not, to the kernel that suits its operands and the GPU."""

import torch

from machmeter_kernels._packing import pack_operands
from machmeter_kernels._portable_matmul import multiply_portably
from machmeter_kernels._scales import Scales
from machmeter_kernels._tma_matmul import multiply_with_tma, suits_tma


def check_shapes(a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> None:
    if (a.ndim, b.ndim) != (2, 2) or a.shape[1] != len(b) or out.shape != (len(a), b.shape[1]):
        shapes = [tuple(tensor.shape) for tensor in (a, b, out)]
        raise ValueError("cannot multiply {} by {} into {}".format(*shapes))


def multiply(
    a: torch.Tensor, b: torch.Tensor, out: torch.Tensor, scales: Scales, tf32: bool
) -> None:
    (m, k), n = a.shape, b.shape[1]
    if 0 in (m, n, k):
        out.zero_()
        return
    a, b = pack_operands(a, b, tf32)
    if suits_tma(a, b, tf32):
        multiply_with_tma(a[None], b[None], out[None], scales, k)
    else:
        multiply_portably(a, b, out, scales, k, tf32)
