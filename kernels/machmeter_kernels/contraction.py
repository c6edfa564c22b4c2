"""A direct tensor contraction: a tiled product that finds elements by stride, with no copies."""

import torch
import triton
import triton.language as tl

from machmeter_kernels._checks import check_operands
from machmeter_kernels._modes import OUT, A, B, group_modes
from machmeter_kernels._tiles import choose_tiles

# Leaves room for the last tile's overshoot.
LARGEST_INT32_INDEX = 2**31 - 1024


def contract(
    equation: str, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor, *, tf32: bool = False
) -> None:
    """Set `out = einsum(equation, a, b)`, for any strides.

    Extents and strides are compiled in: divisions by them become multiplications, and the compiler
    sees which accesses it may widen. Each new signature therefore compiles once.
    """
    check_operands(a, b, out=out)
    batch, m, n, k = group_modes(equation, a, b, out)
    if out.numel() == 0 or k.size == 0:
        out.zero_()
        return
    sizes = m.size, n.size, k.size
    aligned = all(size % 16 == 0 for size in sizes)
    tiles = choose_tiles(
        *sizes, out.dtype, out.device, tf32=tf32, wide_loads=aligned, batch=batch.size
    )
    wide = max(map(_reach, (a, b, out))) > LARGEST_INT32_INDEX
    _contract_tile[(batch.size * triton.cdiv(m.size, tiles.m) * triton.cdiv(n.size, tiles.n),)](
        a, b, out, m.size, n.size, k.size,
        batch.extents, batch.strides[A], batch.strides[B], batch.strides[OUT],
        m.extents, m.strides[A], m.strides[OUT],
        n.extents, n.strides[B], n.strides[OUT],
        k.extents, k.strides[A], k.strides[B],
        tiles.m, tiles.n, tiles.k,
        INDEX_TYPE=tl.int64 if wide else tl.int32,
        PRECISION="tf32" if tf32 else "ieee",
        SUM_TYPE=tl.float64 if out.dtype == torch.float64 else tl.float32,
        num_warps=tiles.warps,
        num_stages=tiles.stages,
    )  # fmt: skip


def _reach(tensor: torch.Tensor) -> int:
    """The largest flat index or offset that the kernel forms for this tensor."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return max(tensor.numel(), sum((extent - 1) * stride for extent, stride in steps))


@triton.jit
def _offset(index: tl.tensor, EXTENTS: tl.constexpr, STRIDES: tl.constexpr) -> tl.tensor:
    offset = tl.zeros_like(index)
    for mode in tl.static_range(len(EXTENTS) - 1):
        offset += index % EXTENTS[mode] * STRIDES[mode]
        index = index // EXTENTS[mode]
    return offset + index * STRIDES[len(EXTENTS) - 1]


@triton.jit
def _contract_tile(
    a: tl.tensor,
    b: tl.tensor,
    out: tl.tensor,
    M: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
    BATCH_EXTENTS: tl.constexpr,
    BATCH_IN_A: tl.constexpr,
    BATCH_IN_B: tl.constexpr,
    BATCH_IN_OUT: tl.constexpr,
    M_EXTENTS: tl.constexpr,
    M_IN_A: tl.constexpr,
    M_IN_OUT: tl.constexpr,
    N_EXTENTS: tl.constexpr,
    N_IN_B: tl.constexpr,
    N_IN_OUT: tl.constexpr,
    K_EXTENTS: tl.constexpr,
    K_IN_A: tl.constexpr,
    K_IN_B: tl.constexpr,
    TILE_M: tl.constexpr,
    TILE_N: tl.constexpr,
    TILE_K: tl.constexpr,
    INDEX_TYPE: tl.constexpr,
    PRECISION: tl.constexpr,
    SUM_TYPE: tl.constexpr,
) -> None:
    tiles_m: tl.constexpr = (M + TILE_M - 1) // TILE_M
    tiles_n: tl.constexpr = (N + TILE_N - 1) // TILE_N
    tile = tl.program_id(0).to(INDEX_TYPE)
    batch = tile // (tiles_m * tiles_n)
    i = tile // tiles_n % tiles_m * TILE_M + tl.arange(0, TILE_M)
    j = tile % tiles_n * TILE_N + tl.arange(0, TILE_N)
    i_inside, j_inside = (i < M)[:, None], (j < N)[None, :]

    a += _offset(batch, BATCH_EXTENTS, BATCH_IN_A) + _offset(i, M_EXTENTS, M_IN_A)[:, None]
    b += _offset(batch, BATCH_EXTENTS, BATCH_IN_B) + _offset(j, N_EXTENTS, N_IN_B)[None, :]
    total = tl.zeros((TILE_M, TILE_N), SUM_TYPE)
    for step in range((K + TILE_K - 1) // TILE_K):
        depth = tl.cast(step, INDEX_TYPE) * TILE_K + tl.arange(0, TILE_K)
        a_tile = a + _offset(depth, K_EXTENTS, K_IN_A)[None, :]
        b_tile = b + _offset(depth, K_EXTENTS, K_IN_B)[:, None]
        a_values = tl.load(a_tile, mask=i_inside & (depth < K)[None, :], other=0.0)
        b_values = tl.load(b_tile, mask=j_inside & (depth < K)[:, None], other=0.0)
        total = tl.dot(a_values, b_values, total, input_precision=PRECISION, out_dtype=SUM_TYPE)

    out += _offset(batch, BATCH_EXTENTS, BATCH_IN_OUT)
    out += _offset(i, M_EXTENTS, M_IN_OUT)[:, None] + _offset(j, N_EXTENTS, N_IN_OUT)[None, :]
    tl.store(out, total.to(out.dtype.element_ty), mask=i_inside & j_inside)
