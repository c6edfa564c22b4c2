"""Hopper's matmul. Its copy engine, TMA, fetches whole tiles and fills their edges with zeros."""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from machmeter_kernels._alignment import (
    elements,
    inside,
    multiples,
    rows_end_aligned,
    rows_start_aligned,
)
from machmeter_kernels._gpu import limits
from machmeter_kernels._launches import launch
from machmeter_kernels._scales import Scales, scaled
from machmeter_kernels._split_k import split_depth, summed_into
from machmeter_kernels._tiles import Tiles
from machmeter_kernels._tma_tiles import LARGEST, WGMMA_ROWS, choose_tma_tiles

BAND_TILES = 16
LARGEST_EXTENT = 2**30  # coordinates have 32 bits, and the last split overshoots


def suits_tma(a: torch.Tensor, b: torch.Tensor, tf32: bool) -> bool:
    if not limits(a.device).has_tma:
        return False
    if a.element_size() == 2:
        return all(_has_lines(matrix) or _has_lines(matrix.T) for matrix in (a, b))
    has_tensor_cores = a.element_size() == 1 or (tf32 and a.dtype == torch.float32)
    return has_tensor_cores and _has_lines(a) and _has_lines(b.T)


def multiply_with_tma(
    a: torch.Tensor, b: torch.Tensor, out: torch.Tensor, scales: Scales, k: int
) -> None:
    if len(out) < min(WGMMA_ROWS, out.shape[1]):  # tensor cores need 64 rows, but 8 columns
        a, b, out, scales = b.T, a.T, out.T, scales.transposed()
    m, n = out.shape
    tiles = choose_tma_tiles(m, n, k, a.dtype, out.device)
    depth = split_depth(m, n, k, tiles, a.dtype, out.device)
    a_by_k, b_by_k = _has_lines(a), _has_lines(b.T)
    factors = (
        _describe(a, tiles.m, tiles.k) if a_by_k else _describe(a.T, tiles.k, tiles.m),
        _describe(b.T, tiles.n, tiles.k) if b_by_k else _describe(b, tiles.k, tiles.n),
    )
    sizes = (m, n, depth // tiles.k)
    constants = (tiles.m, tiles.n, tiles.k, a_by_k, b_by_k, BAND_TILES)
    options = {"num_warps": tiles.warps, "num_stages": tiles.stages}
    blocks = limits(out.device).sms
    if _suits_persistence(out, tiles, blocks):
        halves = _describe(out, tiles.m, tiles.n // 2)
        launch(
            _multiply_persistent, (blocks,), *factors, halves, *sizes, blocks, *constants, **options
        )
        return
    with summed_into(out, triton.cdiv(k, depth)) as sums:
        launch(
            _multiply_fetched_tile, (tiles.covering(m, n), len(sums)),
            *factors, sums, *sizes, *sums.stride(), *scales.arguments(),
            multiples(sums[0]), *constants, **options,
        )  # fmt: skip


def _suits_persistence(out: torch.Tensor, tiles: Tiles, blocks: int) -> bool:
    """The largest tile has its SM to itself, so nothing else would hide its store.

    Float8 never has that tile, so the persistent kernel needs no scales.
    """
    return (
        (tiles.m, tiles.n) == (LARGEST.m, LARGEST.n)
        and tiles.covering(*out.shape) > blocks
        and out.element_size() == 2  # a wider half tile does not fit beside the pipeline
        and _has_lines(out)
        and rows_end_aligned(out)  # so that the edge falls between two runs of 16 bytes
    )


def _has_lines(matrix: torch.Tensor) -> bool:
    """Whether TMA can address it row by row."""
    pitch = matrix.stride(0)
    return (
        rows_start_aligned(matrix)
        and matrix.shape[1] <= pitch
        and max(len(matrix), pitch) <= LARGEST_EXTENT
    )


def _describe(matrix: torch.Tensor, *tile: int) -> TensorDescriptor:
    return TensorDescriptor.from_tensor(matrix, list(tile))


@triton.jit
def _multiply_fetched_tile(
    a: tl.tensor_descriptor,
    b: tl.tensor_descriptor,
    out: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    steps: tl.tensor,
    out_stride_split: tl.tensor,
    out_stride_m: tl.tensor,
    out_stride_n: tl.tensor,
    by_row: tl.tensor,
    by_column: tl.tensor,
    row_step: tl.tensor,
    column_step: tl.tensor,
    OUT_MULTIPLES: tl.constexpr,
    TILE_M: tl.constexpr,
    TILE_N: tl.constexpr,
    TILE_K: tl.constexpr,
    A_BY_K: tl.constexpr,
    B_BY_K: tl.constexpr,
    BAND: tl.constexpr,
) -> None:
    top, left = _corner(tl.program_id(0), m, n, TILE_M, TILE_N, BAND)
    split = tl.program_id(1)
    tl.assume(steps > 0)
    total = _sum(a, b, top, left, split * steps, steps, TILE_M, TILE_N, TILE_K, A_BY_K, B_BY_K)
    i = (top.to(tl.int64) + tl.arange(0, TILE_M))[:, None]
    j = (left.to(tl.int64) + tl.arange(0, TILE_N))[None, :]
    total = scaled(total, i, j, m, n, by_row, by_column, row_step, column_step)
    out = elements(out + split * out_stride_split, i, j, out_stride_m, out_stride_n, OUT_MULTIPLES)
    tl.store(out, total.to(out.dtype.element_ty), mask=inside(i, j, m, n, OUT_MULTIPLES))


@triton.jit
def _multiply_persistent(
    a: tl.tensor_descriptor,
    b: tl.tensor_descriptor,
    out: tl.tensor_descriptor,
    m: tl.tensor,
    n: tl.tensor,
    steps: tl.tensor,
    BLOCKS: tl.constexpr,
    TILE_M: tl.constexpr,
    TILE_N: tl.constexpr,
    TILE_K: tl.constexpr,
    A_BY_K: tl.constexpr,
    B_BY_K: tl.constexpr,
    BAND: tl.constexpr,
) -> None:
    """This persistent kernel fetches for its next tile while it stores the last one."""
    # A count of its own keeps the store from depending on the fetches, which run ahead.
    stored = tl.program_id(0) - BLOCKS
    count = tl.cdiv(m, TILE_M) * tl.cdiv(n, TILE_N)
    for tile in tl.range(tl.program_id(0), count, BLOCKS, flatten=True):
        top, left = _corner(tile, m, n, TILE_M, TILE_N, BAND)
        total = _sum(a, b, top, left, 0, steps, TILE_M, TILE_N, TILE_K, A_BY_K, B_BY_K)
        stored += BLOCKS
        top, left = _corner(stored, m, n, TILE_M, TILE_N, BAND)
        first, second = total.reshape(TILE_M, 2, TILE_N // 2).permute(0, 2, 1).split()
        out.store([top, left], first.to(out.dtype))
        out.store([top, left + TILE_N // 2], second.to(out.dtype))


@triton.jit
def _corner(
    tile: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    TILE_M: tl.constexpr,
    TILE_N: tl.constexpr,
    BAND: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Tiles go in bands of rows, so that those in flight share their operands through L2."""
    down, across = tl.cdiv(m, TILE_M), tl.cdiv(n, TILE_N)
    row, column = tl.swizzle2d(tile // across, tile % across, down, across, BAND)
    return row * TILE_M, column * TILE_N


@triton.jit
def _sum(
    a: tl.tensor_descriptor,
    b: tl.tensor_descriptor,
    top: tl.tensor,
    left: tl.tensor,
    first_step: tl.tensor,
    steps: tl.tensor,
    TILE_M: tl.constexpr,
    TILE_N: tl.constexpr,
    TILE_K: tl.constexpr,
    A_BY_K: tl.constexpr,
    B_BY_K: tl.constexpr,
) -> tl.tensor:
    total = tl.zeros((TILE_M, TILE_N), tl.float32)
    narrow: tl.constexpr = TILE_K if a.dtype.is_fp8() else 0  # terms in a sum of 13 bits
    for step in range(steps):
        depth = (first_step + step) * TILE_K
        a_values = a.load([top, depth]) if A_BY_K else a.load([depth, top]).T
        b_values = b.load([left, depth]).T if B_BY_K else b.load([depth, left])
        total = tl.dot(
            a_values, b_values, total, input_precision="tf32", max_num_imprecise_acc=narrow
        )
    return total
