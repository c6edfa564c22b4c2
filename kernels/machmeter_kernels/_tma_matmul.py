"""Launches Hopper's matmul. Its copy engine, TMA, moves tiles and fills their edges with zeros."""

import contextlib
import ctypes
import functools
import math

import torch
from triton import cdiv

from machmeter_kernels._alignment import ACCESS_BYTES, rows_end_aligned, rows_start_aligned
from machmeter_kernels._gpu import limits
from machmeter_kernels._launches import launch_with_addresses
from machmeter_kernels._scales import Scales
from machmeter_kernels._split_k import summed_into
from machmeter_kernels._tma_division import Operand, Problem, UsableSms, band_rows
from machmeter_kernels._tma_estimate import divide_work
from machmeter_kernels._tma_source import Variant
from machmeter_kernels._tma_tile import STEP_BYTES, TmaTile, last_start

LARGEST_EXTENT = 2**30  # coordinates have 32 bits, and the last tile overshoots
WIDEST_STREAMING_TILE = 32
LEAST_ALONG_K = {1: 2, 2: 0, 4: 1}  # of the two operands, by the size of an element


def suits_tma(a: torch.Tensor, b: torch.Tensor, tf32: bool) -> bool:
    """The operands are matrices, or batches of them."""
    if not limits(a.device).has_tma:
        return False
    along_k = _has_lines(a) + _has_lines(b.mT)
    has_lines = all(_has_lines(matrix) or _has_lines(matrix.mT) for matrix in (a, b))
    has_tensor_cores = a.element_size() <= 2 or (tf32 and a.dtype == torch.float32)
    return has_tensor_cores and has_lines and along_k >= LEAST_ALONG_K[a.element_size()]


def multiply_with_tma(
    a: torch.Tensor, b: torch.Tensor, out: torch.Tensor, scales: Scales, k: int
) -> None:
    """All three are batches."""
    batch, m, n = out.shape
    problem = Problem(batch, m, n, k, a.element_size(), _operand(a), _operand(b.mT), *_stores(out))
    sms = _usable_sms(out.device)
    tile, transposed, splits = division = divide_work(problem, sms)
    if transposed:
        a, b, out, scales = b.mT, a.mT, out.mT, scales.transposed()
    steps = cdiv(problem.steps, splits * tile.cluster_k)  # the last may run into TMA's zeros
    with summed_into(out[0], splits) if splits > 1 else contextlib.nullcontext(out) as layers:
        _launch(tile, a, b, layers, scales, steps, band_rows(problem, division, sms))


@functools.cache
def _usable_sms(device: torch.device) -> UsableSms:
    """A cluster must lie within a GPC, which leaves some SMs over. It never does for pairs."""
    from machmeter_kernels import _cuda

    sms, shared_bytes, _ = limits(device)
    fours = _cuda.most_clusters(4, shared_bytes) if device.type == "cuda" else sms // 4 - 1
    return {1: sms, 2: sms, 4: 4 * fours}


def _launch(
    tile: TmaTile,
    a: torch.Tensor,
    b: torch.Tensor,
    out: torch.Tensor,
    scales: Scales,
    steps: int,
    band: int,
) -> None:
    from machmeter_kernels import _cuda  # no other kernel needs NVRTC

    a_by_k, b_by_k, (by_rows, by_tma) = _has_lines(a), _has_lines(b.mT), _stores(out)
    scaled = scales.by_row is not None
    variant = Variant(tile, a.dtype, b.dtype, out.dtype, a_by_k, b_by_k, by_rows, by_tma, scaled)

    layers, m, n = out.shape
    down, across = cdiv(m, tile.m * tile.cluster_m), cdiv(n, tile.n * tile.cluster_n)
    divisors = down * across, band * across, band, down % band or band
    last_top = last_start(m, tile.m, a_by_k and (by_rows or not by_tma))
    last_left = last_start(n, tile.n, b_by_k and not (by_rows and by_tma))
    # These are the kernel's Sizes and Strides, field by field.
    sizes = [m, n, last_top, last_left, steps, layers > len(a)]
    sizes += [layers * down * across, down // band]
    sizes += [field for each in divisors for field in divisor_fields(each)]
    strides = [*out.stride(), *(0 if each is None else each.stride(0) for each in scales)]
    blocks = layers * down * across * tile.cluster
    if tile.cluster_k == 1:
        blocks = min(blocks, tile.resident * _usable_sms(out.device)[tile.cluster])

    # Such a tile only waits for memory, which serves two steps of a row quicker than one.
    is_streaming = tile.n <= WIDEST_STREAMING_TILE and a_by_k and steps > 1
    promotion = STEP_BYTES * (2 if is_streaming else 1)
    addressed: tuple[_cuda.TensorMap | _cuda.Pointer, ...] = (
        _cuda.TensorMap(a if a_by_k else a.mT, variant.a_box, promotion),
        _cuda.TensorMap(b.mT if b_by_k else b, variant.b_box, promotion),
        _cuda.TensorMap((out if by_rows else out.mT) if by_tma else None, variant.out_box),
        *(_cuda.Pointer() for _ in (out, *scales)),
    )
    fixed = (ctypes.c_uint32 * len(sizes))(*sizes), (ctypes.c_int64 * len(strides))(*strides)
    grid = blocks, 128 * (tile.warpgroups + 1), tile.shared_bytes
    run = _cuda.Launcher(variant.source(), "tma_matmul", grid, addressed, fixed)
    launch_with_addresses(run, a, b, out if by_tma else None, out, *scales)


def divisor_fields(divisor: int) -> tuple[int, int, int]:
    """Below 2³¹, `x * multiplier >> shift` is the quotient (Granlund and Montgomery, 1994)."""
    shift = 31 + (divisor - 1).bit_length()
    return divisor, cdiv(2**shift, divisor), shift


def _operand(matrices: torch.Tensor) -> Operand:
    """k is their last axis."""
    lines = matrices if (by_k := _has_lines(matrices)) else matrices.mT
    pitch = lines.stride(1) * lines.element_size() * (lines.size(1) > 1)
    return Operand(by_k, math.gcd(pitch, STEP_BYTES), is_broadcast=matrices.stride(0) == 0)


def _stores(out: torch.Tensor) -> tuple[bool, bool]:
    """Whether the output's lines are its rows, and whether TMA can store them."""
    by_rows = out.stride(2) <= out.stride(1) if min(out.shape[1:]) > 1 else out.shape[2] > 1
    lines = out if by_rows else out.mT
    return by_rows, _has_lines(lines) and rows_end_aligned(lines[0])  # it stores whole runs


def _has_lines(matrices: torch.Tensor) -> bool:
    """Whether TMA can address them row by row."""
    if matrices.ndim > 2:
        apart = matrices.stride(0) * matrices.element_size() * (len(matrices) > 1)
        return apart % ACCESS_BYTES == 0 and _has_lines(matrices[0])
    rows, columns = matrices.shape
    pitch = matrices.stride(0) if rows > 1 else columns
    return rows_start_aligned(matrices) and columns <= pitch and max(rows, pitch) <= LARGEST_EXTENT
