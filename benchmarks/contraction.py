"""Tensor contractions: Eigen's matmuls, and a few of TCCG's cases."""

from machmeter import Case, Suite, contraction_case

from .tccg import tccg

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


EIGEN_CASES = tuple(eigen(*shape, p) for shape in EIGEN_SHAPES for p in ("float32", "float64"))


class EigenHot(Suite):
    implementations = ("torch", "cupy", "machmeter")
    cases = EIGEN_CASES


class TccgCold(Suite):
    cache = "cold"
    implementations = ("torch", "cupy", "machmeter")
    cases = (
        tccg("abc-bda-dc", "float16"),  # InTensLi
        tccg("abcde-efbad-cf", "float16"),  # InTensLi
        tccg("abcd-ea-ebcd", "float16"),  # AO2MO
        tccg("ab-acd-dbc", "float16"),  # CCSD
        tccg("abc-acd-db", "float16"),  # CCSD
        tccg("abcdef-dega-gfbc", "float16"),  # CCSD(T)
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
