"""The tiled copy behind copy2d and behind matmul's packing."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents

from machmeter_kernels._alignment import (
    elements,
    inside,
    multiples,
    rows_end_aligned,
    rows_start_aligned,
)
from machmeter_kernels._launches import launch
from machmeter_kernels._shifted_transpose import suits_shifting, transpose_shifted

TRANSPOSING_SIDE = 64
NARROW = 256
STREAMING_TILE_ELEMENTS = 1024

Copy = tuple[torch.Tensor, torch.Tensor]
"""A source, and an output that is fastest along a row. Longer rows of it end in zeros."""


class Tiling(NamedTuple):
    tiles: int
    warps: int
    arguments: tuple[object, ...]


NO_TILES = Tiling(0, 1, (None,) * 5)


def copy_rows(*copies: Copy, lets_next_start: bool = False) -> None:
    """Two copies share a launch. The next kernel may start early, if it waits for this one."""
    tilings = []
    for src, out in copies:
        if _transposes(src) and not _is_aligned(src, out) and suits_shifting(src, out):
            transpose_shifted(src, out)
        else:
            tilings.append(_tiling(src, out))
    if tilings:
        first, second = (*tilings, NO_TILES)[:2]
        launch(
            _copy_tiles, (first.tiles + second.tiles,),
            *first.arguments, *second.arguments, first.tiles, lets_next_start,
            num_warps=max(first.warps, second.warps),
        )  # fmt: skip


def _transposes(src: torch.Tensor) -> bool:
    return src.stride(0) < src.stride(1) and len(src) > 1


def _lines(src: torch.Tensor, out: torch.Tensor) -> Copy:
    return src.T if _transposes(src) else src, out


def _is_aligned(src: torch.Tensor, out: torch.Tensor) -> bool:
    return all(map(rows_start_aligned, _lines(src, out)))


def _choose_tile(src: torch.Tensor, out: torch.Tensor) -> tuple[int, int, int]:
    """Its rows, columns and warps."""
    if _transposes(src):
        # Both the reads and the writes should cover whole cache lines, or else whole short lines.
        if min(out.shape) > NARROW:
            return TRANSPOSING_SIDE, TRANSPOSING_SIDE, 8
        short = triton.next_power_of_2(min(out.shape))
        long = max(TRANSPOSING_SIDE // 2, TRANSPOSING_SIDE**2 // max(short, 16))
        return (short, long, 4) if len(out) <= out.shape[1] else (long, short, 4)
    area = STREAMING_TILE_ELEMENTS
    if not _is_aligned(src, out):
        # Narrow stores need more threads. With only narrow loads, a thread should have many.
        area = 2 * area if rows_start_aligned(out) else area // 2
    columns = min(area, triton.next_power_of_2(out.shape[1]))
    return area // columns, columns, 4


def _tiling(src: torch.Tensor, out: torch.Tensor) -> Tiling:
    rows, columns = out.shape
    tile_rows, tile_columns, warps = _choose_tile(src, out)
    tiles_across = triton.cdiv(columns, tile_columns)  # tl.cdiv would overflow just under 2³¹
    sizes = rows, src.shape[1], columns, *src.stride(), *out.stride()
    ragged = _is_aligned(src, out) and not all(map(rows_end_aligned, _lines(src, out)))
    shape = multiples(src), multiples(out), tile_rows, tile_columns, ragged, src.shape != out.shape
    count = triton.cdiv(rows, tile_rows) * tiles_across
    return Tiling(count, warps, (src, out, tiles_across, sizes, shape))


@triton.jit(do_not_specialize=["across", "next_across", "count"])
def _copy_tiles(
    src: tl.tensor,
    out: tl.tensor,
    across: tl.tensor,
    sizes: tl.tuple,
    SHAPE: tl.constexpr,
    next_src: tl.tensor,
    next_out: tl.tensor,
    next_across: tl.tensor,
    next_sizes: tl.tuple,
    NEXT_SHAPE: tl.constexpr,
    count: tl.tensor,
    LETS_NEXT_START: tl.constexpr,
) -> None:
    if LETS_NEXT_START:
        gdc_launch_dependents()
    tile = tl.program_id(0)
    if next_src is None:  # noqa: SIM114 (Triton decides this test when it compiles)
        _copy_tile(tile, src, out, across, sizes, SHAPE)
    elif tile < count:
        _copy_tile(tile, src, out, across, sizes, SHAPE)
    else:
        _copy_tile(tile - count, next_src, next_out, next_across, next_sizes, NEXT_SHAPE)


@triton.jit
def _copy_tile(
    tile: tl.tensor,
    src: tl.tensor,
    out: tl.tensor,
    tiles_across: tl.tensor,
    sizes: tl.tuple,
    SHAPE: tl.constexpr,
) -> None:
    rows, src_columns, out_columns, src_pitch, src_step, out_pitch, out_step = sizes
    SRC_MULTIPLES: tl.constexpr = SHAPE[0]
    OUT_MULTIPLES: tl.constexpr = SHAPE[1]
    TILE_ROWS: tl.constexpr = SHAPE[2]
    TILE_COLUMNS: tl.constexpr = SHAPE[3]
    MASK_EDGES_ONLY: tl.constexpr = SHAPE[4]
    PADDED: tl.constexpr = SHAPE[5]
    top = (tile // tiles_across).to(tl.int64) * TILE_ROWS
    left = (tile % tiles_across).to(tl.int64) * TILE_COLUMNS
    i = (top + tl.arange(0, TILE_ROWS))[:, None]
    j = (left + tl.arange(0, TILE_COLUMNS))[None, :]
    src = elements(src, i, j, src_pitch, src_step, SRC_MULTIPLES)
    # The mask for a ragged edge makes every access narrow.
    if MASK_EDGES_ONLY and (top + TILE_ROWS <= rows) & (left + TILE_COLUMNS <= src_columns):
        values = tl.load(src)
        tl.store(elements(out, i, j, out_pitch, out_step, OUT_MULTIPLES), values)
    else:
        in_out = inside(i, j, rows, out_columns, OUT_MULTIPLES)
        if PADDED:
            values = tl.load(src, mask=inside(i, j, rows, src_columns, SRC_MULTIPLES), other=0.0)
        else:
            values = tl.load(src, mask=in_out)
        # Formed before the load, these addresses would hold registers all through it.
        targets = elements(out, i, j, out_pitch, out_step, OUT_MULTIPLES)
        tl.store(targets, values, mask=in_out)
