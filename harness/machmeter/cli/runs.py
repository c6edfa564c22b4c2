"""Runs each pair of a case and an implementation in a process of its own, and makes its row."""

import dataclasses
import functools
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Self, cast

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from machmeter import ceilings
from machmeter.adapters import ADAPTERS
from machmeter.cli.loading import load_files
from machmeter.cli.rows import Row
from machmeter.core import Cache, Case, Measurement
from machmeter.devices import choose_device
from machmeter.errors import BadInput, Failed, ImpossibleRate, TooLarge, Unavailable, WrongResult
from machmeter.implementations import find, registered
from machmeter.isolation import isolated
from machmeter.libraries import preload
from machmeter.measuring import check_cache
from machmeter.operations import OPERATIONS
from machmeter.trial import Trial

VENDOR = "torch"  # cuBLAS for products, and CUDA's own copy where the layout allows it
SET_UP_SECONDS = 300
LONGEST_TIMEOUT = 7 * 24 * 3600


@dataclass(frozen=True)
class Request:
    cases: Sequence[Case]
    files: Sequence[Path]
    names: Sequence[str]
    device: str
    cache: Cache
    timeout: float

    @classmethod
    def checked(
        cls,
        cases: Sequence[Case],
        *,
        files: Sequence[Path],
        names: Sequence[str],
        device: str | None,
        cache: str,
        timeout: float,
    ) -> Self:
        """Raises BadInput before anything is measured."""
        if not 0 < timeout <= LONGEST_TIMEOUT:
            raise BadInput(f"--timeout must be more than 0 seconds and at most a week: {timeout}")
        operation = cases[0].operation

        def resolve() -> tuple[list[str], str]:  # apart, since the user's files may start CUDA
            load_files(files)
            chosen = [find(operation, name) for name in dict.fromkeys(names)] or registered(
                operation
            )
            needs_cpu = all(ADAPTERS[each.arrays].devices == ("cpu",) for each in chosen)
            try:
                where = choose_device(device or ("cpu" if needs_cpu else None))
            except Unavailable as absent:
                raise BadInput(f"--device {device}: {absent}") from None
            return [each.name for each in chosen], where

        names, device = isolated(resolve, SET_UP_SECONDS)
        check_cache(cast(Cache, cache), device)
        return cls(cases, files, names, device, cast(Cache, cache), timeout)


def run(request: Request) -> Iterator[Row]:
    if request.device == "cuda":
        preload()
    console = Console(stderr=True)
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
                row = _compare(row_of(name, True), row_of, case)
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
        chosen = find(case.operation, name)
        with closing(Trial(case, chosen, device=request.device, cache=request.cache)) as trial:
            return trial.measure(allow_graph=allow_graph)

    row = functools.partial(Row, case.operation, case.label, name, request.device, request.cache)
    try:
        measurement = isolated(in_process, request.timeout)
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
    operation, seconds = OPERATIONS[case.operation], measurement.median
    return row(
        "ok",
        seconds=seconds,
        spread=measurement.spread,
        tflops=operation.flops(case) / seconds / 1e12 or None,
        gb_per_s=operation.bytes_moved(case) / seconds / 1e9,
        error=measurement.error,
        method=measurement.method,
        flags=measurement.flags,
    )


def _compare(row: Row, row_of: Callable[[str, bool], Row], case: Case) -> Row:
    seconds = row.seconds
    if seconds is None:
        return row
    vendor = row_of(VENDOR, row.method != "gated")
    if vendor.seconds is not None and vendor.method == row.method:  # each has a bias of its own
        row = dataclasses.replace(row, vendor_ratio=vendor.seconds / seconds)
    if row.device == "cuda":
        operation = OPERATIONS[case.operation]
        floors = [operation.bytes_moved(case) / _ceiling(ceilings.copy_rate)]
        if flops := operation.flops(case):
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
