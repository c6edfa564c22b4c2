"""A tile of Hopper's matmul, and how it fills a thread block's shared memory."""

import math
from typing import NamedTuple

STEP_BYTES = 128  # along k, in each stage
WARP_ROWS = 16
ENOUGH_STAGES, MOST_STAGES = 5, 16
BARRIER_BYTES = 16 * MOST_STAGES + 8  # two for each stage, and one for split-K
NO_LIMIT = 2**31 - 1
SM_BYTES, RESERVED_BYTES = 228 * 1024, 1024  # CUDA keeps some beside each thread block's


class TmaTile(NamedTuple):
    m: int
    n: int
    warpgroups: int
    """These multiply. One more fetches."""
    resident: int = 1
    """This many thread blocks share an SM."""
    cluster_m: int = 1
    cluster_n: int = 1
    cluster_k: int = 1

    @property
    def side_by_side(self) -> int:
        return self.cluster_m * self.cluster_n

    @property
    def cluster(self) -> int:
        return self.side_by_side * self.cluster_k

    @property
    def shared_bytes(self) -> int:
        return SM_BYTES // self.resident - RESERVED_BYTES

    @property
    def stage_bytes(self) -> int:
        return (self.m + self.n) * STEP_BYTES

    @property
    def received_bytes(self) -> int:
        """The partial sums that a block is sent by the others in its cluster."""
        return (self.cluster_k - 1) * (self.m // self.cluster_k) * self.n * 4

    def chunk(self, out_bytes: int) -> int:
        """A warp stores this many columns at a time."""
        return math.gcd(self.n, STEP_BYTES // out_bytes)

    def stages(self, out_bytes: int) -> int:
        """A short ring gains more from another stage than a warp does from a second buffer."""
        with_one, with_two = (self._room(out_bytes, each) // self.stage_bytes for each in (1, 2))
        return max(min(with_one, ENOUGH_STAGES), min(with_two, MOST_STAGES))

    def chunk_buffers(self, out_bytes: int) -> int:
        ring_bytes = self.stages(out_bytes) * self.stage_bytes
        return max(each for each in (1, 2, 4) if self._room(out_bytes, each) >= ring_bytes)

    def _room(self, out_bytes: int, buffers: int) -> int:
        """This is left for the stages, if each warp has that many buffers for its chunks."""
        chunks = 4 * self.warpgroups * buffers * WARP_ROWS * self.chunk(out_bytes) * out_bytes
        return self.shared_bytes - BARRIER_BYTES - chunks


def last_start(extent: int, side: int, starts_anywhere: bool) -> int:
    """A tile that would overhang moves back to here. Along a line, TMA starts only on 16 bytes."""
    may_move = extent >= side and (starts_anywhere or extent % 8 == 0)
    return extent - side if may_move else NO_LIMIT
