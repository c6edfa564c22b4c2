"""Tensor contractions.

The TCCG cases, with their published C-A-B names, are from Springer and Bientinesi, "Design of a
High-Performance GEMM-like Tensor-Tensor Multiplication", ACM TOMS 44(3), 2018.
"""

from machmeter.asv_glue.suite import Suite
from machmeter.core import Case
from machmeter.operations import contraction_case

EIGEN_SHAPES = (
    (256, 256, 256),
    (512, 512, 512),
    (1024, 1024, 1024),
    (2048, 2048, 2048),
    (4096, 64, 4096),
)


def eigen(m: int, k: int, n: int, precision: str) -> Case:
    """Column-major C = A·B. Reversing each term gives the same memory in row-major order."""
    return contraction_case("km,nk->nm", precision, name=f"{m}x{k}x{n}", m=m, k=k, n=n)


def tccg(name: str, precision: str, **extents: int) -> Case:
    c, a, b = (term[::-1] for term in name.split("-"))  # published in column-major order
    return contraction_case(f"{a},{b}->{c}", precision, name=name, **extents)


class EigenHot(Suite):
    implementations = ("torch", "cupy", "machmeter")
    cases = tuple(eigen(*shape, p) for shape in EIGEN_SHAPES for p in ("float32", "float64"))


class TccgCold(Suite):
    cache = "cold"
    implementations = ("torch", "cupy", "machmeter")
    cases = (
        tccg("abc-bda-dc", "float16", a=384, b=384, c=24, d=384),  # InTensLi
        tccg("abcde-efbad-cf", "float16", a=48, b=36, c=24, d=36, e=48, f=36),  # InTensLi
        tccg("abcd-ea-ebcd", "float16", a=96, b=84, c=84, d=84, e=96),  # AO2MO
        tccg("ab-acd-dbc", "float16", a=384, b=376, c=376, d=384),  # CCSD
        tccg("abc-acd-db", "float16", a=384, b=376, c=376, d=384),  # CCSD
        tccg("abcdef-dega-gfbc", "float16", a=24, b=20, c=20, d=24, e=20, f=20, g=24),  # CCSD(T)
    )


class Cpu(Suite):
    device = "cpu"
    implementations = ("torch", "numpy")
    cases = (
        eigen(256, 256, 256, "float32"),
        eigen(256, 256, 256, "float64"),
        # One of each TCCG group, at extents that suit a CPU.
        contraction_case("adb,cd->cba", "float32", a=64, b=64, c=24, d=64),
        contraction_case("ae,dcbe->dcba", "float32", a=24, b=20, c=20, d=20, e=24),
        contraction_case("dca,cbd->ba", "float32", a=64, b=56, c=56, d=64),
        contraction_case("aged,cbfg->fedcba", "float32", a=8, b=6, c=6, d=8, e=6, f=6, g=24),
    )
