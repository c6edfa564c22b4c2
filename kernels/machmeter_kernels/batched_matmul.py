"""A batch of matmuls, by Hopper's matmul or else by the direct contraction kernel."""

import torch

from machmeter_kernels._launches import run_planned
from machmeter_kernels._scales import Scales
from machmeter_kernels._tma_matmul import multiply_with_tma, suits_tma
from machmeter_kernels.contraction import plan

THINNEST, SMALL = 16, 64  # below these, many light thread blocks are quicker


def batched_matmul(
    a: torch.Tensor, b: torch.Tensor, out: torch.Tensor, *, tf32: bool = False
) -> None:
    """Set `out[i] = a[i] @ b[i]`, for any strides."""
    if torch.compiler.is_compiling():
        _operator(a, b, out, tf32)
    else:
        run_planned(_batched_matmul, [a, b, out], tf32)


@torch.library.custom_op("machmeter_kernels::batched_matmul", mutates_args=["out"])
def _operator(a: torch.Tensor, b: torch.Tensor, out: torch.Tensor, tf32: bool) -> None:
    run_planned(_batched_matmul, [a, b, out], tf32)


def _batched_matmul(a: torch.Tensor, b: torch.Tensor, out: torch.Tensor, tf32: bool) -> None:
    directly = plan("imk,ikn->imn", a, b, out, tf32=tf32, allow_cublas=False)  # it checks them
    sides = out.shape[1:]
    if a.numel() and min(sides) >= THINNEST and max(sides) > SMALL and suits_tma(a, b, tf32):
        multiply_with_tma(a, b, out, Scales(), a.shape[2])
    else:
        directly()
