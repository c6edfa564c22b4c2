"""The matmul for any GPU, precision and strides. Threads work out each element's address."""

import torch
import triton
import triton.language as tl

from machmeter_kernels._alignment import elements, has_wide_rows, inside, multiples
from machmeter_kernels._launches import launch
from machmeter_kernels._scales import Scales, scaled
from machmeter_kernels._split_k import split_depth, sum_type, summed_into
from machmeter_kernels._tiles import choose_tiles

BAND_TILES = 8


def multiply_portably(
    a: torch.Tensor, b: torch.Tensor, out: torch.Tensor, scales: Scales, k: int, tf32: bool
) -> None:
    m, n = out.shape
    wide = all(has_wide_rows(matrix) or has_wide_rows(matrix.T) for matrix in (a, b))
    dtype = torch.float16 if a.element_size() == 1 else a.dtype  # what the kernel multiplies
    tiles = choose_tiles(m, n, k, dtype, out.device, tf32=tf32, wide_loads=wide)
    depth = split_depth(m, n, k, tiles, dtype, out.device)
    with summed_into(out, triton.cdiv(k, depth)) as sums:
        launch(
            _multiply_tile, (tiles.covering(m, n), len(sums)),
            a, b, sums, m, n, k, depth, *a.shape, *b.shape,
            *a.stride(), *b.stride(), *sums.stride(), *scales.arguments(),
            multiples(a), multiples(b), multiples(sums[0]), tiles.m, tiles.n, tiles.k, BAND_TILES,
            SPLIT_K=len(sums) > 1,
            RAGGED_K=k % tiles.k != 0,
            PRECISION="tf32" if tf32 else "ieee",
            SUM_TYPE=sum_type(out.dtype),
            num_warps=tiles.warps,
            num_stages=tiles.stages,
        )  # fmt: skip


@triton.jit
def _multiply_tile(
    a: tl.tensor,
    b: tl.tensor,
    out: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    split_terms: tl.tensor,
    a_m: tl.tensor,  # these four count the padding too
    a_k: tl.tensor,
    b_k: tl.tensor,
    b_n: tl.tensor,
    a_stride_m: tl.tensor,
    a_stride_k: tl.tensor,
    b_stride_k: tl.tensor,
    b_stride_n: tl.tensor,
    out_stride_split: tl.tensor,
    out_stride_m: tl.tensor,
    out_stride_n: tl.tensor,
    by_row: tl.tensor,
    by_column: tl.tensor,
    row_step: tl.tensor,
    column_step: tl.tensor,
    A_MULTIPLES: tl.constexpr,
    B_MULTIPLES: tl.constexpr,
    OUT_MULTIPLES: tl.constexpr,
    TILE_M: tl.constexpr,
    TILE_N: tl.constexpr,
    TILE_K: tl.constexpr,
    BAND: tl.constexpr,
    SPLIT_K: tl.constexpr,
    RAGGED_K: tl.constexpr,
    PRECISION: tl.constexpr,
    SUM_TYPE: tl.constexpr,
) -> None:
    # Walk the output in bands of rows, so that tiles in flight share their operands through L2.
    tiles_m, tiles_n = (m - 1) // TILE_M + 1, (n - 1) // TILE_N + 1
    tile = tl.program_id(0)
    tile_m, tile_n = tl.swizzle2d(tile // tiles_n, tile % tiles_n, tiles_m, tiles_n, BAND)
    i = (tile_m.to(tl.int64) * TILE_M + tl.arange(0, TILE_M))[:, None]
    j = (tile_n.to(tl.int64) * TILE_N + tl.arange(0, TILE_N))[None, :]
    depth = tl.arange(0, TILE_K)

    a = elements(a, i, depth.to(tl.int64)[None, :], a_stride_m, a_stride_k, A_MULTIPLES)
    b = elements(b, depth.to(tl.int64)[:, None], j, b_stride_k, b_stride_n, B_MULTIPLES)
    if SPLIT_K:
        split = tl.program_id(1)
        first = split.to(k.dtype) * split_terms
        a += first.to(tl.int64) * a_stride_k
        b += first.to(tl.int64) * b_stride_k
        out += split * out_stride_split
        k, a_k, b_k = tl.minimum(k - first, split_terms), a_k - first, b_k - first
    total = tl.zeros((TILE_M, TILE_N), SUM_TYPE)
    # Given a way round the loop, ptxas may make each wgmma wait for the one before.
    tl.assume(k > 0)
    for start in range(0, k, TILE_K):
        a_left, b_left = (a_k - start, b_k - start) if RAGGED_K else (TILE_K, TILE_K)
        a_values = tl.load(a, mask=inside(i, depth[None, :], a_m, a_left, A_MULTIPLES), other=0.0)
        b_values = tl.load(b, mask=inside(depth[:, None], j, b_left, b_n, B_MULTIPLES), other=0.0)
        if a_values.dtype.is_fp8():  # float16 holds every value, and its sums are as wide anywhere
            a_values, b_values = a_values.to(tl.float16), b_values.to(tl.float16)
        total = tl.dot(a_values, b_values, total, input_precision=PRECISION, out_dtype=SUM_TYPE)
        a += tl.cast(a_stride_k, tl.int64) * TILE_K
        b += tl.cast(b_stride_k, tl.int64) * TILE_K

    total = scaled(total, i, j, m, n, by_row, by_column, row_step, column_step)
    out = elements(out, i, j, out_stride_m, out_stride_n, OUT_MULTIPLES)
    tl.store(out, total.to(out.dtype.element_ty), mask=inside(i, j, m, n, OUT_MULTIPLES))
