"""A class for asv to track. Put it in `benchmarks/`."""

import machmeter


class Decode(machmeter.Suite):
    device = "cpu"  # leave this out for the GPU
    implementations = ("torch", "numpy")
    cases = (machmeter.matmul_case(16, 256, 256, "float32", "NT"),)
