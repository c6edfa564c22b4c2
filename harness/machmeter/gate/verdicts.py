"""What one row's records at two commits amount to."""

import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

from machmeter.asv_glue.records import NO_CAUSE, Record
from machmeter.asv_glue.selection import SUFFIX, Key
from machmeter.core import Method
from machmeter.errors import BadInput
from machmeter.report.rates import DISTURBANCES
from machmeter.significance import judge

Outcome = Literal["wrong", "gone", "slower", "unsure", "faster", "new", "same"]
BLOCKING = ("wrong", "gone", "slower")
LEAST_HOST_THRESHOLD = 0.05


class Thresholds(NamedTuple):
    device: float = 0.01
    host: float | None = None
    """None leaves it to each row's noise."""


class Side(NamedTuple):
    """A row at one commit. A process that died, or was never started, has left no record."""

    records: Sequence[Record]
    processes: int

    @property
    def times(self) -> list[float]:
        return [record["seconds"] for record in self.records if record["status"] == "ok"]

    @property
    def is_absent(self) -> bool:
        return len(self.records) >= self.processes and self.having("skipped") == [*self.records]

    @property
    def failure(self) -> str:
        if failed := self.having("wrong") or self.having("error"):
            return str(failed[0]["message"])
        return "" if self.is_absent or len(self.times) >= self.processes else NO_CAUSE

    @property
    def seconds(self) -> float | None:
        return None if self.failure or self.is_absent else statistics.geometric_mean(self.times)

    def having(self, status: str) -> list[Record]:
        return [record for record in self.records if record["status"] == status]

    def joined(self, other: "Side") -> "Side":
        return Side([*self.records, *other.records], self.processes + other.processes)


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
    """On each side, behind these figures."""
    change: float | None = None
    """0.01 means that the head takes 1% longer."""
    threshold: float | None = None
    note: str = ""


def parse_threshold(option: str, text: str) -> float:
    """Only a percentage: 0.5 could mean a half, and 1.01 asv's factor."""
    found = re.fullmatch(r"\s*(\d+(?:[.,]\d+)?|\.\d+)\s*%\s*", text)
    if not found or not (value := float(found[1].replace(",", ".")) / 100):
        raise BadInput(f"{option} must be a percentage above zero, such as 1.5%, and not {text!r}")
    return value


@dataclass(frozen=True)
class Pair:
    key: Key
    environment: str
    base: Side
    head: Side
    thresholds: Thresholds

    def joined(self, other: Self) -> Self:
        return replace(self, base=self.base.joined(other.base), head=self.head.joined(other.head))

    def is_clear(self) -> bool:
        """Whether a brief look settles it: the base lacks the row, or no process stands out."""
        if self.base.failure or self.head.failure:
            return False
        if self.base.is_absent or self.head.is_absent:
            return self.base.is_absent
        device, host = self.thresholds
        least = (host or LEAST_HOST_THRESHOLD) if self._method() == "host" else device
        return not self._obstacle() and _range([*self.base.times, *self.head.times]) < least / 2

    def needs_more(self) -> bool:
        finding = self.finding()
        return finding is not None and finding.verdict == "unsure" and not self._obstacle()

    def finding(self) -> Finding | None:
        """None for a row that is not known to run at either commit."""
        base, head = self.base, self.head
        if head.is_absent and (base.is_absent or not base.records):
            return None
        finding = Finding(
            benchmark=self.key[0].removesuffix(SUFFIX),
            case=self.key[1],
            implementation=self.key[2],
            environment=self.environment,
            verdict="unsure",
            base_seconds=base.seconds,
            head_seconds=head.seconds,
            processes=head.processes,
        )
        if head.failure:
            also = " (it fails at the base too)" if base.failure else ""
            return replace(finding, verdict="wrong", note=head.failure + also)
        if head.is_absent:
            return replace(finding, verdict="gone", note=head.records[0]["message"])
        if base.seconds is None:
            return replace(
                finding, verdict="new", note=base.failure and f"at the base, {base.failure}"
            )

        threshold = self._threshold()
        judged = judge(base.times, head.times, threshold, self._method())
        finding = replace(finding, change=judged.change, threshold=threshold)
        if obstacle := self._obstacle():
            return replace(finding, note=obstacle)
        # However certain, a change that is surely below the threshold is not one to act on.
        is_small = max(map(abs, judged.interval)) < threshold or self.is_clear()
        return replace(finding, verdict="same" if is_small else judged.outcome)

    def _method(self) -> Method:
        method: Method = self.base.having("ok")[0]["method"]
        return method

    def _threshold(self) -> float:
        if self._method() != "host":
            return self.thresholds.device
        # Load on the host comes in spells, which Welch's test underrates. So a change must also
        # exceed the range of one commit's own times.
        noise = max(_range(self.base.times), _range(self.head.times))
        return self.thresholds.host or max(LEAST_HOST_THRESHOLD, 2 * noise)

    def _obstacle(self) -> str:
        """Why a difference could not be laid to the commit."""
        timed = [*self.base.having("ok"), *self.head.having("ok")]
        conditions = [
            {"card": each["card"] and each["card"]["uuid"], "timer": each["method"]}
            | each["versions"]
            for each in timed
        ]
        for name in {name: None for each in conditions for name in each}:
            if len(values := dict.fromkeys(str(each.get(name)) for each in conditions)) > 1:
                return f"the {name} changed: {' → '.join(values)}"
        if flags := DISTURBANCES.intersection(flag for each in timed for flag in each["flags"]):
            return f"the card was {' and '.join(sorted(flags))}"
        return ""


def _range(times: Sequence[float]) -> float:
    return max(times) / min(times) - 1
