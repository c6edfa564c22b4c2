"""Runs each pair of a case and an implementation in a process of its own, and makes its row."""

import dataclasses
import functools
import math
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from machmeter import ceilings
from machmeter.cli.loading import load_files
from machmeter.cli.request import SET_UP_SECONDS, Request
from machmeter.core import Case, Measurement
from machmeter.errors import BadInput, Failed, ImpossibleRate, TooLarge, Unavailable, WrongResult
from machmeter.isolation import isolated
from machmeter.libraries import preload
from machmeter.operations import OPERATIONS
from machmeter.report.rows import Row
from machmeter.timing.workload import Iterations
from machmeter.trial import Trial


def run(request: Request) -> Iterator[Row]:
    if request.device == "cuda":
        preload()
    family, console = request.family, Console(stderr=True)
    # No refresh thread: a fork could copy one of its locks while it is held.
    with Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=console,
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=not console.is_terminal,
    ) as progress:
        task = progress.add_task("", total=len(request.cases) * len(request.names))
        for case in request.cases:
            progress.update(task, description=case.label, refresh=True)
            row_of = functools.cache(functools.partial(_measure, request, case))
            for name in request.names:
                row = row_of(name, family.allow_graph)
                if not family.overhead:
                    row = _with_rates(_with_ratio(row, row_of, family.vendor), case)
                progress.update(task, advance=1, refresh=True)
                yield row


def exit_status(rows: Sequence[Row]) -> int:
    failures = [row for row in rows if row.status in ("wrong", "error")]
    if any("too large" not in row.flags for row in failures):
        return 1
    return 2 if failures else 0


def _measure(request: Request, case: Case, name: str, allow_graph: bool) -> Row:
    def in_process() -> Measurement:
        load_files(request.files)
        chosen, overhead = request.family.implementation(name), request.family.overhead
        trial = Trial(case, chosen, device=request.device, cache=request.cache, overhead=overhead)
        with closing(trial):
            iterations = Iterations(*request.counts.of_step(name)) if overhead else None
            return trial.measure(allow_graph=allow_graph, iterations=iterations)

    row = functools.partial(Row, case.operation, case.label, name, request.device, request.cache)
    try:
        measurement = isolated(in_process, request.timeout + request.build_seconds.get(name, 0))
    except Unavailable as absent:
        return row("skipped", message=str(absent))
    except WrongResult as wrong:
        return row("wrong", message=str(wrong))
    except TooLarge as refusal:
        return row("error", message=str(refusal), flags=("too large",))
    except ImpossibleRate as refusal:
        return row("error", message=str(refusal), flags=("above peak",))
    except (Failed, BadInput) as failure:
        return row("error", message=str(failure))
    return row(
        "ok",
        seconds=measurement.median,
        spread=measurement.spread,
        error=measurement.error,
        method=measurement.method,
        flags=measurement.flags,
        mean_seconds=statistics.fmean(measurement.samples),
        best_seconds=min(measurement.samples),
        details=measurement.details,
    )


def _with_ratio(row: Row, row_of: Callable[[str, bool], Row], vendor_name: str) -> Row:
    if row.seconds is None or not vendor_name:
        return row
    vendor = row_of(vendor_name, row.method != "gated")
    if vendor.seconds is None or vendor.method != row.method:  # each has a bias of its own
        return row
    return dataclasses.replace(row, vendor_ratio=vendor.seconds / row.seconds)


def _with_rates(row: Row, case: Case) -> Row:
    if (seconds := row.seconds) is None:
        return row
    operation = OPERATIONS[case.operation]
    flops, moved = operation.flops(case), operation.bytes_moved(case)
    row = dataclasses.replace(
        row, tflops=flops / seconds / 1e12 or None, gb_per_s=moved / seconds / 1e9
    )
    if row.device == "cuda":
        floors = [moved / _ceiling(ceilings.copy_rate)]
        if flops:
            floors.append(flops / _ceiling(ceilings.product_rate, case.precision))
        if not any(map(math.isnan, floors)):  # the roofline: the scarcer resource sets the time
            row = dataclasses.replace(row, ceiling_share=max(floors) / seconds)
    return row


@functools.cache
def _ceiling(rate: Callable[..., float], *arguments: str) -> float:
    try:
        return isolated(lambda: rate(*arguments), SET_UP_SECONDS)
    except Failed as failure:
        print(f"machmeter: cannot measure the card's ceiling: {failure}", file=sys.stderr)
        return math.nan
