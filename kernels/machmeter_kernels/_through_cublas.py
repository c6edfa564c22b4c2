"""A contraction as one cuBLAS matmul, with a permuted copy of each tensor that is no matrix."""

import contextlib
import math
from collections.abc import Iterator
from typing import NamedTuple

import torch

from machmeter_kernels._alignment import ACCESS_BYTES
from machmeter_kernels._equation import GROUPS_OF, OUT, OWNERS, TENSORS, Groups, element_count
from machmeter_kernels._modes import by_stride, size, walk
from machmeter_kernels._staging import Contraction, staged

LEAST_BATCHED_SIDE = 128
AXES = (("batch", "m", "k"), ("batch", "k", "n"), ("batch", "m", "n"))


class Arrangement(NamedTuple):
    groups: Groups
    copied: tuple[int, ...]

    @property
    def copied_elements(self) -> int:
        return sum(element_count(self.groups, tensor) for tensor in self.copied)


def arrange(groups: Groups, dtype: torch.dtype) -> Arrangement:
    """The order of each group's modes that leaves the least to copy."""
    readings = (groups, *_with_a_free_mode_as_batch(groups))
    arrangements = (_leave_largest_in_place(reading, dtype) for reading in readings)
    return min(arrangements, key=lambda arrangement: arrangement.copied_elements)


def plan_through_cublas(
    arrangement: Arrangement, dtype: torch.dtype, device: torch.device, tf32: bool
) -> Contraction:
    return staged(*arrangement, dtype, device, lambda groups: _plan_gemm(groups, tf32))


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


def _plan_gemm(groups: Groups, tf32: bool) -> Contraction:
    views = [tuple(zip(*(walk(groups[name], t) for name in AXES[t]), strict=True)) for t in TENSORS]

    def multiply(*tensors: torch.Tensor) -> None:
        with torch.no_grad(), _full_precision_sums(tf32):
            a, b, out = (
                tensor.as_strided(shape, strides)
                for tensor, (shape, strides) in zip(tensors, views, strict=True)
            )
            torch.bmm(a, b, out=out)

    return multiply


@contextlib.contextmanager
def _full_precision_sums(tf32: bool) -> Iterator[None]:
    """torch takes these choices only from settings of the whole process."""
    flags = torch.backends.cuda.matmul
    wanted = {"allow_fp16_accumulation": False}
    before = {name: getattr(flags, name) for name in wanted}
    for name in (f"allow_{half}_reduced_precision_reduction" for half in ("fp16", "bf16")):
        wanted[name] = False
        before[name] = getattr(flags, name), getattr(flags, f"{name}_split_k")  # set as a pair
    try:
        for name, value in wanted.items():
            setattr(flags, name, value)
        is_set = (flags.fp32_precision == "tf32") == tf32
        with contextlib.nullcontext() if is_set else _tf32_switched(tf32):
            yield
    finally:
        for name, value in before.items():
            setattr(flags, name, value)


@contextlib.contextmanager
def _tf32_switched(allowed: bool) -> Iterator[None]:
    """torch has an old and a new setting, and raises if one is read while they disagree."""
    backends = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    new, old = [backend.fp32_precision for backend in backends], "highest"
    with contextlib.suppress(RuntimeError):
        old = torch.get_float32_matmul_precision()
    try:
        torch.set_float32_matmul_precision("high" if allowed else "highest")  # it changes both
        yield
    finally:
        torch.set_float32_matmul_precision(old)
        for backend, precision in zip(backends, new, strict=True):
            backend.fp32_precision = precision
