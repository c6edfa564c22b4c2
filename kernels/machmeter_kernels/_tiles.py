"""Rules choose the tile sizes, because run-time tuning would put noise into the history."""

from typing import NamedTuple

import torch
import triton

from machmeter_kernels._gpu import limits

SMALLEST_SIDE = 16  # tl.dot accepts nothing smaller
LEAST_BUSY_SHARE = 0.7
DEEPEST_NARROW = 64  # narrow loads go through registers, and a deeper tile has too many
# A shallow matmul's time goes on storing its output. Two tiles of this size fit on a
# SM, so one can store while the other loads.
SHALLOW = 128
LARGEST_SHALLOW_TILE = 128 * 128
THIN_STAGES = 5


class Tiles(NamedTuple):
    m: int
    n: int
    k: int
    warps: int
    stages: int

    def covering(self, m: int, n: int) -> int:
        return int(triton.cdiv(m, self.m) * triton.cdiv(n, self.n))

    def staged_bytes(self, dtype: torch.dtype) -> int:
        return (self.m + self.n) * self.k * dtype.itemsize * self.stages


# Largest first: a larger tile reuses more of what it loads, but there are fewer to share out.
HALF_TILES = (
    Tiles(128, 256, 64, 8, 3),
    Tiles(128, 128, 64, 8, 3),
    Tiles(64, 128, 128, 4, 4),
    Tiles(64, 64, 64, 4, 4),
)
TF32_TILES = (Tiles(128, 256, 32, 8, 3), Tiles(128, 128, 32, 8, 3), Tiles(64, 64, 32, 4, 3))
LIGHT = Tiles(128, 128, 32, 4, 4)
FLOAT32_TILES = (Tiles(64, 64, 32, 4, 3), Tiles(32, 32, 64, 4, 3))
FLOAT64_TILES = (Tiles(64, 64, 32, 4, 3), Tiles(32, 32, 32, 4, 3))


def choose_tiles(
    m: int,
    n: int,
    k: int,
    dtype: torch.dtype,
    device: torch.device,
    *,
    tf32: bool,
    wide_loads: bool,
    batch: int = 1,
) -> Tiles:
    """The largest tile that fits in shared memory and still gives most of the GPU work."""
    itemsize = dtype.itemsize
    ladder = {2: HALF_TILES, 4: TF32_TILES if tf32 else FLOAT32_TILES, 8: FLOAT64_TILES}[itemsize]
    sms, shared_bytes, _ = limits(device)
    for step in ladder:
        tiles = step._replace(m=shrink(step.m, m), n=shrink(step.n, n), k=shrink(step.k, k))
        tiles = tiles._replace(stages=min(tiles.stages, triton.cdiv(k, tiles.k) + 1))
        if (
            (wide_loads or step.k <= DEEPEST_NARROW)
            and (k > SHALLOW or tiles.m * tiles.n <= LARGEST_SHALLOW_TILE)
            and tiles.staged_bytes(dtype) <= shared_bytes
            and batch * tiles.covering(m, n) >= LEAST_BUSY_SHARE * sms
        ):
            break
    return tiles


def lightened(tiles: Tiles, k: int, dtype: torch.dtype) -> Tiles:
    """A shallow matmul mostly waits for memory, which many small thread blocks hide better."""
    steps = triton.cdiv(k, LIGHT.k)
    if k > SHALLOW or (dtype.itemsize > 2 and steps > 1):
        return tiles
    light = LIGHT._replace(k=shrink(LIGHT.k, k), stages=min(LIGHT.stages, steps + 1))
    if (tiles.m, tiles.n) == (LIGHT.m, LIGHT.n):
        return light._replace(m=LIGHT.m // 2) if steps == 1 else light
    return tiles._replace(k=light.k, stages=light.stages) if k % tiles.k else tiles


def with_rows(tiles: Tiles, least: int, dtype: torch.dtype, device: torch.device) -> Tiles:
    """A tile of at least that many rows. Up to 512, it leaves room for a second on its SM."""
    if tiles.m >= least:
        return tiles
    columns = min(tiles.n, max(LARGEST_SHALLOW_TILE // least, 2 * SMALLEST_SIDE))
    tiles = tiles._replace(m=least, n=columns, warps=8)
    shared_bytes = limits(device).shared_bytes
    while tiles.m * tiles.n * dtype.itemsize > shared_bytes:  # it is turned there, whole
        tiles = tiles._replace(n=tiles.n // 2)
    if least > LIGHT.m:  # so tall a tile is quickest in many short steps
        tiles = tiles._replace(k=SMALLEST_SIDE, stages=1)
        return tiles._replace(stages=min(LIGHT.stages, shared_bytes // tiles.staged_bytes(dtype)))
    while 2 * tiles.staged_bytes(dtype) > shared_bytes and tiles.k > SMALLEST_SIDE:
        tiles = tiles._replace(k=tiles.k // 2)
    return tiles


def deepened(tiles: Tiles, k: int, dtype: torch.dtype, device: torch.device) -> Tiles:
    """A thin tile in half precision does little with each stage, so it keeps more on their way."""
    deeper = tiles._replace(stages=THIN_STAGES)
    is_thin = dtype.itemsize == 2 and tiles.m >= LIGHT.m and tiles.n <= 2 * SMALLEST_SIDE
    fits = deeper.staged_bytes(dtype) <= limits(device).shared_bytes
    return deeper if is_thin and fits and k >= THIN_STAGES * max(tiles.k, SHALLOW // 2) else tiles


def shrink(side: int, extent: int) -> int:
    return min(side, max(SMALLEST_SIDE, int(triton.next_power_of_2(extent))))
