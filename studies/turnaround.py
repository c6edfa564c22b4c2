"""`make turnaround`: how long a run and a gate take, and how steady warm workers are, as Markdown.

It works in a clone of HEAD. An argument names a folder in which to keep the clone and each step's
figures, so that a run resumes. Each figure is printed as soon as it is known.
"""

import functools
import itertools
import json
import random
import re
import statistics
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from machmeter.cli.bench.families import suites
from machmeter.core.catalogue import catalogue
from machmeter.results.commits import git
from machmeter.results.store import Store
from machmeter.runner.jobs import Runner
from machmeter.runner.versions import gpu_versions
from machmeter.runner.worker import isolated
from studies import planted_suite
from studies.kept import kept
from studies.scratch_projects import machmeter

ROOT = Path(__file__).resolve().parent.parent
SUITES = {name: each() for name, each in suites().items() if re.search(catalogue().core_set, name)}
GATES_ROWS = r"planted\.(MatmulHot.*(float16|tf32).*machmeter|CopyCold|ContractionCold.*machmeter)"
Row = Sequence[str]  # the class, the case and the implementation
Times = dict[str, tuple[float, float]]  # each row's seconds, and the SMs' clock
UNUSED = {"unused bytes": 37_000_000.0}
CLOSE = 0.005
ONE_CLOCK_MHZ = 10  # its steps are of 15


def graph_times(rows: Sequence[Row], *, each_alone: bool) -> Times:
    times = {}
    with closing(
        Runner(lambda suite, name: SUITES[suite].by_name[name], isolated=each_alone)
    ) as runner:
        for suite, case, name in rows:
            if (record := runner.run(SUITES[suite].job(case, name), suite, name)).has_failed:
                sys.exit(f"{suite} {case} {name}: {record.message}")
            if record.method == "graph" and record.seconds and record.clock_mhz:
                times[f"{suite} {case} {name}"] = record.seconds, record.clock_mhz
    return times


def shuffled_times() -> Times:
    on_gpu = {name: each for name, each in SUITES.items() if each.device == "cuda"}
    rows = [(name, *row) for name, s in on_gpu.items() for row in itertools.product(*s.params)]
    return graph_times(random.Random(0).sample(rows, len(rows)), each_alone=False)


def core_set(clone: Path) -> tuple[float, dict[str, float]]:
    """Its seconds, and the time of each row that the GPU's clock gave."""
    arrivals = Store(clone / ".asv/results").follow()
    if (ran := machmeter(clone, "run", "HEAD^!")).status:
        sys.exit("the run had failures")
    timed = (each for each in arrivals() if each.method != "host")
    return ran.seconds, {" ".join(each.job.key): each.seconds for each in timed if each.seconds}


def gate(clone: Path, plant: planted_suite.Plant) -> str:
    """Judges an uncommitted file that has the rows slow down, or allocate what they never use."""
    planted_suite.add_to(clone)
    planted_suite.write_plant(clone, plant)
    ran = machmeter(clone, "gate", "-b", GATES_ROWS, "--format=json")
    verdicts = Counter(each["verdict"] for each in json.loads(ran.output))
    return f"{ran.seconds:.0f} s; " + ", ".join(f"{n} {name}" for name, n in verdicts.items())


def figures(folder: Path) -> Iterator[tuple[str, str]]:
    step = functools.partial(kept, folder)
    if not (clone := folder / "clone").exists():
        git(ROOT, "clone", ".", str(clone))
    yield "the machine", str(step("versions", lambda: isolated(gpu_versions, 60)))
    runs = []
    for which in ("first", "second"):
        seconds, times = step(which, functools.partial(core_set, clone))
        runs.append(times)
        yield f"the core set's {which} run", f"{seconds:.0f} s"
    ratios = [runs[1][row] / runs[0][row] for row in runs[0].keys() & runs[1].keys()]
    yield "device rows that repeat within 0.5%", _share([abs(x - 1) <= CLOSE for x in ratios])

    spin = step("spin", lambda: isolated(planted_suite.calibrate_spin, 60))
    plants = {"an unused allocation": UNUSED, "two rows slowed": planted_suite.SLOWED | spin}
    for title, plant in plants.items():
        for when in ("with the head's build", "once both sides are built"):
            name = f"the gate on {title}, {when}"
            yield name, step(name, functools.partial(gate, clone, plant))

    shuffled = step("shuffled", shuffled_times)
    alone = step("alone", lambda: graph_times([row.split() for row in shuffled], each_alone=True))
    apart = sorted((abs(shuffled[row][0] / alone[row][0] - 1), row) for row in alone)
    close = {row: share <= CLOSE for share, row in apart}
    same_clock = [row for row in alone if abs(shuffled[row][1] - alone[row][1]) < ONE_CLOCK_MHZ]
    yield "shuffled graph rows within 0.5% of their own process", _share([*close.values()])
    yield "the worst such row", f"{apart[-1][0]:.1%}, {apart[-1][1]}"
    yield "within 0.5%, of those with one clock", _share([close[row] for row in same_clock])


def _share(answers: Sequence[bool]) -> str:
    return f"{statistics.fmean(answers):.1%} of {len(answers)}" if answers else "none"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        (chosen := Path(sys.argv[1] if sys.argv[1:] else scratch).resolve()).mkdir(exist_ok=True)
        print("| | Measured |\n|---|--:|")
        for title, figure in figures(chosen):
            print(f"| {title} | {figure} |", flush=True)
