"""Tile sizes for the matmul that loads through TMA."""

from typing import NamedTuple

import torch
import triton

from machmeter_kernels._gpu import limits
from machmeter_kernels._tiles import Tiles, shrink

WGMMA_ROWS = 64
WGMMA_DEPTH_BYTES = 32


class Choice(NamedTuple):
    """The depths are for elements of two bytes."""

    rate: float
    """This is an SM's speed as a share of that with the largest tile, in float16 on an H200."""
    alone: Tiles
    """With one tile on each SM, only a deep pipeline hides the memory's latency."""
    co_resident: Tiles
    """Otherwise it is better to leave room for a second and a third."""


LARGEST = Tiles(128, 256, 64, 8, 4)
CHOICES = (
    Choice(1.0, LARGEST, LARGEST),
    Choice(0.95, Tiles(128, 128, 64, 8, 6), Tiles(128, 128, 64, 4, 3)),
    Choice(0.76, Tiles(64, 128, 128, 4, 4), Tiles(64, 128, 64, 4, 3)),
    Choice(0.55, Tiles(64, 64, 128, 4, 4), Tiles(64, 64, 64, 4, 4)),
    Choice(0.33, Tiles(64, 32, 128, 4, 4), Tiles(64, 32, 128, 4, 4)),
)
# A thin matmul only streams its larger operand.
THIN = Choice(1.0, Tiles(64, 32, 256, 4, 4), Tiles(64, 32, 128, 4, 4))
# Hopper's float8 sums keep only 13 bits, so each step's are added to float32 ones, and a step has
# 128 terms. Those second sums leave no registers for the largest tile. With more than 64 rows for a
# warpgroup, a step would make two sets of them, and each wgmma would wait for the one before.
FLOAT8_CHOICES = (
    Choice(0.95, Tiles(128, 128, 64, 8, 6), Tiles(128, 128, 64, 8, 6)),
    Choice(0.76, Tiles(64, 128, 64, 4, 8), Tiles(64, 128, 64, 4, 3)),
    Choice(0.55, Tiles(64, 64, 64, 4, 8), Tiles(64, 64, 64, 4, 4)),
    Choice(0.33, Tiles(64, 32, 64, 4, 8), Tiles(64, 32, 64, 4, 8)),
)


def choose_tma_tiles(m: int, n: int, k: int, dtype: torch.dtype, device: torch.device) -> Tiles:
    """The tile with which the busiest SM finishes first."""
    sms = limits(device).sms

    def time_of(choice: Choice) -> float:
        tiles = choice.alone
        waves: int = triton.cdiv(tiles.covering(m, n), sms)
        return waves * tiles.m * tiles.n / choice.rate

    choices, thin = (FLOAT8_CHOICES, FLOAT8_CHOICES[-1]) if dtype.itemsize == 1 else (CHOICES, THIN)
    best = thin if n <= thin.alone.n else min(choices, key=time_of)
    tiles = best.alone if best.alone.covering(m, n) <= sms else best.co_resident
    depth = shrink(tiles.k * 2 // dtype.itemsize, max(k, WGMMA_DEPTH_BYTES // dtype.itemsize))
    return tiles._replace(n=shrink(tiles.n, n), k=depth)
