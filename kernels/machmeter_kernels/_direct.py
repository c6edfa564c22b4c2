"""A direct contraction: a tiled matmul that finds its elements by stride."""

import math

import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_wait

from machmeter_kernels._direct_order import NO_WEAVE, Weave, loads_whole, order_modes
from machmeter_kernels._equation import (
    OUT,
    A,
    B,
    Groups,
    element_count,
    farthest_reach,
    modes_of,
    with_inputs_swapped,
)
from machmeter_kernels._gpu import limits
from machmeter_kernels._launches import launch
from machmeter_kernels._modes import by_stride, index_type, offset, size, walk
from machmeter_kernels._split_k import (
    enlarged_for_split_k,
    reduce_splits,
    split_depth,
    sum_dtype,
    sum_type,
)
from machmeter_kernels._staging import Contraction, staged
from machmeter_kernels._tiles import choose_tiles, deepened, lightened, with_rows


def plan_direct(
    groups: Groups, dtype: torch.dtype, device: torch.device, tf32: bool
) -> Contraction:
    if _is_wider_than_tall(groups):
        swapped = plan_direct(with_inputs_swapped(groups), dtype, device, tf32)
        return lambda a, b, out: swapped(b, a, out)
    groups, copied, weave = order_modes(groups, dtype, tf32)
    starts_early = bool(copied) and limits(device).has_tma  # while the last copy ends

    def plan(final: Groups) -> Contraction:
        return _plan_launch(final, weave, dtype, device, tf32, starts_early)

    return staged(groups, copied, dtype, device, plan)


def copied_elements(groups: Groups, dtype: torch.dtype, tf32: bool) -> int:
    """What `plan_direct` would permute before its matmul."""
    if _is_wider_than_tall(groups):
        groups = with_inputs_swapped(groups)
    return sum(element_count(groups, tensor) for tensor in order_modes(groups, dtype, tf32)[1])


def _is_wider_than_tall(groups: Groups) -> bool:
    """Hopper's tensor cores need 64 rows, but 8 columns."""
    return size(groups["n"]) > size(groups["m"])


def _plan_launch(
    groups: Groups, weave: Weave, dtype: torch.dtype, device: torch.device, tf32: bool, early: bool
) -> Contraction:
    batch, m, n, k = (groups[name] for name in ("batch", "m", "n", "k"))
    sizes = size(m), size(n), size(k)
    aligned = all(each % 16 == 0 for each in sizes)
    tiles = choose_tiles(*sizes, dtype, device, tf32=tf32, wide_loads=aligned, batch=size(batch))
    has_tensor_cores = dtype.itemsize == 2 or tf32
    if has_tensor_cores and k and loads_whole(groups, A, dtype):  # else four warps would spill
        tiles = lightened(tiles, size(k), dtype)
        if weave == NO_WEAVE and loads_whole(groups, B, dtype):
            tiles = enlarged_for_split_k(tiles, *sizes, dtype, device, size(batch))
    tiles = with_rows(tiles, weave[0] * weave[1], dtype, device)
    tiles = deepened(tiles, size(k), dtype, device)
    depth = split_depth(*sizes, tiles, dtype, device, size(batch))
    out_modes = by_stride(modes_of(groups, OUT), OUT)
    out_size = size(out_modes)
    # The partial sums are laid out as the output is, so it must have no gaps.
    dense = out_size == 1 or walk(out_modes, OUT) == (out_size, 1)
    splits = triton.cdiv(size(k), depth) if dense else 1
    read, written = (m, ()) if weave == NO_WEAVE else (m[:-1], m[-1:])
    runs = tiles.m // weave[1], weave[1]
    length, step, *_ = walk(read, A)
    down = triton.cdiv(size(read), runs[0]) * triton.cdiv(size(written), runs[1])
    grid = size(batch) * down * triton.cdiv(size(n), tiles.n), splits
    constants = (
        size(read), size(written), size(n), size(k),
        triton.cdiv(depth if splits > 1 else size(k), tiles.k),
        out_size if splits > 1 else 0,
        walk(batch, A), walk(batch, B), walk(batch, OUT),
        walk(read, A), walk(read, OUT), walk(written, A), walk(written, OUT),
        walk(n, B), walk(n, OUT), walk(k, A), walk(k, B),
        *runs, math.gcd(runs[0], length) if step == 1 else 1, tiles.n, tiles.k,
        index_type(max(splits * depth, farthest_reach(groups))),
        "tf32" if tf32 else "ieee",
        sum_type(dtype),
        tf32 and walk(k, A)[1] != 1,
        limits(device).has_tma,
        early,
    )  # fmt: skip

    def run(a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> None:
        sums = out if splits == 1 else out.new_empty(splits, out_size, dtype=sum_dtype(dtype))
        options = {"num_warps": tiles.warps, "num_stages": tiles.stages, "launch_pdl": early}
        launch(_contract_tile, grid, a, b, sums, *constants, **options)
        if splits > 1:
            reduce_splits(sums, out.as_strided((1, out_size), (0, 1)))

    return run


@triton.jit
def _contract_tile(
    a: tl.tensor,
    b: tl.tensor,
    out: tl.tensor,
    READ: tl.constexpr,  # m is these two groups of modes
    WRITTEN: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
    STEPS: tl.constexpr,
    SPLIT_STRIDE: tl.constexpr,  # 0 without split-K
    BATCH_IN_A: tl.constexpr,
    BATCH_IN_B: tl.constexpr,
    BATCH_IN_OUT: tl.constexpr,
    READ_IN_A: tl.constexpr,
    READ_IN_OUT: tl.constexpr,
    WRITTEN_IN_A: tl.constexpr,
    WRITTEN_IN_OUT: tl.constexpr,
    N_IN_B: tl.constexpr,
    N_IN_OUT: tl.constexpr,
    K_IN_A: tl.constexpr,
    K_IN_B: tl.constexpr,
    READ_RUN: tl.constexpr,
    WRITTEN_RUN: tl.constexpr,
    READ_WHOLE: tl.constexpr,  # rows that follow each other in a, which Triton cannot work out
    TILE_N: tl.constexpr,
    TILE_K: tl.constexpr,
    INDEX_TYPE: tl.constexpr,
    PRECISION: tl.constexpr,
    SUM_TYPE: tl.constexpr,
    A_IN_REGISTERS: tl.constexpr,
    HAS_WGMMA: tl.constexpr,
    STARTS_EARLY: tl.constexpr,
) -> None:
    TILE_M: tl.constexpr = READ_RUN * WRITTEN_RUN
    tiles_written: tl.constexpr = (WRITTEN + WRITTEN_RUN - 1) // WRITTEN_RUN
    tiles_m: tl.constexpr = (READ + READ_RUN - 1) // READ_RUN * tiles_written
    tiles_n: tl.constexpr = (N + TILE_N - 1) // TILE_N
    tile = tl.program_id(0).to(INDEX_TYPE)
    split = tl.program_id(1) if SPLIT_STRIDE else 0
    batch = tile // (tiles_m * tiles_n)
    first_read = tile // tiles_n % tiles_m // tiles_written * READ_RUN
    first_written = tile // tiles_n % tiles_written * WRITTEN_RUN
    row = tl.arange(0, TILE_M)
    read = first_read + row // READ_WHOLE * READ_WHOLE % READ_RUN
    written = first_written + row // READ_RUN
    j = tile % tiles_n * TILE_N + tl.arange(0, TILE_N)
    i_inside, j_inside = ((read < READ) & (written < WRITTEN))[:, None], (j < N)[None, :]

    a += offset(batch, BATCH_IN_A)
    a += (offset(read, READ_IN_A) + offset(written, WRITTEN_IN_A) + row % READ_WHOLE)[:, None]
    b += offset(batch, BATCH_IN_B) + offset(j, N_IN_B)[None, :]
    if STARTS_EARLY:
        gdc_wait()
    total = tl.zeros((TILE_M, TILE_N), SUM_TYPE)
    for step in range(STEPS):
        depth = tl.cast(split * STEPS + step, INDEX_TYPE) * TILE_K + tl.arange(0, TILE_K)
        a_tile = a + offset(depth, K_IN_A)[None, :]
        b_tile = b + offset(depth, K_IN_B)[:, None]
        a_values = tl.load(a_tile, mask=i_inside & (depth < K)[None, :], other=0.0)
        b_values = tl.load(b_tile, mask=j_inside & (depth < K)[:, None], other=0.0)
        if A_IN_REGISTERS:
            # From shared memory, TF32 tensor cores read only along k. Any arithmetic sends the
            # tile through registers instead, and this drops just the bits that they would ignore.
            bits = a_values.to(tl.int32, bitcast=True) & -(2**13)
            a_values = bits.to(tl.float32, bitcast=True)
        total = tl.dot(a_values, b_values, total, input_precision=PRECISION, out_dtype=SUM_TYPE)
        if A_IN_REGISTERS and HAS_WGMMA:
            # A use of the sums makes Triton wait for the wgmmas. Without it, the next step
            # overwrites registers that they are still reading (Triton's issue 9433).
            total = tl.inline_asm_elementwise(
                "mov.b32 $0, $1;", "=r,r", [total], tl.float32, True, 1
            )

    values = total.to(out.dtype.element_ty)
    if WRITTEN_RUN > 1:  # turn the rows from the order of reading to that of writing
        values = values.reshape(WRITTEN_RUN, READ_RUN, TILE_N).permute(1, 0, 2)
        values = values.reshape(TILE_M, TILE_N)
    read, written = first_read + row // WRITTEN_RUN, first_written + row % WRITTEN_RUN
    i_inside = ((read < READ) & (written < WRITTEN))[:, None]
    out += split * SPLIT_STRIDE + offset(batch, BATCH_IN_OUT)
    out += (offset(read, READ_IN_OUT) + offset(written, WRITTEN_IN_OUT))[:, None]
    out += offset(j, N_IN_OUT)[None, :]
    tl.store(out, values, mask=i_inside & j_inside)
