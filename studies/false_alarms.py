"""`make false_alarms`: how often the gate blocks a commit that changes nothing, as Markdown.

Each row is measured in as many processes as the gate's three stages can use, and these are dealt
to the two sides at random. An argument names a file in which to keep the times, or to find them.
"""

import json
import random
import statistics
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from machmeter import contraction_case, copy2d_case, matmul_case, preload
from machmeter.core import Job
from machmeter.gate.stages import Gate
from machmeter.gate.verdicts import Thresholds
from machmeter.implementations import find
from machmeter.results.compare import variation
from machmeter.results.record import Record
from machmeter.results.rows import RowName
from machmeter.runner.jobs import Runner
from studies.markdown import markdown

PROCESSES = 24
DEALS = 1000
SMALL, WIDE = matmul_case(1024, 1024, 1024, "float16"), matmul_case(1024, 768, 3072, "float16")
TCCG = contraction_case("adb,cd->cba", "float16", a=384, b=384, c=24, d=384)
JOBS = (
    Job(case=SMALL, implementation="torch"),
    Job(case=WIDE, implementation="machmeter"),
    Job(case=copy2d_case(4096, 4096, "float32"), implementation="machmeter", cache="cold"),
    Job(case=TCCG, implementation="torch", cache="cold"),
    Job(case=SMALL, implementation="cupy"),
    Job(case=WIDE, implementation="torch", cache="cold", allow_graph=False),
    Job(case=copy2d_case(4097, 4097, "float16"), implementation="torch", cache="cold"),
)


def measure_all() -> list[Record]:
    preload()
    with closing(Runner(find)) as runner:  # each round gets a new worker, as in the gate
        return [
            replace(runner.run(job, job.case.operation, job.implementation), time="measured")
            for _ in range(PROCESSES)
            for job in JOBS
        ]


def verdicts(records: Sequence[Record], factor: float) -> Counter[str]:
    """The gate's own stages judge processes that were measured beforehand."""
    chance, found, deck = random.Random(0), Counter[str](), list[Record]()

    def deal(rows: Sequence[RowName]) -> list[tuple[Record, Record]]:
        base, head = deck.pop(), deck.pop()
        return [(base, replace(head, seconds=factor * (head.seconds or 0)))]

    for _ in range(DEALS):
        deck[:] = chance.sample(records, len(records))
        ((finding, _),) = Gate(Thresholds(), 5).decide([RowName("", ())], deal)
        assert finding
        found[finding.verdict] += 1
        found["blocked"] += bool(finding.faults)
    return found


def report(records: Sequence[Record]) -> None:
    rows = []
    for place, job in enumerate(JOBS):
        own = records[place :: len(JOBS)]
        times = [each.seconds for each in own if each.seconds]
        unchanged, slowed = verdicts(own, 1), verdicts(own, 1.01)
        rows.append(
            [f"{job.case.label} {job.implementation}, {job.cache}",
             "/".join(sorted({str(each.method) for each in own})),
             f"{statistics.median(times) * 1e6:.2f}", f"{statistics.stdev(times) * 1e6:.3f}",
             f"{variation(times):.2%}", *(str(unchanged[each]) for each in ("blocked", "unsure")),
             *(str(slowed[each]) for each in ("slower", "unsure", "same"))]
        )  # fmt: skip
    counts = ["unchanged: blocked", "unsure", "1% slower: slower", "unsure", "same"]
    print(markdown(rows, [f"of {DEALS:,} deals", "method", "µs", "deviation", "CV", *counts]))


def main(kept: Path | None) -> None:
    if kept and kept.exists():
        records = list(map(Record.from_json, json.loads(kept.read_bytes())))
    else:
        records = measure_all()
    if kept:
        kept.write_text(json.dumps([record.to_json() for record in records]), encoding="utf-8")
    report(records)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else None)
