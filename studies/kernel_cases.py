"""Cold cases for judging our kernels, beside the suite's workloads. asv does not track them."""

from collections.abc import Sequence
from typing import ClassVar

from benchmarks.contraction import EIGEN_SHAPES
from benchmarks.copy2d import LAYOUTS
from benchmarks.matmul import HIDET_SHAPES

from machmeter import Suite, contraction_case, copy2d_case, matmul_case, transpose_case

HALVES = ("float16", "bfloat16")


class Cold(Suite):
    cache = "cold"
    implementations: ClassVar[Sequence[str]] = ("torch", "machmeter")


class Copy(Cold):
    cases = tuple(
        copy2d_case(side, side, precision, layout)
        for side in (4096, 4097, 8192)
        for precision in ("float32", "float16")
        for layout in LAYOUTS
    )


class Half(Cold):
    cases = tuple(
        matmul_case(m, k, n, precision)
        for precision in HALVES
        for m, k, n in dict.fromkeys((*HIDET_SHAPES, *EIGEN_SHAPES))
    )


class Unaligned(Cold):
    cases = tuple(
        matmul_case(*shape, "float16")
        for shape in ((1023, 1023, 1023), (777, 1501, 1999), (2047, 2049, 2051), (4095, 511, 1025))
    )


class Tf32(Cold):
    implementations = ("torch", "hidet-space1", "hidet-space2", "machmeter")
    cases = tuple(matmul_case(*shape, "tf32") for shape in HIDET_SHAPES)


class Wide(Cold):
    implementations = ("torch", "eigen", "machmeter")
    cases = tuple(matmul_case(*shape, p) for shape in EIGEN_SHAPES for p in ("float32", "float64"))


# The next three classes show whether the rules hold away from the suite's extents.
class OtherProducts(Cold):
    cases = (
        matmul_case(8, 3584, 18944, "bfloat16", "NT"),
        matmul_case(24, 11008, 4096, "float16", "NT"),
        matmul_case(640, 1280, 1920, "float16"),
        matmul_case(3072, 5120, 13824, "bfloat16", "NT"),
        matmul_case(2560, 2560, 2560, "float16", "TN"),
        matmul_case(1536, 2048, 1280, "tf32"),
    )


class OtherContractions(Cold):
    implementations = ("torch", "cutensor", "machmeter")
    cases = tuple(
        contraction_case(equation, precision, name="", **extents)
        for precision in ("float16", "tf32")
        for equation, extents in (
            ("adb,cd->cba", dict(a=320, b=448, c=32, d=256)),
            ("dcbe,ae->dcba", dict(a=64, b=72, c=88, d=104, e=80)),
            ("deac,bd->ecba", dict(a=80, b=16, c=72, d=112, e=64)),
            ("aged,cbfg->fedcba", dict(a=16, b=24, c=16, d=32, e=16, f=24, g=16)),
            ("fbea,cdfe->dcba", dict(a=64, b=72, c=56, d=64, e=64, f=48)),
        )
    )


class OtherTransposes(Cold):
    implementations = ("torch", "cutensor", "machmeter")
    cases = (
        transpose_case("abc->cab", "float32", a=500, b=300, c=280),
        transpose_case("abcd->acdb", "float32", a=64, b=256, c=56, d=56),
        transpose_case("abcd->acbd", "float32", a=16, b=2048, c=24, d=64),
        transpose_case("abcde->dbeac", "float32", a=40, b=18, c=60, d=22, e=44),
    )


CLASSES = {f"ours.{each.__name__}": each for each in Cold.__subclasses__()}
