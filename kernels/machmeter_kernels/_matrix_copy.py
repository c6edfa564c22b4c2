"""The tiled copy behind copy2d and behind matmul's packing."""

import torch
import triton
import triton.language as tl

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
STREAMING_TILE_ELEMENTS = 1024


def copy_rows(src: torch.Tensor, out: torch.Tensor) -> None:
    """`out` is fastest along a row. Where its rows are longer than `src`'s, they end in zeros."""
    rows, columns = out.shape
    transposing = src.stride(0) < src.stride(1) and rows > 1
    lines = (src.T if transposing else src, out)
    aligned = all(map(rows_start_aligned, lines))
    if transposing and not aligned and suits_shifting(src, out):
        transpose_shifted(src, out)
        return
    if transposing:
        # Square, so that both the reads and the writes cover whole cache lines.
        tile_rows, tile_columns, warps = TRANSPOSING_SIDE, TRANSPOSING_SIDE, 8
    else:
        # Unaligned rows move one element an access, so they need more threads.
        area = STREAMING_TILE_ELEMENTS // (1 if aligned else 2)
        tile_columns = min(area, triton.next_power_of_2(columns))
        tile_rows, warps = area // tile_columns, 4
    tiles_across = triton.cdiv(columns, tile_columns)  # tl.cdiv would overflow just under 2³¹
    launch(
        _copy_tile, (triton.cdiv(rows, tile_rows) * tiles_across,),
        src, out, rows, src.shape[1], columns, tiles_across, *src.stride(), *out.stride(),
        multiples(src), multiples(out), tile_rows, tile_columns,
        MASK_EDGES_ONLY=aligned and not all(map(rows_end_aligned, lines)),
        PADDED=src.shape != out.shape,
        num_warps=warps,
    )  # fmt: skip


@triton.jit(do_not_specialize=["tiles_across"])
def _copy_tile(
    src: tl.tensor,
    out: tl.tensor,
    rows: tl.tensor,
    src_columns: tl.tensor,
    out_columns: tl.tensor,
    tiles_across: tl.tensor,
    src_row_stride: tl.tensor,
    src_column_stride: tl.tensor,
    out_row_stride: tl.tensor,
    out_column_stride: tl.tensor,
    SRC_MULTIPLES: tl.constexpr,
    OUT_MULTIPLES: tl.constexpr,
    TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
    MASK_EDGES_ONLY: tl.constexpr,
    PADDED: tl.constexpr,
) -> None:
    top = (tl.program_id(0) // tiles_across).to(tl.int64) * TILE_ROWS
    left = (tl.program_id(0) % tiles_across).to(tl.int64) * TILE_COLUMNS
    i = (top + tl.arange(0, TILE_ROWS))[:, None]
    j = (left + tl.arange(0, TILE_COLUMNS))[None, :]
    src = elements(src, i, j, src_row_stride, src_column_stride, SRC_MULTIPLES)
    # The mask for a ragged edge makes every access narrow.
    if MASK_EDGES_ONLY and (top + TILE_ROWS <= rows) & (left + TILE_COLUMNS <= src_columns):
        values = tl.load(src)
        tl.store(elements(out, i, j, out_row_stride, out_column_stride, OUT_MULTIPLES), values)
    else:
        in_out = inside(i, j, rows, out_columns, OUT_MULTIPLES)
        if PADDED:
            values = tl.load(src, mask=inside(i, j, rows, src_columns, SRC_MULTIPLES), other=0.0)
        else:
            values = tl.load(src, mask=in_out)
        # Formed before the load, these addresses would hold registers all through it.
        targets = elements(out, i, j, out_row_stride, out_column_stride, OUT_MULTIPLES)
        tl.store(targets, values, mask=in_out)
