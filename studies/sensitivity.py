"""`make sensitivity`: noise across processes, false alarms and a planted 1%, through real asv.

A temporary repository gets two commits: the working tree's kernels, and the same with 1% of extra
device work in every row. The argument is the number of processes on each side of a comparison.
"""

import itertools
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import machmeter
from machmeter import judge
from machmeter.asv_glue.project import ASV, register_machine
from machmeter.core import Method
from machmeter.gpu import torch_private
from machmeter.results.compare import variation
from machmeter.results.store import Store
from machmeter.runner.worker import isolated
from studies.markdown import markdown

ROOT = Path(__file__).resolve().parent.parent
SLOWDOWN = 0.01
SPIN_CYCLES = 20_000
Series = dict[str, list[float]]  # one median a process, by class, case and implementation


def calibrate_spin() -> dict[str, float]:
    empty = machmeter.measure(lambda: torch_private.spin(0)).median
    spin = machmeter.measure(lambda: torch_private.spin(SPIN_CYCLES)).median
    return {"empty": empty, "hertz": SPIN_CYCLES / (spin - empty)}


def make_repository(root: Path) -> None:
    shutil.copytree(ROOT / "kernels", root / "kernels", ignore=shutil.ignore_patterns("build"))
    shutil.copy(ROOT / "asv.conf.json", root)
    (root / "benchmarks").mkdir()
    (root / "benchmarks" / "__init__.py").touch()
    shutil.copy(ROOT / "studies" / "planted_suite.py", root / "benchmarks" / "planted.py")
    subprocess.run(["git", "init", "--quiet"], cwd=root, check=True)


def run_commit(root: Path, plant: object, rounds: int, selection: str) -> Series:
    def git(*arguments: str) -> str:
        identity = ["-c", "user.name=machmeter", "-c", "user.email=machmeter@example.com"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=root, text=True).strip()

    source = f"def plant():\n    return {json.dumps(plant)}\n"
    (root / "kernels" / "machmeter_kernels" / "plant.py").write_text(source)
    git("add", "kernels")
    git("commit", "--quiet", "--no-gpg-sign", "-m", "Plant")
    command = [*ASV, "run", "--record-samples", "-a", f"rounds={rounds}", "-b", selection, "HEAD^!"]
    subprocess.run(command, cwd=root, check=True, stdout=sys.stderr)

    head = git("rev-parse", "HEAD")
    store, series = Store(root / ".asv" / "results"), defaultdict(list)
    for record in store.records(store.record_names(head)):
        benchmark, case, name = record.job.key
        series[f"{benchmark.split('.')[1]} {case} {name}"].append(statistics.median(record.samples))
    print(json.dumps(series), file=sys.stderr)
    return series


def splits(times: Sequence[float]) -> Iterator[tuple[list[float], list[float]]]:
    """Every way to deal the processes into a base and a head of equal size."""
    for chosen in itertools.combinations(range(len(times)), len(times) // 2):
        yield [times[i] for i in chosen], [t for i, t in enumerate(times) if i not in chosen]


def count_slower(name: str, pairs: Iterable[tuple[Sequence[float], Sequence[float]]]) -> int:
    method: Method = "gated" if name.startswith("Gated") else "graph"
    return sum(judge(*pair, SLOWDOWN, method).outcome == "slower" for pair in pairs)


def report(base: Series, planted: Series) -> None:
    rows, found, alarms, comparisons = [], [], 0, 0
    for name, head in planted.items():
        pairs = list(splits(base[name]))
        hits = count_slower(name, ((half, head) for half, _ in pairs))
        scaled = count_slower(
            name, ((half, [t * (1 + SLOWDOWN) for t in other]) for half, other in pairs)
        )
        found.append((hits / len(pairs), scaled / len(pairs)))
        alarms += (own_alarms := count_slower(name, pairs))
        comparisons += len(pairs)
        rows.append(
            [name, f"{statistics.median(base[name]) * 1e6:.2f}", f"{variation(base[name]):.2%}",
             str(own_alarms), f"{judge(base[name], head).change:.2%}",
             *(f"{share:.0%}" for share in found[-1])]
        )  # fmt: skip
    headings = ["µs", "CV", "false alarms", "planted", "found", "found at exactly 1%"]
    print(markdown(rows, ["device time", *headings]))
    noise = [variation(base[name]) for name in planted]
    real, exact = map(statistics.fmean, zip(*found, strict=True))
    print(f"\nCV: median {statistics.median(noise):.2%}, worst {max(noise):.2%}.")
    print(f"False alarms: {alarms} in {comparisons} comparisons.")
    print(f"Found: {real:.1%} of planted slowdowns, and {exact:.1%} at exactly 1%.")

    rows = []
    for name in sorted(base.keys() - planted.keys()):
        times = base[name]
        # Half the threshold must exceed any difference that chance made between two halves.
        needed = 2 * max(judge(*pair).change for pair in splits(times))
        median = statistics.median(times)
        rows.append([name, f"{median * 1e6:.2f}", f"{variation(times):.2%}", f"{needed:.0%}"])
    print(markdown(rows, ["host clock", "µs", "CV", "threshold needed"]))


def main(processes: int) -> None:
    register_machine()
    spin = isolated(calibrate_spin, timeout=60)
    with tempfile.TemporaryDirectory() as folder:
        make_repository(root := Path(folder))
        base = run_commit(root, {"seconds": {}}, 2 * processes, selection=".")
        extra = {name.partition(" ")[2]: SLOWDOWN * statistics.median(base[name]) for name in base}
        planted = run_commit(root, {"seconds": extra, **spin}, processes, selection="Hot|Cold")
    report(base, planted)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5)
