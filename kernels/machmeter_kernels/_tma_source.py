"""The source of one variant of Hopper's matmul, and the shapes that it and the host must share."""

import functools
import math
from importlib.resources import files
from typing import NamedTuple

import torch

from machmeter_kernels._tma_tile import STEP_BYTES, WARP_ROWS, TmaTile

PTX_TYPES = {
    torch.float8_e4m3fn: "e4m3",
    torch.float8_e5m2: "e5m2",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "tf32",
}

WGMMA = """
__device__ inline void wgmma(float (&d)[{count}], {a_type} a, u64 b, int adds) {{
  asm volatile("{{ .reg .pred adds; setp.ne.b32 adds, %{adds}, 0;"
               "wgmma.mma_async.sync.aligned.{shape} {{{places}}},"
               "{a_places}, %{count}, adds, 1, 1{turns}; }}"
               : {sums} : "l"(b), "r"(adds), {a});
}}"""
HALF_OUT = """
using Out = unsigned short;
__device__ inline u32 rounded(const float* sums) {{
  u32 pair;
  asm("cvt.rn.{type}x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(sums[1]), "f"(sums[0]));
  return pair;
}}"""
SINGLE_OUT = "using Out = float; __device__ u32 rounded(const float* sums);"

Box = tuple[int, int]
"""What one TMA instruction moves: the elements in a line, and the lines."""


class Variant(NamedTuple):
    tile: TmaTile
    a_dtype: torch.dtype
    b_dtype: torch.dtype
    out_dtype: torch.dtype
    a_by_k: bool
    b_by_k: bool
    out_by_rows: bool
    tma_stores: bool
    scaled: bool

    @property
    def a_box(self) -> Box:
        return self._operand_box(self.tile.m, self.a_by_k, self.tile.cluster_n)

    @property
    def b_box(self) -> Box:
        return self._operand_box(self.tile.n, self.b_by_k, self.tile.cluster_m)

    @property
    def out_box(self) -> Box:
        chunk = self.tile.chunk(self.out_dtype.itemsize)
        return (chunk, WARP_ROWS) if self.out_by_rows else (WARP_ROWS, chunk)

    def _operand_box(self, side: int, by_k: bool, sharers: int) -> Box:
        step = STEP_BYTES // self.a_dtype.itemsize
        return (step, side // sharers) if by_k else (math.gcd(side, step), step // sharers)

    def source(self) -> str:
        tile, item, out_item = self.tile, self.a_dtype.itemsize, self.out_dtype.itemsize
        constants = dict(
            TILE_M=tile.m, TILE_N=tile.n, WARPGROUPS=tile.warpgroups, RESIDENT=tile.resident,
            CLUSTER_M=tile.cluster_m, CLUSTER_N=tile.cluster_n, CLUSTER_K=tile.cluster_k,
            STAGES=tile.stages(out_item), ITEM_BYTES=item,
            FETCHERS=min(4, tile.stages(out_item)) if item == 1 else 1,  # more only help float8
            A_BY_K=self.a_by_k, A_LINE_BYTES=self.a_box[0] * item,
            B_BY_K=self.b_by_k, B_LINE_BYTES=self.b_box[0] * item,
            CHUNK=tile.chunk(out_item), CHUNK_BUFFERS=tile.chunk_buffers(out_item),
            OUT_BY_ROWS=self.out_by_rows, TMA_STORES=self.tma_stores, SCALED=self.scaled,
        )  # fmt: skip
        cluster_dims = f" __cluster_dims__({tile.cluster}, 1, 1)" * (tile.cluster > 1)
        return "\n".join([
            _read("_hopper.cuh"),
            *(f"constexpr int {name} = {value:d};" for name, value in constants.items()),
            "#define CLUSTER_DIMS" + cluster_dims,
            HALF_OUT.format(type=PTX_TYPES[self.out_dtype]) if out_item == 2 else SINGLE_OUT,
            self._wgmma(),
            _read("_tma_matmul.cu"),
        ])  # fmt: skip

    def _wgmma(self) -> str:
        """Inline PTX must list each register, which a template cannot do."""
        count, item = self.tile.n // 2, self.a_dtype.itemsize
        types = f"{PTX_TYPES[self.a_dtype]}.{PTX_TYPES[self.b_dtype]}"
        wgmma = functools.partial(
            WGMMA.format, count=count, adds=count + 1,
            shape=f"m64n{self.tile.n}k{32 // item}.f32.{types}",
            places=_listed("%{}", 0, count), sums=_listed('"+f"(d[{}])', 0, count),
            turns=f", {not self.a_by_k:d}, {not self.b_by_k:d}" if item == 2 else "",
        )  # fmt: skip
        fragment, places = _listed('"r"(a[{}])', 0, 4), _listed("%{}", count + 2, 4)
        in_registers = wgmma(a_type="const u32*", a=fragment, a_places=f"{{{places}}}")
        return wgmma(a_type="u64", a='"l"(a)', a_places=f"%{count + 2}") + in_registers


def _listed(form: str, first: int, count: int) -> str:
    return ", ".join(map(form.format, range(first, first + count)))


def _read(name: str) -> str:
    return files(__package__).joinpath(name).read_text()
