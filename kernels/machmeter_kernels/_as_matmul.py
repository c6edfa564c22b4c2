"""A contraction as one batch of matmuls, with a permuted copy of each tensor that is no matrix."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch

from machmeter_kernels._alignment import ACCESS_BYTES
from machmeter_kernels._cublas import multiply_in_cublas
from machmeter_kernels._equation import (
    GROUPS_OF,
    OUT,
    OWNERS,
    TENSORS,
    A,
    B,
    Groups,
    element_count,
    flops_and_bytes,
)
from machmeter_kernels._gpu import limits
from machmeter_kernels._launches import run_planned
from machmeter_kernels._modes import by_stride, size, walk
from machmeter_kernels._scales import Scales
from machmeter_kernels._staging import Contraction, staged
from machmeter_kernels._tma_matmul import multiply_with_tma, suits_tma

MOST_FLOPS_A_BYTE = 720  # beyond it, cuBLAS is 2% quicker than our matmul in half precision
LEAST_BATCHED_SIDE = 128
AXES = (("batch", "m", "k"), ("batch", "k", "n"), ("batch", "m", "n"))


class Arrangement(NamedTuple):
    groups: Groups
    copied: tuple[int, ...]

    @property
    def copied_elements(self) -> int:
        return sum(element_count(self.groups, tensor) for tensor in self.copied)


def arrange(groups: Groups, dtype: torch.dtype, tf32: bool = False) -> Arrangement:
    """The order of each group's modes that leaves the least to copy."""
    readings = (groups, *_with_a_free_mode_as_batch(groups))
    arrangements = (_leave_largest_in_place(reading, dtype) for reading in readings)
    if tf32:
        arrangements = (_with_an_input_along_k(each) for each in arrangements)
    return min(arrangements, key=lambda arrangement: arrangement.copied_elements)


def plan_as_matmul(
    arrangement: Arrangement, dtype: torch.dtype, device: torch.device, tf32: bool
) -> Contraction:
    return staged(*arrangement, dtype, device, lambda groups: _plan_gemm(groups, dtype, tf32))


def _with_a_free_mode_as_batch(groups: Groups) -> Iterator[Groups]:
    """In 'cda,db->cba', c and a are not one axis of a matrix, but c can count matmuls."""
    for name in () if groups["batch"] else ("m", "n"):
        modes = by_stride(groups[name], OUT)
        if size(modes[:-1]) >= LEAST_BATCHED_SIDE:
            yield groups | {name: modes[:-1], "batch": modes[-1:]}


def _leave_largest_in_place(groups: Groups, dtype: torch.dtype) -> Arrangement:
    largest_first = sorted(TENSORS, key=lambda tensor: -element_count(groups, tensor))
    settled: Groups = {}
    copied = []
    for tensor in largest_first:
        own = {name: by_stride(groups[name], tensor) for name in GROUPS_OF[tensor]} | settled
        if _is_matrix(own, tensor, dtype):
            settled = own
        else:
            copied.append(tensor)
    rest = {name: by_stride(group, OWNERS[name][0]) for name, group in groups.items()}
    return Arrangement(rest | settled, tuple(copied))


def _with_an_input_along_k(arrangement: Arrangement) -> Arrangement:
    """TF32 tensor cores need one, and a copy is one."""
    groups, copied = arrangement
    if any(tensor in copied or walk(groups["k"], tensor)[1] == 1 for tensor in (A, B)):
        return arrangement
    return Arrangement(groups, (*copied, min(A, B, key=lambda each: element_count(groups, each))))


def _is_matrix(groups: Groups, tensor: int, dtype: torch.dtype) -> bool:
    """A batch of matrices with aligned lines: cuBLAS is several times slower on others."""
    *sides, batch = walks = [walk(groups[name], tensor) for name in GROUPS_OF[tensor]]
    if any(len(each) > 2 for each in walks):
        return False
    (length, step), (lines, pitch) = sorted(sides, key=lambda side: side[1] or math.inf)
    return (
        step == 1
        and (lines == 1 or pitch >= length)
        and not any(stride * dtype.itemsize % ACCESS_BYTES for stride in (pitch, batch[1]))
    )


def _plan_gemm(groups: Groups, dtype: torch.dtype, tf32: bool) -> Contraction:
    views = [tuple(zip(*(walk(groups[name], t) for name in AXES[t]), strict=True)) for t in TENSORS]
    flops, traffic = flops_and_bytes(groups, dtype.itemsize)
    prefers_ours = tf32 or flops / traffic <= MOST_FLOPS_A_BYTE

    def multiply(*tensors: torch.Tensor) -> None:
        a, b, out = (
            tensor.as_strided(shape, strides)
            for tensor, (shape, strides) in zip(tensors, views, strict=True)
        )
        if prefers_ours and limits(out.device).has_tma:
            run_planned(_multiply_by_ours_if_suited, [a, b, out], tf32)
        else:
            multiply_in_cublas(a, b, out, tf32)

    return multiply


def _multiply_by_ours_if_suited(
    a: torch.Tensor, b: torch.Tensor, out: torch.Tensor, tf32: bool
) -> None:
    if suits_tma(a, b, tf32):
        multiply_with_tma(a, b, out, Scales(), a.shape[2])
    else:
        multiply_in_cublas(a, b, out, tf32)
