"""Transposes a matrix whose lines start anywhere, and still moves 16 bytes an access.

A tile reads and writes the aligned runs around its elements, so each of its lines begins at a
slightly different index. A gather through shared memory turns the tile and undoes those shifts.
"""

import torch
import triton
import triton.language as tl

from machmeter_kernels._alignment import ACCESS_BYTES, multiple
from machmeter_kernels._launches import launch
from machmeter_kernels._modes import LARGEST_INT32_INDEX

# A tile reads LENGTH elements from each of its lines of the source, and has lines enough for
# ROW_BYTES of the output. To leave room for the shifts, it writes one run and one sector less.
LENGTH, ROW_BYTES = 64, 256
SECTOR_BYTES = 32  # it is slow for two tiles to write to one
LEAST_ELEMENTS = 1_500_000  # a smaller copy is mostly latency, which the gather adds to


def suits_shifting(src: torch.Tensor, out: torch.Tensor) -> bool:
    """Whether `src` runs down its columns and `out` along its rows, both from an aligned start."""
    rows, columns = out.shape
    pitches = src.stride(1), out.stride(0)
    lines = ROW_BYTES // out.element_size()
    return (
        src.shape == out.shape
        and out.numel() >= LEAST_ELEMENTS
        and out.element_size() in (2, 4)  # wider elements move well singly
        and src.stride(0) == out.stride(1) == 1
        and not any(matrix.data_ptr() % ACCESS_BYTES for matrix in (src, out))
        and min(rows, pitches[0]) >= LENGTH
        and columns >= lines
        and (max(rows, columns) + 2 * lines) * max(pitches) <= LARGEST_INT32_INDEX
    )


def transpose_shifted(src: torch.Tensor, out: torch.Tensor) -> None:
    rows, columns = out.shape
    width, sector, lines = (
        n // out.element_size() for n in (ACCESS_BYTES, SECTOR_BYTES, ROW_BYTES)
    )
    tiles_across = triton.cdiv(columns + sector - width, lines - sector)
    launch(
        _shift_tile, (triton.cdiv(rows, LENGTH - width) * tiles_across,),
        src, out, rows, columns, src.stride(1), out.stride(0), tiles_across,
        width, sector, lines, LENGTH, num_warps=8,
    )  # fmt: skip


@triton.jit(do_not_specialize=["rows", "columns", "src_pitch", "out_pitch", "tiles_across"])
def _shift_tile(
    src: tl.tensor,
    out: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    src_pitch: tl.tensor,
    out_pitch: tl.tensor,
    tiles_across: tl.tensor,
    WIDTH: tl.constexpr,
    SECTOR: tl.constexpr,
    LINES: tl.constexpr,
    LENGTH: tl.constexpr,
) -> None:
    RUNS: tl.constexpr = LENGTH // WIDTH
    HEIGHT: tl.constexpr = LENGTH - WIDTH
    top = tl.program_id(0) // tiles_across * HEIGHT
    left = tl.program_id(0) % tiles_across * (LINES - SECTOR) - SECTOR
    access, within = tl.arange(0, LINES * RUNS)[:, None], tl.arange(0, WIDTH)[None, :]

    line = access // RUNS
    run = (access ^ (line // WIDTH)) % RUNS  # shuffled, so that the gather meets different banks
    j = left + line
    first = ((j * src_pitch + top) // WIDTH + run) * WIDTH
    # A run may overshoot into the next line, so the last line is left out.
    tile = tl.load(src + (first + within), mask=(j >= 0) & (j < columns - 1))

    # The output is written square by square. They have the same shifts, so a thread works out its
    # places in one and uses them in the next.
    row, along = access // RUNS % LENGTH, access % RUNS * WIDTH
    square = access // (RUNS * LENGTH) * LENGTH
    i = top + row
    first_line = SECTOR - (i * out_pitch & (SECTOR - 1)) + along
    lines = first_line + within
    places = row + ((left + lines) * src_pitch & (WIDTH - 1))
    places = (lines * LENGTH + (places ^ (lines & HEIGHT)) + square * LENGTH) & (LINES * LENGTH - 1)
    turned = tl.gather(tile.ravel(), places.ravel(), 0).reshape(LINES * RUNS, WIDTH)
    j = left + first_line + square
    whole = (along + square < LINES - SECTOR) & (j >= 0) & (j + WIDTH < columns)
    targets = out + (multiple(i * out_pitch + j, WIDTH) + within)
    tl.store(targets, turned, mask=whole & (row < HEIGHT) & (i < rows))

    if left < 0:  # both ends of each row, which no whole run covers
        down = (top + tl.arange(0, LENGTH))[:, None]
        across = tl.arange(0, 2 * WIDTH)[None, :]
        across = tl.where(across < WIDTH, across, columns - 2 * WIDTH + across)
        inside = down < tl.minimum(top + HEIGHT, rows)
        ends = tl.load(src + (down + across * src_pitch), mask=inside)
        tl.store(out + (down * out_pitch + across), ends, mask=inside)
