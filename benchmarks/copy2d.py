"""Strided matrix copies. 4096² is the size in Triton's own copy benchmark; 4097² is unaligned."""

from machmeter import Suite, copy2d_case

LAYOUTS = ("row", "column", "pitched", "transposing")


class GpuCold(Suite):
    cache = "cold"
    implementations = ("torch", "cupy", "memcpy2d", "triton32", "machmeter")
    cases = tuple(
        copy2d_case(side, side, precision, layout)
        for side in (4096, 4097)
        for precision in ("float32", "float16")
        for layout in LAYOUTS
    )


class Cpu(Suite):
    device = "cpu"
    implementations = ("torch", "numpy")
    cases = (
        *(copy2d_case(512, 512, "float32", layout) for layout in LAYOUTS),
        copy2d_case(513, 513, "float16", "transposing"),
    )
