"""`make host_noise`: how well host overheads repeat, and whether the gate sees 5%, as Markdown.

Each round is a new Python, beside busy neighbours: forks of one would share its memory layout, and
agree too well. An argument names a file that keeps each round's records, so that a run resumes.
"""

import functools
import itertools
import json
import multiprocessing
import os
import random
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from machmeter_benchmarks import overhead, plan_cache

from machmeter import Implementation, Stage, measure, preload
from machmeter.core import Call
from machmeter.gate.stages import Gate
from machmeter.gate.thresholds import Thresholds
from machmeter.results.clocks import at_one_pace
from machmeter.results.record import Record
from machmeter.results.rows import RowName
from machmeter.runner.jobs import Runner
from machmeter.runner.worker import isolated
from machmeter.validation.validator import stage_of
from studies.markdown import markdown

SLOWDOWN, ROUNDS, A_SIDE, TRIES = 0.05, 12, 5, 100
SUITES = [each() for each in (overhead.CublasLt, overhead.Enqueue, plan_cache.CublasLt)]
ROWS = {
    f"{type(suite).__module__.rpartition('.')[2]}.{type(suite).__name__} {name}": (
        replace(suite.job(suite.params[0][0], name), own=False),
        suite.by_name[name],
    )
    for suite in SUITES
    for name in suite.params[1]
}
Series = dict[str, list[Record]]


def slowed(real: Implementation, steps: int) -> Implementation:
    """Each call is followed by a loop of so many steps."""

    @contextmanager
    def prepare(*arguments: Any) -> Iterator[Stage]:
        with ExitStack() as undo:
            stage = stage_of(real, real.prepare(*arguments), undo)
            yield replace(stage, call=then_counting(stage.call, steps))

    return replace(real, prepare=prepare)


def then_counting(call: Call, steps: int) -> Call:
    nones = (None,) * steps

    def both() -> None:
        call()
        for _ in nones:
            pass

    return both


def paces_a_step() -> float:
    few, many = (measure(then_counting(int, steps), device="cpu") for steps in (0, 1000))
    return (many.median / (many.pace_seconds or 0) - few.median / (few.pace_seconds or 0)) / 1000


def neighbour(seed: int) -> None:
    """It is busy in spells, with arithmetic and with memory."""
    chance, values = random.Random(seed), np.ones(2**23)
    while True:
        until = time.monotonic() + chance.uniform(0.05, 1)
        while time.monotonic() < until:
            np.sqrt(values, out=values) if seed % 2 else sum(range(10**5))
        time.sleep(chance.uniform(0, 0.3))


def one_round(steps: Mapping[str, int]) -> dict[str, Record]:
    with closing(Runner(lambda row, n: slowed(ROWS[row][1], int(n)))) as runner:
        records = {row: runner.run(ROWS[row][0], row, str(n)) for row, n in steps.items()}
    for row, record in records.items():
        if not record.seconds:
            sys.exit(f"{row}: {record.message}")
    return {row: replace(record, time="measured") for row, record in records.items()}


def measure_all(file: Path) -> tuple[Series, Series]:
    preload()
    none = dict.fromkeys(ROWS, 0)
    if not file.exists():
        step = isolated(paces_a_step, 60)
        steps = {row: round(SLOWDOWN * paces(each) / step) for row, each in one_round(none).items()}
        file.write_text(json.dumps(steps) + "\n", encoding="utf-8")
    steps, *rounds = map(json.loads, file.read_bytes().splitlines())
    with ExitStack() as undo:
        spawn, left = multiprocessing.get_context("spawn"), range(len(rounds), 2 * ROUNDS)
        pythons = {turn: undo.enter_context(ProcessPoolExecutor(1, spawn)) for turn in left}
        wait([each.submit(preload) for each in pythons.values()])
        for seed in range((os.cpu_count() or 2) // 2):
            (busy := multiprocessing.Process(target=neighbour, args=[seed], daemon=True)).start()
            undo.callback(busy.kill)
        for turn, python in pythons.items():
            records = python.submit(one_round, steps if turn % 2 else none).result()
            with file.open("a", encoding="utf-8") as out:
                print(line := json.dumps(records, default=Record.to_json), file=out)
            rounds.append(json.loads(line))
    base, planted = (
        {row: [Record.from_json(each[row]) for each in rounds[side::2]] for row in ROWS}
        for side in (0, 1)
    )
    return base, planted


def paces(record: Record) -> float:
    return (record.seconds or 0) / (record.pace_seconds or 0)


def gates_verdicts(
    base: Sequence[Record], head: Sequence[Record], factor: float = 1
) -> Counter[str]:
    """The head's times are multiplied by the factor. No process serves twice until all have."""
    chance, found = random.Random(0), Counter[str]()

    def deal(decks: list[list[Record]], rows: Sequence[RowName]) -> list[tuple[Record, Record]]:
        for deck, records in zip(decks, (base, head), strict=True):
            deck[:] = deck if deck[1:] else chance.sample(records, len(records))
        old, new = decks[0].pop(), decks[1].pop()
        seconds, average = (factor * (each or 0) for each in (new.seconds, new.average_seconds))
        return [(old, replace(new, seconds=seconds, average_seconds=average))]

    for _ in range(TRIES):
        decks: list[list[Record]] = [[]] * 2 if base is head else [[], []]
        rounds = functools.partial(deal, decks)
        ((finding, _),) = Gate(Thresholds(), A_SIDE).decide([RowName("", ())], rounds)
        found[finding.verdict if finding else ""] += 1
    return found


def report(base: Series, planted: Series) -> str:
    def apart(times: Sequence[float]) -> str:
        pairs = itertools.combinations(times, 2)
        return f"{statistics.median(max(pair) / min(pair) - 1 for pair in pairs):.1%}"

    rows = []
    for row, records in base.items():
        seconds = [each.seconds or 0 for each in records]
        before, after = (statistics.median(map(paces, side[row])) for side in (base, planted))
        unchanged, slower = gates_verdicts(records, records), gates_verdicts(records, planted[row])
        exact = gates_verdicts(records, records, 1 + SLOWDOWN)
        rows.append(
            [row, f"{statistics.median(seconds) * 1e6:.2f}", apart(seconds),
             apart(at_one_pace(records)), f"{after / before - 1:.1%}", str(slower["slower"]),
             str(exact["slower"]), str(unchanged["slower"]), str(unchanged["unsure"])]
        )  # fmt: skip
    by_gate = ["planted", f"found, of {TRIES}", "exactly 5%", "false alarms", "unsure"]
    return markdown(rows, ["row", "µs", "two runs differ by", "at one pace", *by_gate])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(report(*measure_all(Path(sys.argv[1] if sys.argv[1:] else f"{scratch}/rounds"))))
