"""`make sensitivity`: noise across processes, false alarms and a planted 1%, as Markdown.

Each round is a new worker, as in the gate. The rounds are dealt to two sides at random, and the
gate's own stages judge them. An argument names a file in which to keep the records, or find them.
"""

import itertools
import json
import random
import statistics
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from machmeter import Implementation, judge
from machmeter.core import Method
from machmeter.gate.stages import Gate
from machmeter.gate.thresholds import Thresholds
from machmeter.results.clocks import Levelled, at_one_clock
from machmeter.results.compare import variation
from machmeter.results.record import Record
from machmeter.results.rows import RowName
from machmeter.runner.jobs import Runner
from machmeter.runner.worker import isolated
from studies import planted_suite
from studies.markdown import markdown

SLOWDOWN, A_SIDE = 0.01, 5
UNCHANGED_ROUNDS = 14  # what the gate uses up to its first planned look
DEALS = 1000
SUITES = {each.__name__: each() for each in planted_suite.SUITES}
Series = dict[str, list[Record]]  # a record for each round, by class, case and implementation


class Totals(NamedTuple):
    found: float
    """This is the share of planted slowdowns that are found in graph rows."""
    false_alarms: int
    trials: int


def measure_rounds(rounds: int, plant: planted_suite.Plant) -> Series:
    def find(suite: str, name: str) -> Implementation:
        planted_suite.PLANT.update(plant)
        return SUITES[suite].by_name[name]

    rows = [(n, *row) for n, suite in SUITES.items() for row in itertools.product(*suite.params)]
    series = defaultdict(list)
    with closing(Runner(find)) as runner:
        for _, (suite, case, name) in itertools.product(range(rounds), rows):
            if not (record := runner.run(SUITES[suite].job(case, name), suite, name)).seconds:
                sys.exit(f"{suite} {case} {name}: {record.message}")
            series[f"{suite} {case} {name}"].append(replace(record, time="measured"))
    return series


def measure_all(kept: Path | None) -> tuple[Series, Series]:
    if kept and kept.exists():
        base, planted = (
            {name: list(map(Record.from_json, records)) for name, records in side.items()}
            for side in json.loads(kept.read_bytes())
        )
        return base, planted
    base = measure_rounds(UNCHANGED_ROUNDS, {})
    usual = {name: statistics.median(times(records)) for name, records in base.items()}
    extra = {name.partition(" ")[2]: SLOWDOWN * seconds for name, seconds in usual.items()}
    spin = isolated(planted_suite.calibrate_spin, 60)
    # The spin overlaps some kernels' tails and delays others, so two rounds correct its length.
    for weight in (1, 0.5):
        for name, records in measure_rounds(1, extra | spin).items():
            before, (after,), _ = at_one_clock(base[name], records)
            row = name.partition(" ")[2]
            lacking = (1 + SLOWDOWN) * statistics.median(before) - after
            extra[row] = max(extra[row] + weight * lacking, extra[row] / 2)
    planted = measure_rounds(A_SIDE, extra | spin)
    if kept:
        kept.write_text(json.dumps([base, planted], default=Record.to_json), encoding="utf-8")
    return base, planted


def times(records: Sequence[Record]) -> list[float]:
    return [each.seconds for each in records if each.seconds]


def gates_verdicts(records: Sequence[Record], factor: float) -> Counter[str]:
    """The head's times are multiplied by the factor."""
    chance, found, deck = random.Random(0), Counter[str](), list[Record]()

    def deal(rows: Sequence[RowName]) -> list[tuple[Record, Record]]:
        deck[:] = deck or chance.sample(records, len(records))
        base, head = deck.pop(), deck.pop()
        return [(base, replace(head, seconds=factor * (head.seconds or 0)))]

    for _ in range(DEALS):
        deck.clear()
        ((finding, _),) = Gate(Thresholds(), A_SIDE).decide([RowName("", ())], deal)
        assert finding
        found.update([finding.verdict, *["blocked"] * bool(finding.faults)])
    return found


def halves(records: Sequence[Record]) -> Iterator[tuple[list[Record], list[Record]]]:
    chance = random.Random(0)
    for _ in range(DEALS):
        dealt = chance.sample(records, 2 * A_SIDE)
        yield dealt[:A_SIDE], dealt[A_SIDE:]


def is_slower(sides: Levelled, method: Method) -> bool:
    return judge(sides.base, sides.head, SLOWDOWN, method, doubt=sides.doubt).outcome == "slower"


def report(base: Series, planted: Series) -> Totals:
    rows, found, alarms = [], [], 0
    with ProcessPoolExecutor() as pool:  # each row takes a minute
        by_row = {
            name: pool.map(gates_verdicts, [base[name]] * 2, (1, 1 + SLOWDOWN)) for name in planted
        }
    for name, records in planted.items():
        (before, after, _), method = at_one_clock(base[name], records), records[0].method or "host"
        dealt = (at_one_clock(half, records) for half, _ in halves(base[name]))
        share = statistics.fmean(is_slower(sides, method) for sides in dealt)
        found += [share] * (method == "graph")
        unchanged, slowed = by_row[name]
        alarms += unchanged["blocked"]
        rows.append(
            [name, method, f"{statistics.median(before) * 1e6:.2f}",
             f"{variation(times(base[name])):.2%}", f"{variation(before):.2%}",
             f"{judge(before, after).change:.2%}", f"{share:.0%}", str(unchanged["blocked"]),
             str(unchanged["unsure"]), str(slowed["slower"]), str(slowed["same"])]
        )  # fmt: skip
    by_gate = ["unchanged: blocked", "unsure", "exactly 1%: slower", "same"]
    figures = ["µs", "CV", "CV at one clock", "planted", "found"]
    print(markdown(rows, ["device time", "method", *figures, *by_gate]))
    return Totals(statistics.fmean(found), alarms, DEALS * len(planted))


if __name__ == "__main__":
    print(report(*measure_all(Path(sys.argv[1]) if sys.argv[1:] else None)))
