"""The ways in which Hopper's matmul can divide its work."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from machmeter_kernels._tma_tile import STEP_BYTES, TmaTile

SHAPES = (
    *(TmaTile(64, n, 1, resident=2) for n in (16, 32, 64)),
    *(TmaTile(64, n, 1) for n in (16, 32, 64, 80, 96, 128, 192, 256)),
    *(TmaTile(128, n, 2) for n in (16, 32, 64, 80, 96, 128, 144, 160, 176, 192, 224, 256)),
    *(TmaTile(192, n, 3) for n in (64, 96, 128, 192)),
    *(TmaTile(256, n, 2) for n in (32, 64, 128, 160)),
)
SIDE_BY_SIDE = ((1, 1), (2, 1), (1, 2), (2, 2), (4, 1), (1, 4))
CLUSTERS = (*((*each, 1) for each in SIDE_BY_SIDE), (1, 1, 2), (1, 1, 4))
TILES = tuple(TmaTile(*shape[:4], *cluster) for shape in SHAPES for cluster in CLUSTERS)
LEAST_STEPS_IN_SPLIT = 3
MOST_SHALLOW_STEPS = 2
BAND_OF_ONE_WAVE, BAND = 4, 8  # rows of clusters
MOST_FLOAT8_SUMS = {1: 192, 2: 192, 3: 128}  # in a thread's registers, by the warpgroups

UsableSms = Mapping[int, int]
"""By the size of a cluster."""


class Operand(NamedTuple):
    by_k: bool
    alignment: int
    """Its pitch is a multiple of this many bytes."""
    is_broadcast: bool = False
    """One matrix serves the whole batch."""


class Problem(NamedTuple):
    batch: int
    m: int
    n: int
    k: int
    item_bytes: int
    a: Operand
    b: Operand
    out_by_rows: bool
    tma_stores: bool

    @property
    def steps(self) -> int:
        return math.ceil(self.k * self.item_bytes / STEP_BYTES)

    def transposed(self) -> "Problem":
        by_rows = not self.out_by_rows
        return self._replace(m=self.n, n=self.m, a=self.b, b=self.a, out_by_rows=by_rows)

    def clusters(self, tile: TmaTile) -> tuple[int, int]:
        """Down and across one matrix."""
        rows, columns = tile.m * tile.cluster_m, tile.n * tile.cluster_n
        return math.ceil(self.m / rows), math.ceil(self.n / columns)

    def blocks(self, tile: TmaTile) -> int:
        return self.batch * math.prod(self.clusters(tile)) * tile.cluster


class Division(NamedTuple):
    tile: TmaTile
    transposed: bool
    splits: int
    """These are added through memory, and are besides those within a cluster."""


def divisions(problem: Problem, sms: UsableSms) -> Iterator[Division]:
    """Split-K is tried only where all its thread blocks run at once."""
    for transposed, seen in ((False, problem), (True, problem.transposed())):
        for tile in (each for each in TILES if _suits(each, seen)):
            room = tile.resident * sms[tile.cluster] // seen.blocks(tile)
            if room or tile.cluster_k == 1:
                yield Division(tile, transposed, 1)
            splits = min(room, seen.steps // LEAST_STEPS_IN_SPLIT)
            if splits > 1 and seen.batch == tile.cluster_k == 1:
                steps = math.ceil(seen.steps / splits)
                yield Division(tile, transposed, math.ceil(seen.steps / steps))


def band_rows(problem: Problem, division: Division, sms: UsableSms) -> int:
    """Tiles are dealt down a band of rows, and then across it.

    Thread blocks that start together should form a square, as L2 merges their reads of a line.
    Several waves need a taller band to stay in L2, and a shallow matmul should write whole rows.
    """
    if problem.steps <= MOST_SHALLOW_STEPS:
        return 1
    tile, seen = division.tile, problem.transposed() if division.transposed else problem
    is_one_wave = seen.blocks(tile) * division.splits <= sms[tile.cluster]
    return min(BAND_OF_ONE_WAVE if is_one_wave else BAND, seen.clusters(tile)[0])


def _suits(tile: TmaTile, problem: Problem) -> bool:
    sums = tile.m * tile.n // (128 * tile.warpgroups)
    return (
        tile.m * tile.cluster_m < 2 * problem.m + 64
        and tile.n * tile.cluster_n < 2 * problem.n + 16
        and tile.n % (8 * tile.cluster_m) == 0  # each block fetches whole groups of eight lines
        and (problem.b.by_k or (problem.item_bytes == 2 and _has_long_lines(tile)))
        and (tile.cluster_k == 1 or problem.steps >= 2 * tile.cluster_k)
        and tile.received_bytes <= tile.stages(4) * tile.stage_bytes
        and (problem.item_bytes > 1 or sums + tile.n // 2 <= MOST_FLOAT8_SUMS[tile.warpgroups])
    )


def _has_long_lines(tile: TmaTile) -> bool:
    """Along n, lines of 32 bytes are slow. So are many of 64, unless a cluster has few to fetch."""
    return tile.n % 64 == 0 or tile.n < 64 or (tile.n % 32 == 0 and tile.side_by_side == 4)
