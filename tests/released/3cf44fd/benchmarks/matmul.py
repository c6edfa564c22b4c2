"""machmeter's matmul cases. Its contraction, copy2d and workloads can be reused in the same way."""

from machmeter_benchmarks import matmul

from . import adapter  # noqa: F401 (registers "ours")


class GpuHot(matmul.GpuHot):
    implementations = ("torch", "ours")


class Cpu(matmul.Cpu):
    implementations = ("torch", "ours")
