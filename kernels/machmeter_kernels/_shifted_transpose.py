"""Transposes a matrix whose lines start anywhere, and still moves 16 bytes an access.

A tile reads and writes the aligned runs around its elements, so each of its lines begins at a
slightly different index. A gather through shared memory turns the tile and undoes those shifts.
"""

import torch
import triton
import triton.language as tl

from machmeter_kernels._alignment import ACCESS_BYTES, multiple
from machmeter_kernels._modes import LARGEST_INT32_INDEX

# A tile reads LINES lines of the source, and RUNS accesses of each. To leave room for the shifts,
# it writes one run and GRAIN lines fewer.
LINES, RUNS = 64, 8
GRAIN = 8  # elements; the runs that a tile writes to a row start on a multiple of it


def suits_shifting(src: torch.Tensor, out: torch.Tensor) -> bool:
    """Whether `src` runs down its columns and `out` along its rows, both from an aligned start."""
    rows, columns = out.shape
    pitches = src.stride(1), out.stride(0)
    return (
        src.shape == out.shape
        # Narrower elements make the gather cost what it saves, and wider ones move well singly.
        and out.element_size() == 4
        and src.stride(0) == out.stride(1) == 1
        and not any(matrix.data_ptr() % ACCESS_BYTES for matrix in (src, out))
        and min(rows, columns, pitches[0]) >= LINES
        and (max(rows, columns) + 2 * LINES) * max(pitches) <= LARGEST_INT32_INDEX
    )


def transpose_shifted(src: torch.Tensor, out: torch.Tensor) -> None:
    rows, columns = out.shape
    width = ACCESS_BYTES // out.element_size()
    tiles_across = triton.cdiv(columns, LINES - GRAIN)
    _shift_tile[(triton.cdiv(rows, (RUNS - 1) * width) * tiles_across,)](
        src, out, rows, columns, src.stride(1), out.stride(0), tiles_across,
        width, LINES, RUNS, GRAIN,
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
    LINES: tl.constexpr,
    RUNS: tl.constexpr,
    GRAIN: tl.constexpr,
) -> None:
    LENGTH: tl.constexpr = RUNS * WIDTH
    HEIGHT: tl.constexpr = LENGTH - WIDTH
    top = tl.program_id(0) // tiles_across * HEIGHT
    left = tl.program_id(0) % tiles_across * (LINES - GRAIN) - GRAIN
    access, within = tl.arange(0, LINES * RUNS)[:, None], tl.arange(0, WIDTH)[None, :]

    line = access // RUNS
    run = (access ^ (line // WIDTH)) % RUNS  # shuffled, so that the gather meets different banks
    j = left + line
    first = ((j * src_pitch + top) // WIDTH + run) * WIDTH
    # A run may overshoot into the next line, so the last line is left out.
    tile = tl.load(src + (first + within), mask=(j >= 0) & (j < columns - 1))

    row, along = access // (LINES // WIDTH), access % (LINES // WIDTH) * WIDTH
    i = top + row
    first_line = GRAIN - (i * out_pitch & (GRAIN - 1)) + along
    lines = first_line + within
    places = row + ((left + lines) * src_pitch & (WIDTH - 1))
    places = (lines * LENGTH + (places ^ (lines & HEIGHT))) & (LINES * LENGTH - 1)
    turned = tl.gather(tile.ravel(), places.ravel(), 0).reshape(LINES * RUNS, WIDTH)
    j = left + first_line
    whole = (along < LINES - GRAIN) & (j >= 0) & (j + WIDTH < columns)
    targets = out + (multiple(i * out_pitch + j, WIDTH) + within)
    tl.store(targets, turned, mask=whole & (row < HEIGHT) & (i < rows))

    if left < 0:  # both ends of each row, which no whole run covers
        down = (top + tl.arange(0, LENGTH))[:, None]
        across = tl.arange(0, 2 * GRAIN)[None, :]
        across = tl.where(across < GRAIN, across, columns - 2 * GRAIN + across)
        inside = down < tl.minimum(top + HEIGHT, rows)
        ends = tl.load(src + (down + across * src_pitch), mask=inside)
        tl.store(out + (down * out_pitch + across), ends, mask=inside)
