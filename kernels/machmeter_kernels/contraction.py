"""Tensor contraction. A plan, cached by the operands' signature, picks one of two strategies."""

import functools
from collections.abc import Callable

import torch

from machmeter_kernels._as_matmul import Arrangement, arrange, plan_as_matmul
from machmeter_kernels._checks import check_operands
from machmeter_kernels._direct import copied_elements, plan_direct
from machmeter_kernels._equation import (
    Groups,
    Layout,
    farthest_reach,
    flops_and_bytes,
    group_modes,
)
from machmeter_kernels._modes import LARGEST_INT32_INDEX, MOST_PLANS, size
from machmeter_kernels._staging import Contraction

# Times are estimated in bytes of memory traffic. These are the FLOPs that the direct kernel and
# cuBLAS each did on an H200 in the time of one byte, by element size and TF32.
FLOPS_A_BYTE = {
    (2, False): (95, 180),
    (4, True): (50, 85),
    (4, False): (6, 12),
    (8, False): (12, 13),
}
LAUNCH_BYTES = 8e6


def contract(
    equation: str,
    a: torch.Tensor,
    b: torch.Tensor,
    out: torch.Tensor,
    *,
    tf32: bool = False,
    allow_cublas: bool = True,
) -> None:
    """Set `out = einsum(equation, a, b)`, for any strides. Each new signature compiles once."""
    if torch.compiler.is_compiling():
        _operator(equation, a, b, out, tf32, allow_cublas)
    else:
        plan(equation, a, b, out, tf32=tf32, allow_cublas=allow_cublas)()


@torch.library.custom_op("machmeter_kernels::contract", mutates_args=["out"])
def _operator(
    equation: str, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor, tf32: bool, cublas: bool
) -> None:
    plan(equation, a, b, out, tf32=tf32, allow_cublas=cublas)()


def plan(
    equation: str,
    a: torch.Tensor,
    b: torch.Tensor,
    out: torch.Tensor,
    *,
    tf32: bool = False,
    allow_cublas: bool = True,
) -> Callable[[], None]:
    """The call that does what `contract` would, on whatever these tensors then hold."""
    check_operands(a, b, out=out)
    layouts = tuple(Layout(tensor.shape, tensor.stride()) for tensor in (a, b, out))
    tf32 = tf32 and out.dtype == torch.float32
    planned = _plan(equation, layouts, out.dtype, out.device, tf32, allow_cublas)
    return functools.partial(planned, a, b, out)


def clear_plans() -> None:
    """Compiled kernels are kept."""
    _plan.cache_clear()


@functools.lru_cache(MOST_PLANS)
def _plan(
    equation: str,
    layouts: tuple[Layout, ...],
    dtype: torch.dtype,
    device: torch.device,
    tf32: bool,
    allow_cublas: bool,
) -> Contraction:
    groups = group_modes(equation, layouts)
    if not all(map(size, groups.values())):
        return _write_zeros
    if allow_cublas and (arrangement := _better_as_matmul(groups, dtype, tf32)):
        return plan_as_matmul(arrangement, dtype, device, tf32)
    return plan_direct(groups, dtype, device, tf32)


def _better_as_matmul(groups: Groups, dtype: torch.dtype, tf32: bool) -> Arrangement | None:
    """Only where the direct kernel would be bound by its arithmetic, and the copies repay."""
    flops, traffic = flops_and_bytes(groups, dtype.itemsize)
    direct, gemm = (flops / rate for rate in FLOPS_A_BYTE[dtype.itemsize, tf32])
    too_large = farthest_reach(groups) > LARGEST_INT32_INDEX
    if direct <= traffic or too_large:  # cuBLAS takes 32-bit extents and pitches
        return None
    arrangement = arrange(groups, dtype, tf32)
    copies = (
        2 * (arrangement.copied_elements - copied_elements(groups, dtype, tf32)) * dtype.itemsize
    )
    launches = LAUNCH_BYTES * len(arrangement.copied)
    return arrangement if max(gemm, traffic) + copies + launches < direct else None


def _write_zeros(a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> None:
    out.zero_()
