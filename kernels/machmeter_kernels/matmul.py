"""A tiled matrix product: tensor cores for every precision but plain float32."""

import torch
import triton
import triton.language as tl

from machmeter_kernels._checks import check_operands
from machmeter_kernels._tiles import choose_tiles

BAND_TILES = 8


def matmul(a: torch.Tensor, b: torch.Tensor, out: torch.Tensor, *, tf32: bool = False) -> None:
    """Set `out = a @ b`, for any strides. Sums are float32, or float64 for float64 operands."""
    check_operands(a, b, out=out)
    if (a.ndim, b.ndim) != (2, 2) or a.shape[1] != len(b) or out.shape != (len(a), b.shape[1]):
        shapes = [tuple(tensor.shape) for tensor in (a, b, out)]
        raise ValueError("cannot multiply {} by {} into {}".format(*shapes))
    if out.numel() == 0 or len(b) == 0:
        out.zero_()
        return
    (m, k), n = a.shape, b.shape[1]
    tiles = choose_tiles(m, n, k, out, tf32)
    _multiply_tile[(triton.cdiv(m, tiles.m) * triton.cdiv(n, tiles.n),)](
        a, b, out, m, n, k, *a.stride(), *b.stride(), *out.stride(),
        tiles.m, tiles.n, tiles.k, BAND_TILES,
        RAGGED_K=k % tiles.k != 0,
        PRECISION="tf32" if tf32 else "ieee",
        SUM_TYPE=tl.float64 if out.dtype == torch.float64 else tl.float32,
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
    a_stride_m: tl.tensor,
    a_stride_k: tl.tensor,
    b_stride_k: tl.tensor,
    b_stride_n: tl.tensor,
    out_stride_m: tl.tensor,
    out_stride_n: tl.tensor,
    TILE_M: tl.constexpr,
    TILE_N: tl.constexpr,
    TILE_K: tl.constexpr,
    BAND: tl.constexpr,
    RAGGED_K: tl.constexpr,
    PRECISION: tl.constexpr,
    SUM_TYPE: tl.constexpr,
) -> None:
    # Walk the output in bands of rows, so that tiles in flight share their operands through L2.
    tiles_m, tiles_n = tl.cdiv(m, TILE_M), tl.cdiv(n, TILE_N)
    tile = tl.program_id(0)
    tile_m, tile_n = tl.swizzle2d(tile // tiles_n, tile % tiles_n, tiles_m, tiles_n, BAND)
    i = (tile_m.to(tl.int64) * TILE_M + tl.arange(0, TILE_M))[:, None]
    j = (tile_n.to(tl.int64) * TILE_N + tl.arange(0, TILE_N))[None, :]
    depth = tl.arange(0, TILE_K).to(tl.int64)

    a_tile = a + i * a_stride_m + depth[None, :] * a_stride_k
    b_tile = b + j * b_stride_n + depth[:, None] * b_stride_k
    total = tl.zeros((TILE_M, TILE_N), SUM_TYPE)
    # Given a way round the loop, ptxas may make each tensor-core product wait for the one before.
    tl.assume(k > 0)
    for start in range(0, k, TILE_K):
        a_inside, b_inside = i < m, j < n
        if RAGGED_K:
            a_inside = a_inside & (depth[None, :] < k - start)
            b_inside = b_inside & (depth[:, None] < k - start)
        a_values = tl.load(a_tile, mask=a_inside, other=0.0)
        b_values = tl.load(b_tile, mask=b_inside, other=0.0)
        total = tl.dot(a_values, b_values, total, input_precision=PRECISION, out_dtype=SUM_TYPE)
        a_tile += tl.cast(a_stride_k, tl.int64) * TILE_K
        b_tile += tl.cast(b_stride_k, tl.int64) * TILE_K

    out_tile = out + i * out_stride_m + j * out_stride_n
    tl.store(out_tile, total.to(out.dtype.element_ty), mask=(i < m) & (j < n))
