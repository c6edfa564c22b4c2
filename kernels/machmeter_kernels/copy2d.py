"""A tiled copy between two matrices with any strides."""

import torch
import triton
import triton.language as tl

from machmeter_kernels._checks import check_operands

TRANSPOSING_SIDE = 64
STREAMING_TILE_ELEMENTS = 1024


def copy2d(src: torch.Tensor, out: torch.Tensor) -> None:
    """Set `out[i, j] = src[i, j]`. The two must not overlap."""
    check_operands(src, out=out)
    if src.ndim != 2 or src.shape != out.shape:
        raise ValueError(f"cannot copy {tuple(src.shape)} to {tuple(out.shape)} as matrices")
    if out.numel() == 0:
        return
    if out.stride(0) < out.stride(1):  # from here on, the output is fastest along a row
        src, out = src.T, out.T
    if src.is_contiguous() and out.is_contiguous():  # one long row has no ragged row ends
        src, out = src.view(1, -1), out.view(1, -1)
    rows, columns = out.shape
    tile_rows, tile_columns, warps = _choose_tile(src)
    grid = (triton.cdiv(rows, tile_rows) * triton.cdiv(columns, tile_columns),)
    _copy_tile[grid](
        src, out, rows, columns, *src.stride(), *out.stride(), tile_rows, tile_columns,
        num_warps=warps,
    )  # fmt: skip


def _choose_tile(src: torch.Tensor) -> tuple[int, int, int]:
    if src.stride(0) < src.stride(1) and src.shape[0] > 1:
        # Square, so that both the reads and the writes cover whole cache lines.
        return TRANSPOSING_SIDE, TRANSPOSING_SIDE, 8
    elements = STREAMING_TILE_ELEMENTS
    if src.shape[0] > 1 and src.shape[1] % 16:
        elements //= 2  # ragged rows move one element an access, so they need more threads
    columns = min(elements, triton.next_power_of_2(src.shape[1]))
    return elements // columns, columns, 4


@triton.jit
def _copy_tile(
    src: tl.tensor,
    out: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    src_row_stride: tl.tensor,
    src_column_stride: tl.tensor,
    out_row_stride: tl.tensor,
    out_column_stride: tl.tensor,
    TILE_ROWS: tl.constexpr,
    TILE_COLUMNS: tl.constexpr,
) -> None:
    tiles_across = tl.cdiv(columns, TILE_COLUMNS)
    tile_row = (tl.program_id(0) // tiles_across).to(tl.int64)
    tile_column = (tl.program_id(0) % tiles_across).to(tl.int64)
    i = (tile_row * TILE_ROWS + tl.arange(0, TILE_ROWS))[:, None]
    j = (tile_column * TILE_COLUMNS + tl.arange(0, TILE_COLUMNS))[None, :]
    inside = (i < rows) & (j < columns)
    values = tl.load(src + i * src_row_stride + j * src_column_stride, mask=inside)
    tl.store(out + i * out_row_stride + j * out_column_stride, values, mask=inside)
