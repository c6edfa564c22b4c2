"""Split-K is used where the output alone has too few tiles to fill the GPU.

The partial sums keep full precision and are added in a fixed order, so results repeat bit for bit.
"""

import contextlib
from collections.abc import Iterator

import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_wait

from machmeter_kernels._gpu import limits
from machmeter_kernels._launches import launch
from machmeter_kernels._tiles import LEAST_BUSY_SHARE, Tiles

FULL_ENOUGH_SHARE = 0.8  # beyond it, the reduction costs more than split-K saves
MOST_RESIDENT_TILES = 2
LEAST_DEPTH_BYTES = 2048  # less would not repay filling the pipeline
INPUT_BYTES_FOR_EACH_PARTIAL_BYTE = 8
# A thread block of the reduction loads all its splits before it adds, so it waits for L2 once.
TILE_ELEMENTS, TILE_WARPS, SHORTEST_BLOCK = 1024, 1, 8
# By the size of an element. In TF32, two blocks on an SM hide the wait for A's registers.
DEEP_TILES = {2: Tiles(128, 128, 64, 8, 5), 4: Tiles(128, 128, 32, 8, 3)}


def sum_dtype(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype == torch.float64 else torch.float32


def sum_type(dtype: torch.dtype) -> tl.dtype:
    """`sum_dtype`, as a kernel names it."""
    return tl.float64 if sum_dtype(dtype) == torch.float64 else tl.float32


def split_depth(
    m: int, n: int, k: int, tiles: Tiles, dtype: torch.dtype, device: torch.device, batch: int = 1
) -> int:
    """Returns the terms in each split, in whole tiles. It is k or more where no split is best."""
    sms, shared_bytes, _ = limits(device)
    resident = min(MOST_RESIDENT_TILES, shared_bytes // tiles.staged_bytes(dtype))
    steps = triton.cdiv(k, tiles.k)
    count = batch * tiles.covering(m, n)
    split_bytes = m * n * sum_dtype(dtype).itemsize
    splits = min(
        resident * sms // count if count < FULL_ENOUGH_SHARE * sms else 1,
        k * dtype.itemsize // LEAST_DEPTH_BYTES,
        (m + n) * k * dtype.itemsize // (INPUT_BYTES_FOR_EACH_PARTIAL_BYTE * split_bytes),
    )
    return int(triton.cdiv(steps, max(splits, 1)) * tiles.k)


def enlarged_for_split_k(
    tiles: Tiles, m: int, n: int, k: int, dtype: torch.dtype, device: torch.device, batch: int
) -> Tiles:
    """Small tiles load each element more often. A deep sum can fill the GPU with large ones."""
    large, (sms, shared_bytes, _) = DEEP_TILES[dtype.itemsize], limits(device)
    is_larger = tiles.m * tiles.n < large.m * large.n and 2 * min(m, n) > large.m
    if not is_larger or large.staged_bytes(dtype) > shared_bytes:
        return tiles
    splits = triton.cdiv(k, split_depth(m, n, k, large, dtype, device, batch))
    fills_the_gpu = batch * large.covering(m, n) * splits >= LEAST_BUSY_SHARE * sms
    return large if splits > 1 and fills_the_gpu else tiles


@contextlib.contextmanager
def summed_into(out: torch.Tensor, count: int) -> Iterator[torch.Tensor]:
    """Yields that many matrices to write, whose sum `out` holds afterwards."""
    if count == 1:
        yield out[None]
    elif out.stride(0) < out.stride(1):  # the splits follow it, so that adding them streams
        with summed_into(out.T, count) as splits:
            yield splits.mT
    else:
        yield (splits := out.new_empty(count, *out.shape, dtype=sum_dtype(out.dtype)))
        reduce_splits(splits, out)


def reduce_splits(splits: torch.Tensor, out: torch.Tensor) -> None:
    """Set the matrix `out` to the sum of the contiguous `splits` over their first axis."""
    rows, early = triton.next_power_of_2(len(splits)), limits(out.device).has_tma
    block = max(SHORTEST_BLOCK, TILE_ELEMENTS // rows)
    warps = TILE_WARPS * rows * block // TILE_ELEMENTS
    launch(
        _add_block, (triton.cdiv(out.numel(), block),),
        splits, out, len(splits), out.numel(), None if out.is_contiguous() else out.shape[1],
        *out.stride(), rows, block, early, launch_pdl=early, num_warps=warps,
    )  # fmt: skip


@triton.jit(do_not_specialize=["count", "row_stride", "column_stride"])
def _add_block(
    splits: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    size: tl.tensor,
    columns: tl.tensor,  # None for a contiguous output
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    SPLITS: tl.constexpr,
    BLOCK: tl.constexpr,
    STARTS_EARLY: tl.constexpr,
) -> None:
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if columns is None:
        out += index
    else:
        out += (index // columns).to(tl.int64) * row_stride
        out += (index % columns).to(tl.int64) * column_stride
    if STARTS_EARLY:
        gdc_wait()
    split = tl.arange(0, SPLITS)[:, None]
    inside = (split < count) & (index < size)[None, :]
    partial = tl.load(splits + split * size + index[None, :], mask=inside, other=0.0)
    tl.store(out, tl.sum(partial, 0).to(out.dtype.element_ty), mask=index < size)
