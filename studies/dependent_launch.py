"""A Triton kernel that lets the next launch begin at once, and waits only before its store."""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@triton.jit  # type: ignore[untyped-decorator]
def slow_prologue(src: tl.tensor, out: tl.tensor, steps: tl.tensor) -> None:
    gdc_launch_dependents()
    offsets = tl.arange(0, 1024)
    x = tl.load(src + offsets)
    for _ in range(steps):
        x = x * 0.999 + 0.001
    gdc_wait()
    tl.store(out + offsets, x)
