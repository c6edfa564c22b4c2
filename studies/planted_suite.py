"""Real rows that can be slowed by a known amount, for the studies of the gate."""

import itertools
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from machmeter import (
    Case,
    Implementation,
    Suite,
    Unavailable,
    contraction_case,
    copy2d_case,
    load,
    matmul_case,
    measure,
    preload,
)
from machmeter.core import Call
from machmeter.gpu.torch_private import spin as spin_for
from machmeter.implementations import find

preload()
SHORTEST_SPIN_SECONDS = 2e-6  # much of a shorter one would hide in the tail of the kernel before
SPIN_CYCLES = 20_000
# The extra seconds of each row, the spinning kernel's calibration, and any "unused bytes".
Plant = dict[str, float]
PLANT: Plant = {}
SLOWED = {"1024x1024x1024-float16-NN machmeter": 1e-7, "4096x4096-float32-row machmeter": 7e-7}
_unused: list[torch.Tensor] = []


def calibrate_spin() -> Plant:
    empty = measure(lambda: spin_for(0)).median
    return {
        "empty": empty,
        "hertz": SPIN_CYCLES / (measure(lambda: spin_for(SPIN_CYCLES)).median - empty),
    }


def add_to(project: Path) -> None:
    (folder := project / "benchmarks").mkdir(exist_ok=True)
    (folder / "__init__.py").touch()
    shutil.copy(__file__, folder / "planted.py")


def write_plant(project: Path, plant: Plant) -> None:
    (project / "kernels/machmeter_kernels/plant.py").write_text(f"plant = lambda: {plant}\n")


def _plant() -> Any:
    """It comes from the commit's plant.py, if there is one."""
    try:
        return load("machmeter_kernels.plant", "plant")()
    except Unavailable:
        return PLANT


def plantable(operation: str, name: str) -> Implementation:
    """The implementation, with a spinning kernel after some calls if the commit asks for it."""
    real = find(operation, name)
    prepared: list[Any] = []

    @contextmanager
    def prepare(case: Case, *arrays: Any) -> Iterator[Call]:
        plant, laps = _plant(), itertools.count()
        if not prepared:
            size = int(plant.get("unused bytes", 0))
            _unused.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
        call: Any = real.prepare(case, *arrays)
        # In a cold run, the first set of buffers pays for all.
        extra = 0 if prepared else plant.get(f"{case.label} {name}", 0)

        def slowed() -> None:
            call()
            period = 1  # a power of two, so that it divides the laps of a sample
            while (spin := extra * len(prepared) * period) < SHORTEST_SPIN_SECONDS:
                period *= 2
            if next(laps) % period == 0:
                spin_for(int((spin - plant["empty"]) * plant["hertz"]))

        prepared.append(call)
        try:
            yield slowed if extra else call
        finally:
            prepared.pop()

    return replace(real, prepare=prepare)


class MatmulHot(Suite):
    implementations = (plantable("matmul", "torch"), plantable("matmul", "machmeter"))
    cases = (
        matmul_case(1024, 1024, 1024, "float16"),
        matmul_case(1024, 768, 3072, "tf32", "NT"),
        matmul_case(4096, 4096, 4096, "float16"),
        matmul_case(2048, 2048, 2048, "float32"),
    )


class TracedHot(Suite):
    implementations = (plantable("matmul", "cupy"),)
    cases = (matmul_case(1024, 1024, 1024, "float16"),)


class TracedCold(Suite):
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


SUITES = (MatmulHot, TracedHot, TracedCold, CopyCold, ContractionCold)
