"""Turns one row's records at two commits into a verdict."""

import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

from machmeter.core import Method
from machmeter.core.errors import BadInput
from machmeter.core.flags import DISTURBANCES
from machmeter.results.compare import judge
from machmeter.results.record import NO_CAUSE, Record
from machmeter.results.rows import SUFFIX

Outcome = Literal["wrong", "gone", "slower", "unsure", "faster", "new", "same"]
BLOCKING = ("wrong", "gone", "slower")
LEAST_HOST_THRESHOLD = 0.05


class Thresholds(NamedTuple):
    device: float = 0.01
    host: float | None = None
    """None leaves it to each row's noise."""


def is_absent(records: Sequence[Record]) -> bool:
    return all(record.status == "skipped" for record in records)


def failure_in(records: Sequence[Record]) -> str:
    """A wrong answer is named before any other failure."""
    if is_absent(records):
        return ""
    untimed = [record for record in records if record.status != "ok"]
    return min(untimed, key=lambda each: each.status != "wrong").message if untimed else ""


def _times(records: Sequence[Record]) -> list[float]:
    return [record.seconds for record in records if record.seconds]


def _typical(records: Sequence[Record]) -> float | None:
    times = _times(records)
    return statistics.geometric_mean(times) if len(times) == len(records) else None


@dataclass(frozen=True, kw_only=True)
class Finding:
    """The fields are those of the gate's JSON."""

    benchmark: str
    case: str
    implementation: str
    environment: str
    verdict: Outcome
    base_seconds: float | None
    head_seconds: float | None
    processes: int
    """This many processes on each side are behind the figures."""
    change: float | None = None
    """0.01 means that the head takes 1% longer."""
    threshold: float | None = None
    note: str = ""


def parse_threshold(option: str, text: str) -> float:
    """Only a percentage is taken, since 0.5 could mean a half and 1.01 asv's factor."""
    found = re.fullmatch(r"\s*(\d+(?:[.,]\d+)?|\.\d+)\s*%\s*", text)
    if not found or not (value := float(found[1].replace(",", ".")) / 100):
        raise BadInput(f"{option} must be a percentage above zero, such as 1.5%, and not {text!r}")
    return value


@dataclass(frozen=True)
class Pair:
    """One row at both commits, with a record for each process."""

    environment: str
    base: list[Record]
    head: list[Record]
    thresholds: Thresholds

    def joined(self, other: Self) -> Self:
        return replace(self, base=self.base + other.base, head=self.head + other.head)

    def is_clear(self) -> bool:
        """Whether a brief look settles it: the base lacks the row, or no process stands out."""
        if failure_in(self.base) or failure_in(self.head):
            return False
        if is_absent(self.base) or is_absent(self.head):
            return is_absent(self.base)
        device, host = self.thresholds
        least = (host or LEAST_HOST_THRESHOLD) if self._method() == "host" else device
        return not self._obstacle() and _range(_times(self.base + self.head)) < least / 2

    def needs_more(self) -> bool:
        finding = self.finding()
        return finding is not None and finding.verdict == "unsure" and not self._obstacle()

    def finding(self) -> Finding | None:
        """Returns None for a row that is not known to run at either commit."""
        base, head = self.base, self.head
        if is_absent(head) and (is_absent(base) or all(r.message == NO_CAUSE for r in base)):
            return None
        benchmark, case, implementation = head[0].job.key
        finding = Finding(
            benchmark=benchmark.removesuffix(SUFFIX),
            case=case,
            implementation=implementation,
            environment=self.environment,
            verdict="unsure",
            base_seconds=_typical(base),
            head_seconds=_typical(head),
            processes=len(head),
        )
        if failure := failure_in(head):
            also = " (it fails at the base too)" if failure_in(base) else ""
            return replace(finding, verdict="wrong", note=failure + also)
        if is_absent(head):
            return replace(finding, verdict="gone", note=head[0].message)
        if finding.base_seconds is None:
            failure = failure_in(base)
            return replace(finding, verdict="new", note=failure and f"at the base, {failure}")

        threshold = self._threshold()
        judged = judge(_times(base), _times(head), threshold, self._method())
        finding = replace(finding, change=judged.change, threshold=threshold)
        if obstacle := self._obstacle():
            return replace(finding, note=obstacle)
        # However certain, a change that is surely below the threshold is not one to act on.
        is_small = max(map(abs, judged.interval)) < threshold or self.is_clear()
        return replace(finding, verdict="same" if is_small else judged.outcome)

    def _method(self) -> Method:
        return next(record.method for record in self.base if record.method)

    def _threshold(self) -> float:
        if self._method() != "host":
            return self.thresholds.device
        # Load on the host comes in spells, which Welch's test underrates. So a change must also
        # exceed the range of one commit's own times.
        noise = max(_range(_times(self.base)), _range(_times(self.head)))
        return self.thresholds.host or max(LEAST_HOST_THRESHOLD, 2 * noise)

    def _obstacle(self) -> str:
        """Says why a difference could not be put down to the commit."""
        timed = [record for record in self.base + self.head if record.seconds]
        conditions = [
            {"GPU": each.card and each.card.uuid, "timer": each.method, **each.versions}
            for each in timed
        ]
        for name in {name: None for each in conditions for name in each}:
            if len(values := dict.fromkeys(str(each.get(name)) for each in conditions)) > 1:
                return f"the {name} changed: {' → '.join(values)}"
        if flags := DISTURBANCES.intersection(flag for each in timed for flag in each.flags):
            return f"the GPU was {' and '.join(sorted(flags))}"
        return ""


def _range(times: Sequence[float]) -> float:
    return max(times) / min(times) - 1
