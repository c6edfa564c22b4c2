"""A tiled copy between two tensors of any rank and any strides.

The modes are dealt into two groups, one led by the output's fastest modes and one by the source's.
A tile is flat in each group, so an extent such as 28 wastes no threads.
"""

from collections.abc import Callable

import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents

from machmeter_kernels._launches import launch
from machmeter_kernels._matrix_copy import STREAMING_TILE_ELEMENTS, TRANSPOSING_SIDE
from machmeter_kernels._modes import (
    Group,
    Mode,
    by_stride,
    fused,
    index_type,
    offset,
    reach,
    size,
    walk,
)

SRC, OUT = range(2)
# Enough that the last tile across wastes little, yet tiles that share lines run close in time.
ENOUGH_ACROSS = 512
MOST_OVERHANG = 1.1
STREAMING_RUN = 128  # elements that a tile should read without a gap

Permutation = Callable[[torch.Tensor, torch.Tensor], None]
"""Takes the source and the output, and uses only the address of each."""


def plan_permutation(
    modes: Group, dtype: torch.dtype, *, lets_next_start: bool = False
) -> Permutation:
    """Each mode has its stride in the source, then in the output."""
    modes = fused(by_stride((mode for mode in modes if mode.extent != 1), OUT))
    down, across = _deal(modes)
    rows, columns, warps = _choose_tile(modes, down, across)
    warps *= 2 if dtype.itemsize > 2 else 1  # fewer bytes in flight keep to fewer of DRAM's pages
    grid = (triton.cdiv(size(down), rows) * triton.cdiv(size(across), columns),)
    constants = (
        size(down), walk(down, SRC), walk(down, OUT),
        size(across), walk(across, SRC), walk(across, OUT),
        rows, columns, index_type(max(reach(modes, SRC), reach(modes, OUT))), lets_next_start,
    )  # fmt: skip
    return lambda src, out: launch(_permute_tile, grid, src, out, *constants, num_warps=warps)


def _deal(modes: Group) -> tuple[Group, Group]:
    """The shorter group takes its tensor's next mode, so that both get long runs."""
    down: list[Mode] = []
    across, free = list(modes[:1]), list(modes[1:])
    while free and size(tuple(across)) < ENOUGH_ACROSS:
        group, tensor = (down, SRC) if size(tuple(down)) < size(tuple(across)) else (across, OUT)
        mode = by_stride(free, tensor)[0]
        if tensor == OUT and _is_better_left(tuple(across), mode):
            break
        group.append(mode)
        free.remove(mode)
    return (*down, *by_stride(free, SRC)), tuple(across)


def _is_better_left(across: Group, mode: Mode) -> bool:
    """A mode beyond a gap lengthens no run of the output, so it can only help to fill the tiles."""
    length = size(across)
    covered = triton.cdiv(length, TRANSPOSING_SIDE) * TRANSPOSING_SIDE
    after_a_gap = mode.strides[OUT] != length * across[0].strides[OUT]
    return after_a_gap and length >= TRANSPOSING_SIDE and covered <= MOST_OVERHANG * length


def _choose_tile(modes: Group, down: Group, across: Group) -> tuple[int, int, int]:
    if down and by_stride(modes, SRC)[0] == down[0]:
        area, rows, warps = TRANSPOSING_SIDE**2, TRANSPOSING_SIDE, 8
    else:  # both tensors are fastest across
        area, warps = STREAMING_TILE_ELEMENTS, 4
        rows = triton.cdiv(STREAMING_RUN, size(across[:1]))
    rows = triton.next_power_of_2(min(rows, size(down)))
    columns = min(area // rows, triton.next_power_of_2(size(across)))
    return area // columns, columns, warps


@triton.jit
def _permute_tile(
    src: tl.tensor,
    out: tl.tensor,
    ROWS: tl.constexpr,
    ROWS_IN_SRC: tl.constexpr,
    ROWS_IN_OUT: tl.constexpr,
    COLUMNS: tl.constexpr,
    COLUMNS_IN_SRC: tl.constexpr,
    COLUMNS_IN_OUT: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
    INDEX_TYPE: tl.constexpr,
    LETS_NEXT_START: tl.constexpr,
) -> None:
    if LETS_NEXT_START:
        gdc_launch_dependents()
    tiles_across: tl.constexpr = (COLUMNS + TILE_COLUMNS - 1) // TILE_COLUMNS
    tile = tl.program_id(0).to(INDEX_TYPE)
    i = tile // tiles_across * TILE_ROWS + tl.arange(0, TILE_ROWS)
    j = tile % tiles_across * TILE_COLUMNS + tl.arange(0, TILE_COLUMNS)
    inside = (i < ROWS)[:, None] & (j < COLUMNS)[None, :]
    src += offset(i, ROWS_IN_SRC)[:, None] + offset(j, COLUMNS_IN_SRC)[None, :]
    values = tl.load(src, mask=inside)
    out += offset(i, ROWS_IN_OUT)[:, None] + offset(j, COLUMNS_IN_OUT)[None, :]
    tl.store(out, values, mask=inside)
