"""Split-K is used where the output alone has too few tiles to fill the GPU.

The partial sums keep full precision and are added in a fixed order, so results repeat bit for bit.
"""

import contextlib
from collections.abc import Iterator

import torch
import triton
import triton.language as tl

from machmeter_kernels._gpu import limits
from machmeter_kernels._launches import launch
from machmeter_kernels._tiles import Tiles

FULL_ENOUGH_SHARE = 0.8  # beyond it, the reduction costs more than split-K saves
MOST_RESIDENT_TILES = 2
LEAST_DEPTH_BYTES = 2048  # less would not repay filling the pipeline
INPUT_BYTES_FOR_EACH_PARTIAL_BYTE = 8
BLOCK = 256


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
    launch(
        _add_block, (triton.cdiv(out.numel(), BLOCK),),
        splits, out, len(splits), out.numel(), out.shape[1], *out.stride(), BLOCK,
    )  # fmt: skip


@triton.jit
def _add_block(
    splits: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    size: tl.tensor,
    columns: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK,), splits.dtype.element_ty)
    for split in range(count):
        total += tl.load(splits + split * size + index, mask=index < size, other=0.0)
    i, j = (index // columns).to(tl.int64), (index % columns).to(tl.int64)
    out += i * row_stride + j * column_stride
    tl.store(out, total.to(out.dtype.element_ty), mask=index < size)
