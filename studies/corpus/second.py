"""The kernels that were written after the rule was fixed."""

from studies.corpus import Kernel

KERNELS: list[Kernel] = []
