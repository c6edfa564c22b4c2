"""The cases of `make targets`. asv does not track them."""

import csv
from pathlib import Path

from benchmarks import llama3
from benchmarks.copy2d import LAYOUTS
from benchmarks.matmul import HIDET_SHAPES
from machmeter_benchmarks import workloads

from machmeter import Case, Suite, copy2d_case, matmul_case
from studies.kernel_cases import Cold

WITH_THE_BEST = ("torch", "cublaslt-best", "machmeter")


def shapes_in(name: str) -> list[Case]:
    """Unlike `read_cases`, this keeps in each label the model or the kind that it comes from."""
    with Path(__file__).with_name("shapes").joinpath(name).open() as file:
        _, *rows = csv.reader(file)
    return [
        matmul_case(int(m), int(k), int(n), dtype, layout, batch=int(batch), name=source)
        for source, batch, m, k, n, layout, dtype in rows
    ]


class TuningShapes(Cold):
    implementations = WITH_THE_BEST
    cases = shapes_in("tuning.csv")


class HeldOutShapes(Cold):
    """Never choose a rule by these."""

    implementations = WITH_THE_BEST
    cases = shapes_in("held_out.csv")


class HalfHot(Suite):
    implementations = WITH_THE_BEST
    cases = tuple(matmul_case(*shape, "float16") for shape in HIDET_SHAPES)


class Scores(Cold):
    implementations = WITH_THE_BEST
    cases = workloads.Batched.cases[:1]


class Float8(Cold):
    cases = tuple(
        case
        for scales in ("tensor", "row")
        for tokens in (32, 2048)
        for case in llama3.layers("8b", tokens, "float8_e4m3", scales)
    )


class Tccg(Cold):
    implementations = ("cutensor", "machmeter")
    cases = workloads.Tccg.cases


class Ttc(Cold):
    implementations = ("machmeter",)
    cases = workloads.Ttc.cases


class NarrowCopy(Cold):
    cases = tuple(
        copy2d_case(*shape, precision, layout)
        for shape in ((262144, 72), (72, 262144), (1048576, 24), (131072, 200))
        for precision in ("float32", "float16")
        for layout in (*LAYOUTS, "column-pitched")
    )


class MatmulOnTheHost(Cold):
    cases = tuple(matmul_case(side, side, side, "float16") for side in (1024, 1023))


class CopyOnTheHost(Cold):
    cases = (copy2d_case(4096, 4096, "float16", "transposing"),)


ON_THE_HOST = (MatmulOnTheHost, CopyOnTheHost)
