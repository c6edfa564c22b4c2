"""Times a test's check, with the runner's own `attempt`."""

import functools
import hashlib
import inspect
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import msgspec

from machmeter.core import VENDOR, Case, Job
from machmeter.core.case import BACKWARD, with_passes
from machmeter.core.errors import Unavailable
from machmeter.core.flags import REFUSES, SHARED
from machmeter.core.job import TEST
from machmeter.core.places import GATE_VARIABLE
from machmeter.direct.checking import Check
from machmeter.implementations.origins import ReferenceWatch, is_plain
from machmeter.pytest_plugin.options import Options
from machmeter.results.record import Record, plain
from machmeter.runner.attempt import Attempt, attempt, record_of
from machmeter.runner.ceilings import with_ratios
from machmeter.validation.inputs import Inputs
from machmeter.validation.nesting import copied
from machmeter.validation.probes import backward
from machmeter.validation.probes.probe import Probe
from machmeter.validation.problem import Problem
from machmeter.validation.report import Report


def case_labelled(label: str) -> Case:
    """A label is a test's id, which never ends as that of its backward pass does."""
    return Case(operation=TEST, label=label, passes=BACKWARD * label.endswith(f"-{BACKWARD}"))


def test_of(case: Case) -> str:
    return case.label.removesuffix(f"-{case.passes}") if case.passes else case.label


def placed(job: Job, check: Check, options: Options) -> Job:
    """Only the check's arguments tell its device and its dtype."""
    posing = check.posing
    cache = options.cache if posing.device == "cuda" else "hot"
    case = job.case.with_settings(**posing.case.settings)
    return replace(job, case=case, device=posing.device, cache=cache)


def attempted(check: Check, job: Job, attempt: Attempt = attempt) -> Record:
    """`check.validate` has the probes. Here run only those that watch the timed calls."""
    posing = check.posing
    if posing.untimed_device:
        return record_of(job, "skipped", message=f"machmeter cannot time {posing.untimed_device}")
    with posing.as_a_guest():
        whole, subject = (
            posing.posed(job.implementation, check.fn, check.accumulates)
            if job.own
            else posing.reference_posed()
        )
        inputs = Inputs(whole.inputs(job.case)).arrays
        if job.case.passes and (whole.scratch is None or not any(x.requires_grad for x in inputs)):
            return record_of(job, "skipped", message="no input requires a gradient")

        def probes(problem: Problem) -> Iterator[Probe]:
            if job.case.passes and (reason := backward.why_not(problem)):
                raise Unavailable(f"it has no backward pass: {reason}")
            is_partial = job.own and check.only is not None
            yield from itertools.islice(whole.probes(problem), None if is_partial else 1)

        return attempt(job, lambda: replace(subject, operation=TEST), replace(whole, probes=probes))


def watch_of_comparison(check: Check) -> ReferenceWatch | None:
    """Under the gate, a test's own comparison counts as a part of its reference."""
    compare = check.options["compare"]
    return ReferenceWatch(compare) if callable(compare) and GATE_VARIABLE in os.environ else None


def digest_of_work(check: Check) -> str:
    """Sums up all that sets a call's work and its judging, but for the arrays' values."""
    operation = (posing := check.posing).operation
    inputs, code = Inputs(operation.inputs(posing.case)), ""
    if not inspect.isroutine(operation.reference) or inspect.ismethod(operation.reference):
        watch = ReferenceWatch(copied(operation.reference))  # `attempt` watches only a function
        with posing.as_a_guest():
            inputs.call(watch.reference, inputs.holding(inputs.copies(inputs.arrays)))
        code = watch.digest
    arrays = [(x.shape, x.stride(), x.dtype, x.requires_grad) for x in inputs.arrays]
    plain = [each for each in (*check.arguments, *sorted(check.keywords.items())) if is_plain(each)]
    lists = [sorted(each or ()) for each in (operation.skip, operation.fixed, operation.scratch)]
    rules = lists, check.only, check.accumulates, check.options["thorough"]
    text = repr((operation.name, code, posing.device, posing.case.precision, arrays, plain, rules))
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def with_refusals(record: Record, report: Report) -> Record:
    refused = (REFUSES + each.family for each in report.refused)
    return replace(record, flags=tuple(dict.fromkeys((*record.flags, *refused))))


def rows_of(check: Check, test: str, options: Options, report: Report, idle: int) -> list[Record]:
    """`idle` other processes have a context on the GPU, and are known to be waiting."""
    time = functools.partial(attempted, check)
    has_gradients = options.backward and any(each.family == "backward" for each in report.passed)
    name = check.name + "_" * (check.name == VENDOR)

    def run(rate: Callable[[], float]) -> float:
        with check.posing.as_a_guest():
            return rate()

    records = []
    for case in with_passes(case_labelled(test))[: None if has_gradients else 1]:
        record = time(placed(Job(case=case, implementation=name, own=True), check, options))
        is_alone = record.card and record.card.other_processes <= idle
        record.flags = tuple(each for each in record.flags if each != SHARED or not is_alone)
        records.append(with_ratios(with_refusals(record, report), time, run))
    return records


def as_text(records: Sequence[Record]) -> str:
    return msgspec.json.encode(plain(records)).decode()
