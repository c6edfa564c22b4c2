"""The asv suite of the sensitivity study: real rows, which a commit's plant.py can slow down."""

import itertools
from dataclasses import replace
from typing import Any

from machmeter import (
    Case,
    Implementation,
    Suite,
    contraction_case,
    copy2d_case,
    load,
    matmul_case,
    preload,
)
from machmeter.core import Call
from machmeter.gpu.torch_private import spin as spin_for
from machmeter.implementations import cublaslt_steps, find

preload()
SHORTEST_SPIN_SECONDS = 1e-6  # an empty kernel takes half of this


def plantable(operation: str, name: str) -> Implementation:
    """The implementation, with a spinning kernel after some calls if the commit asks for it."""
    real = find(operation, name)
    prepared: list[Any] = []

    def prepare(case: Case, *arrays: Any) -> Call:
        call: Any = real.prepare(case, *arrays)
        prepared.append(call)
        plant: Any = load("machmeter_kernels.plant", "plant")()
        extra = plant["seconds"].get(f"{case.label} {name}", 0)
        if not extra or len(prepared) > 1:  # in a cold run, the first set of buffers pays for all
            return call  # type: ignore[no-any-return]
        laps = itertools.count()

        def slowed() -> None:
            call()
            period = 1  # a power of two, so that it divides the laps of a sample
            while (spin := extra * len(prepared) * period) < SHORTEST_SPIN_SECONDS:
                period *= 2
            if next(laps) % period == 0:
                spin_for(int((spin - plant["empty"]) * plant["hertz"]))

        return slowed

    return replace(real, prepare=prepare)


class MatmulHot(Suite):
    implementations = (plantable("matmul", "torch"), plantable("matmul", "machmeter"))
    cases = (
        matmul_case(1024, 1024, 1024, "float16"),
        matmul_case(1024, 768, 3072, "tf32", "NT"),
        matmul_case(4096, 4096, 4096, "float16"),
        matmul_case(2048, 2048, 2048, "float32"),
    )


class GatedHot(Suite):
    implementations = (plantable("matmul", "cupy"),)
    cases = (matmul_case(1024, 1024, 1024, "float16"),)


class GatedCold(Suite):
    cache = "cold"
    allow_graph = False
    implementations = (plantable("matmul", "torch"),)
    cases = (matmul_case(1024, 768, 3072, "float16"),)


class CopyCold(Suite):
    cache = "cold"
    implementations = (plantable("copy2d", "cupy"), plantable("copy2d", "machmeter"))
    cases = (
        copy2d_case(4096, 4096, "float32", "row"),
        copy2d_case(4097, 4097, "float16", "transposing"),
    )


class ContractionCold(Suite):
    cache = "cold"
    implementations = (plantable("contraction", "torch"), plantable("contraction", "machmeter"))
    cases = (contraction_case("adb,cd->cba", "float16", a=384, b=384, c=24, d=384),)


class HostOverhead(Suite):
    overhead = True
    implementations = (cublaslt_steps.HEURISTIC, "torch")
    cases = (matmul_case(1024, 1024, 512, "float16"),)


class HostCpu(Suite):
    device = "cpu"
    implementations = ("torch", "numpy")
    cases = (matmul_case(256, 256, 256, "float32"),)
