"""`make targets`: our kernels against the speed that we aim for, as one table in Markdown."""

import argparse
import functools
import re
import statistics
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from machmeter import Suite, preload
from machmeter.gpu.nvml import gpu_is_present
from machmeter.runner.versions import gpu_versions, library_versions
from machmeter.runner.worker import isolated
from studies import target_cases as cases
from studies.kept import kept
from studies.markdown import markdown
from studies.tables import LIMIT, OURS, TIMEOUT_SECONDS, Table, measure_class, over_ours, render

MEAN, BEST = statistics.geometric_mean, "cublaslt-best"


class Target(NamedTuple):
    title: str
    suite: type[Suite]
    peer: str
    summary: Callable[[Sequence[float]], float]
    goal: float
    """This is the least that the peer's time over ours may be."""
    only: str = ""
    """This regular expression picks cases by their labels."""


def targets(shapes: type[Suite]) -> list[Target]:
    return [
        *(
            Target(f"host time, {case.label}", suite, "torch", min, 0.5, case.label)
            for suite in cases.ON_THE_HOST
            for case in suite().cases
        ),
        Target("half-precision matmul, geometric mean", shapes, "torch", MEAN, 1.10),
        Target("the least of those", shapes, "torch", min, 0.88),
        *(
            Target(f"{case.label}, hot", cases.HalfHot, "torch", min, 1.0, case.label)
            for case in cases.HalfHot.cases
        ),
        Target("batched attention scores", cases.Scores, "torch", min, 0.95),
        Target("float8, one scale each", cases.Float8, "torch", MEAN, 1.0, "scales=tensor"),
        Target("float8, scales by row", cases.Float8, "torch", MEAN, 1.0, "scales=row"),
        Target("TCCG in float16", cases.Tccg, "cutensor", MEAN, 2.0, "float16"),
        Target("TCCG in TF32", cases.Tccg, "cutensor", MEAN, 2.0, "tf32"),
        Target("the least of those", cases.Tccg, "cutensor", min, 1.0),
        Target("narrow copies, the least", cases.NarrowCopy, LIMIT, min, 0.85),
        Target("TTC", cases.Ttc, LIMIT, MEAN, 0.96),
    ]


def judge(target: Target, table: Table) -> list[str]:
    """A target is never met by leaving out a case."""
    rows = {label: row for label, row in table.items() if re.search(target.only, label)}

    def figure(peer: str) -> str:
        ratios = over_ours(rows, peer)
        lacking = f" ({len(ratios)} of {len(rows)} cases)" * (len(ratios) < len(rows))
        return f"{target.summary(ratios):.2f}{lacking}" if ratios else ""

    ratios = over_ours(rows, target.peer)
    if not ratios or len(ratios) < len(rows):
        verdict = "incomplete"
    else:
        verdict = "met" if target.summary(ratios) >= target.goal else "missed"
    goal = f"{target.goal:.2f}"
    return [target.title, target.peer, figure(target.peer), figure(BEST), goal, verdict]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="keeps each class's figures")
    parser.add_argument("--held-out", action="store_true", help="the other half of the shapes")
    asked = parser.parse_args()
    if not gpu_is_present():
        parser.error("there is no GPU")
    preload()
    chosen, tables = targets(cases.HeldOutShapes if asked.held_out else cases.TuningShapes), {}
    with tempfile.TemporaryDirectory() as scratch:
        (folder := asked.folder or Path(scratch)).mkdir(parents=True, exist_ok=True)
        print(kept(folder, "versions", lambda: isolated(gpu_versions, 60) | library_versions()))
        for suite in dict.fromkeys(target.suite for target in chosen):
            field = "host_seconds" if suite in cases.ON_THE_HOST else "seconds"
            measure = functools.partial(measure_class, suite(), field)
            in_a_process = functools.partial(isolated, measure, TIMEOUT_SECONDS)
            tables[suite] = kept(folder, suite.__name__, in_a_process)
            print(render(suite.__name__, tables[suite]), flush=True)
    rows = [judge(target, tables[target.suite]) for target in chosen]
    print(markdown(rows, ["", "peer", f"over {OURS}", f"`{BEST}` over {OURS}", "target", ""]))
    sys.exit(any(row[-1] == "incomplete" for row in rows))


if __name__ == "__main__":
    main()
