"""Estimates the time of each division of Hopper's matmul, so that the quickest can be chosen."""

import math
from typing import NamedTuple

from machmeter_kernels._tma_division import (
    Division,
    Operand,
    Problem,
    UsableSms,
    band_rows,
    divisions,
)
from machmeter_kernels._tma_tile import STEP_BYTES


class Work(NamedTuple):
    """What a division does, counted in the units that `COSTS` has the price of."""

    # Each step of a thread block waits for the slowest of these five groups.
    products: float
    products_in_fours: float  # a cluster of four waits for its slowest block
    float8_additions: float
    fragments: float  # of TF32 that go through registers
    # Shared memory
    lines_read: float
    # Its SM's TMA
    step: float
    overhanging_lines: float
    # L2, which serves all the SMs
    requests: float
    requests_in_cluster: float
    requests_out_of_step: float  # in a long run, neighbours drift apart
    requests_of_half_lines: float
    requests_off_128: float
    requests_off_32: float
    # The memory's latency
    waits: float

    # Each tile is then stored.
    tile: float
    chunks: float
    stored_singly: float
    stored_by_columns: float

    # These come once.
    last_tile_bytes: float
    memory_bytes: float
    memory_bytes_by_area: float  # large tiles use the memory in bursts
    bytes_stored_widely: float  # and wide ones write a large output faster than it can take
    memory_bytes_by_idle_sms: float
    memory_bytes_in_last_wave: float
    bytes_read_again: float  # by other thread blocks, of an operand larger than L2
    launch: float
    blocks: float
    first_stage_lines: float
    stages: float  # with more in flight, memory serves the first ones later
    whole_sm: float
    multicast: float
    split_in_cluster: float
    gathered_bytes: float
    split_through_memory: float
    partial_bytes: float


# In µs, as `make tile_costs` fitted them.
COSTS = Work(
    products=1.23e-05, products_in_fours=2.55e-06, float8_additions=6.22e-06, fragments=0.0126,
    lines_read=0.000642, step=0.126, overhanging_lines=0.000669, requests=1.47e-05,
    requests_in_cluster=1.05e-05, requests_out_of_step=2.45e-06, requests_of_half_lines=3.23e-06,
    requests_off_128=6.99e-06, requests_off_32=1.47e-05, waits=0.882, tile=0.363, chunks=0.108,
    stored_singly=2.8e-05, stored_by_columns=3.35e-05, last_tile_bytes=1.24e-05,
    memory_bytes=2.2e-07, memory_bytes_by_area=3e-12, memory_bytes_by_idle_sms=5.66e-08,
    memory_bytes_in_last_wave=7.7e-08, bytes_read_again=1.7e-08, bytes_stored_widely=7.71e-08,
    launch=0.84, blocks=0.0043, first_stage_lines=0.00841, stages=0.0519, whole_sm=0.197,
    multicast=0.000901, split_in_cluster=0.728, gathered_bytes=2.36e-05, split_through_memory=1.62,
    partial_bytes=3.66e-07,
)  # fmt: skip
# Units that work at once still delay each other, so their times combine as a norm of this order.
NORM = 3
# Outside a cluster, so many neighbouring thread blocks pay only once for a line that they all read.
NEIGHBOURS = 12
DRIFTING_STEPS = 1024  # after so many, neighbours no longer read together
L2_BYTES = 3e7  # a smaller tensor stays there


class Schedule(NamedTuple):
    """For the busiest SM."""

    steps: float
    stores: float


def divide_work(problem: Problem, sms: UsableSms) -> Division:
    return min(divisions(problem, sms), key=lambda each: microseconds(*count(problem, each, sms)))


def microseconds(work: Work, schedule: Schedule, costs: Work = COSTS) -> float:
    time = Work(*(amount * cost for amount, cost in zip(work, costs, strict=True)))
    irregular = time.requests_of_half_lines + time.requests_off_128 + time.requests_off_32
    step = _together(
        time.products + time.products_in_fours + time.float8_additions + time.fragments,
        time.lines_read,
        time.step + time.overhanging_lines,
        time.requests + time.requests_in_cluster + time.requests_out_of_step + irregular,
        time.waits,
    )
    store = time.tile + time.chunks + time.stored_singly + time.stored_by_columns
    busy = schedule.steps * step + schedule.stores * store + time.last_tile_bytes
    start = time.launch + time.blocks + time.first_stage_lines + time.stages
    start += time.whole_sm + time.multicast
    memory = time.memory_bytes + time.memory_bytes_by_area + time.bytes_stored_widely
    memory += time.memory_bytes_by_idle_sms + time.memory_bytes_in_last_wave + time.bytes_read_again
    adding = time.split_in_cluster + time.gathered_bytes
    adding += time.split_through_memory + time.partial_bytes
    return start + _together(busy, memory) + adding


def _together(*times: float) -> float:
    total: float = sum(time**NORM for time in times) ** (1 / NORM)
    return total


def count(problem: Problem, division: Division, sms: UsableSms) -> tuple[Work, Schedule]:
    tile, transposed, splits = division
    p = problem.transposed() if transposed else problem
    blocks = p.blocks(tile) * splits
    waves = math.ceil(blocks / sms[tile.cluster])
    at_once, running = min(waves, tile.resident), blocks / waves
    steps = waves * math.ceil(p.steps / (splits * tile.cluster_k))
    area, outputs = tile.m * tile.n, p.batch * p.m * p.n
    out_bytes = 4 if splits > 1 else max(p.item_bytes, 2)
    output_bytes = outputs * max(p.item_bytes, 2)

    a, b = _lines(p.a, tile.m, p.m), _lines(p.b, tile.n, p.n)
    a_share, b_share = running / tile.cluster_n, running / tile.cluster_m
    requests = [of_a * a_share + of_b * b_share for of_a, of_b in zip(a, b, strict=True)]
    (down, across), merged, is_alone = p.clusters(tile), 0.0, tile.side_by_side == 1
    if tile.cluster == 1:
        band = band_rows(problem, division, sms)
        merged = running * _distinct_lines(a[0], b[0], down, across, band)
    a_bytes, b_bytes = _bytes(p, p.a, p.m), _bytes(p, p.b, p.n)
    memory_bytes = a_bytes + b_bytes + output_bytes
    read_again = (a_bytes > L2_BYTES) * a_bytes * (across - 1)
    read_again += (b_bytes > L2_BYTES) * b_bytes * (down - 1)
    stores_widely = output_bytes > L2_BYTES and tile.n > 64 and tile.side_by_side < 4
    work = Work(
        products=area,
        products_in_fours=(tile.cluster == 4) * area,
        float8_additions=(p.item_bytes == 1 and tile.n > 64) * area / tile.warpgroups**2,
        fragments=(p.item_bytes == 4 and not p.a.by_k) * tile.m / 64 / tile.warpgroups**2,
        lines_read=tile.m // 64 * (64 + tile.n),
        step=1 / at_once,
        overhanging_lines=_overhang(p.a, tile.m, p.m) + _overhang(p.b, tile.n, p.n),
        requests=merged,
        requests_in_cluster=(tile.cluster > 1) * requests[0],
        requests_out_of_step=is_alone * requests[0] * min(1, steps / DRIFTING_STEPS),
        requests_of_half_lines=(not p.b.by_k and tile.n % 64 != 0) * b[0] * b_share,
        requests_off_128=requests[1],
        requests_off_32=requests[2],
        waits=1 / ((tile.stages(out_bytes) - 1) * at_once),
        tile=1,
        chunks=area / (64 * tile.warpgroups * tile.chunk(out_bytes)),
        stored_singly=(not p.tma_stores) * area / math.sqrt(tile.warpgroups),
        stored_by_columns=(not p.out_by_rows) * area,
        last_tile_bytes=outputs * splits * out_bytes / blocks,
        memory_bytes=memory_bytes,
        memory_bytes_by_area=memory_bytes * area,
        memory_bytes_by_idle_sms=memory_bytes * (1 - running / sms[1]),
        memory_bytes_in_last_wave=(waves > tile.resident) * memory_bytes / waves,
        bytes_read_again=is_alone * read_again,
        bytes_stored_widely=stores_widely * output_bytes,
        launch=1,
        blocks=running * at_once,
        first_stage_lines=tile.m + tile.n,
        stages=min(tile.stages(out_bytes), steps),
        whole_sm=tile.resident == 1,
        multicast=tile.side_by_side - 1,
        split_in_cluster=tile.cluster_k > 1,
        gathered_bytes=tile.received_bytes,
        split_through_memory=splits > 1,
        partial_bytes=(splits > 1) * splits * outputs * 4,
    )
    return work, Schedule(steps, 1 + (waves - 1) / at_once)


def _bytes(problem: Problem, operand: Operand, side: int) -> int:
    return (1 if operand.is_broadcast else problem.batch) * side * problem.k * problem.item_bytes


def _lines(operand: Operand, side: int, extent: int) -> tuple[float, float, float]:
    """In a step: whole lines' worth, lines that start only on 32 bytes, and those only on 16."""
    side, width = min(side, extent), math.gcd(side, STEP_BYTES // 2)
    lines = side if operand.by_k else STEP_BYTES // 2 * math.ceil(side / width)
    return side, lines * (32 <= operand.alignment < STEP_BYTES), lines * (operand.alignment < 32)


def _distinct_lines(of_a: float, of_b: float, down: int, across: int, band: int) -> float:
    """The lines that neighbouring thread blocks read in a step, shared out among them."""
    neighbours = min(NEIGHBOURS, down * across)
    columns = min(across, 1 + (neighbours - 1) / band)
    rows = max(min(band, neighbours), neighbours / columns)
    return (rows * of_a + columns * of_b) / neighbours


def _overhang(operand: Operand, side: int, extent: int) -> float:
    """TMA is slow on a line that it must fill out with zeros."""
    return (not operand.by_k and extent < side) * STEP_BYTES // 2
