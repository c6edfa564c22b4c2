"""Groups of tensor indices, each run over by one flat index, and the offsets that it gives."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import triton
import triton.language as tl

LARGEST_INT32_INDEX = 2**31 - 2**13  # leaves room for the last tile's overshoot
MOST_PLANS = 1024  # in each cache


class Mode(NamedTuple):
    extent: int
    strides: tuple[int, ...]
    """One for each tensor of the operation; 0 where it lacks the mode."""


Group = tuple[Mode, ...]
"""Fastest first."""
Walk = tuple[int, ...]
"""A group as one tensor sees it: extent, stride, extent, stride and so on."""


def size(group: Group) -> int:
    return math.prod(mode.extent for mode in group)


def by_stride(modes: Iterable[Mode], tensor: int) -> Group:
    """A broadcast mode goes last, since stepping along it reaches nothing new."""
    return tuple(sorted(modes, key=lambda mode: mode.strides[tensor] or math.inf))


def fused(group: Group) -> Group:
    """Join neighbours that are neighbours in every tensor: each mode costs a division."""
    joined = list(group[:1])
    for mode in group[1:]:
        last = joined[-1]
        if mode.strides == tuple(last.extent * stride for stride in last.strides):
            joined[-1] = Mode(last.extent * mode.extent, last.strides)
        else:
            joined.append(mode)
    return tuple(joined)


def walk(group: Group, tensor: int) -> Walk:
    own = fused(tuple(Mode(mode.extent, (mode.strides[tensor],)) for mode in group))
    return tuple(value for extent, (stride,) in own for value in (extent, stride)) or (1, 0)


def reach(group: Group, tensor: int) -> int:
    """The largest flat index or offset that a kernel forms, where these are all its modes."""
    return max(size(group), sum((mode.extent - 1) * mode.strides[tensor] for mode in group))


def index_type(largest: int) -> tl.dtype:
    return tl.int64 if largest > LARGEST_INT32_INDEX else tl.int32


@triton.jit
def offset(index: tl.tensor, WALK: tl.constexpr) -> tl.tensor:
    """The walk is compiled in, so divisions become multiplications and wide accesses are seen."""
    total = tl.zeros_like(index)
    for at in tl.static_range(0, len(WALK) - 2, 2):
        total += index % WALK[at] * WALK[at + 1]
        index = index // WALK[at]
    return total + index * WALK[len(WALK) - 1]
