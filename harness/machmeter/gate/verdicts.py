"""Turns one row's records at two commits into a verdict."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from machmeter.core import Method
from machmeter.core.flags import (
    ADVICE,
    DISTURBANCES,
    FAILS_BASES_TEST,
    HEADS_TEST,
    OTHER_TEST,
    OWN_ADAPTER,
    OWN_TEST,
    TOO_LARGE,
    WRONG_AFTER_OTHERS,
    is_declared,
)
from machmeter.core.kernels import differences
from machmeter.gate import costs
from machmeter.gate.comparable import comparable
from machmeter.gate.finding import Finding, Outcome
from machmeter.gate.thresholds import Thresholds
from machmeter.results.clocks import Levelled, at_one_clock
from machmeter.results.compare import (
    DEVIATION_SECONDS,
    FEWEST_PROCESSES,
    Verdict,
    judge,
)
from machmeter.results.record import Record
from machmeter.results.rows import SUFFIX

FALSE_ALARMS = 0.0004  # of a planned look at a row
MISSES_FOR_EACH_FALSE_ALARM = 20
A_HINT = 0.05  # the chance of a change that is not there
LARGE = 1.25  # a flag, another timer or chance does not make a GPU's time this much longer
TIMERS_DIFFER_SECONDS = 3e-6
ONLY_AS_CHANGED = "the head passes the changed test, but not the base's version"


def is_absent(records: Sequence[Record]) -> bool:
    return all(record.status == "skipped" for record in records)


def failure_in(records: Sequence[Record]) -> str:
    """A wrong answer is named before any other failure. Lack of memory is none."""
    if is_absent(records):
        return ""
    untimed = [each for each in records if each.status != "ok" and TOO_LARGE not in each.flags]
    return min(untimed, key=lambda each: each.status != "wrong").message if untimed else ""


@dataclass(frozen=True)
class Pair:
    """One row at both commits, with a record for each process."""

    environment: str
    base: list[Record]
    head: list[Record]
    thresholds: Thresholds
    false_alarms: float = FALSE_ALARMS
    """This look may find a change that is not there with this chance."""
    benchmarks_differ: bool = False
    """The benchmarks that both sides ran are not those that the base has."""

    def joined(self, other: Self) -> Self:
        return replace(self, base=self.base + other.base, head=self.head + other.head)

    def is_wrong(self) -> bool:
        """A crash may be the machine's fault, but a wrong answer counts even if it came once."""
        return bool(self._wrong_after_others) or any(r.status == "wrong" for r in self.head)

    def is_clear(self) -> bool:
        """Whether a brief look settles it: the base lacks the row, or all processes agree."""
        if failure_in(self.base) or failure_in(self.head):
            return False
        if is_absent(self.base) or is_absent(self.head):
            return is_absent(self.base)
        if self._another_test:
            return True
        are_steady = all(cost.verdict in (None, "same") for cost in self._costs)
        are_steady = are_steady and self._on_average is None
        return self._all_agree() and are_steady and not self._obstacle()

    def needs_more(self) -> bool:
        finding = self.finding()
        unsure = finding is not None and finding.verdict == "unsure" and all(self._times)
        # More processes may come without a flag, but they cannot undo a change of conditions.
        base, head = ({each.timer for each in side} for side in self._timed)
        is_lasting = self._changed("GPU", "versions") or self._reference_differs
        return unsure and not (is_lasting or base.isdisjoint(head))

    def may_be_far_slower(self) -> bool:
        """Whether the head has more very slow processes than the base, though too few to tell."""
        return self.needs_more() and self._far_slower()[1] > max(self._far_slower()[0], 1)

    def is_probably_slower(self) -> bool:
        """An unsure row passes, so one that leans this far is worth more processes."""
        is_noise = self.needs_more() and not self._obstacle()
        return is_noise and self._judge(A_HINT).outcome == "slower"

    def finding(self) -> Finding | None:
        """Returns None for a row that is not known to run at either commit."""
        base, head = self.base, self.head
        # A test that raises shows nothing of whether it has a backward pass.
        is_unknown = (
            r.is_lost or (r.status == "error" and r.job.is_a_test and r.job.case.passes)
            for r in base
        )
        if is_absent(head) and (is_absent(base) or all(is_unknown)):
            return None
        benchmark, case, implementation = head[0].job.key
        before, after = (statistics.geometric_mean(each) if each else None for each in self._times)
        flags = {
            flag for each in head for flag in each.flags if is_declared(flag) or flag in ADVICE
        }
        flags |= {OWN_ADAPTER for each in base if OWN_ADAPTER in each.flags}
        finding = Finding(
            benchmark=benchmark.removesuffix(SUFFIX),
            case=case,
            implementation=implementation,
            environment=self.environment,
            verdict="unsure",
            base_seconds=before,
            head_seconds=None if failure_in(head) else after,
            processes=len(head),
            base_fails=bool(failure_in(base)),
            flags=tuple(sorted(flags)),
            own=any(each.job.own for each in base + head),
        )
        if failure := failure_in(head):
            also = " (it fails at the base too)" if failure_in(base) else ""
            is_own = OTHER_TEST in head[0].flags and OTHER_TEST not in base[0].flags
            also += " (in the head's own version of the test)" * is_own
            status = "wrong" if any(each.status == "wrong" for each in head) else "error"
            return replace(finding, verdict="wrong", note=failure + also, head_status=status)
        if note := self._wrong_after_others:
            return replace(finding, verdict="wrong", note=note, head_status="wrong")
        if is_absent(head):
            verdict: Outcome = "unsure" if TOO_LARGE in head[0].flags else "gone"
            return replace(finding, verdict=verdict, note=head[0].message, head_status="skipped")
        at_base = failure_in(base) and f"at the base, {failure_in(base)}"
        if before is None:
            if TOO_LARGE in base[0].flags:
                return replace(finding, note=f"at the base, {base[0].message}")
            if at_base and (why := self._fails_bases_test):
                return replace(finding, note=at_base, blind_spot=why)
            if at_base and self.benchmarks_differ and not head[0].job.is_a_test:
                hidden = "it fails at the base, whose benchmarks or reference are not these"
                return replace(finding, note=at_base, blind_spot=hidden)
            is_new = is_absent(base) or any(each.status == "wrong" for each in base)
            if is_absent(base) and head[0].job.is_a_test:
                at_base = f"at the base, {base[0].message}"
            return replace(finding, verdict="new" if is_new else "unsure", note=at_base)
        if why := self._another_test:
            return replace(finding, note=why, blind_spot=why)
        verdict, why = self._compare()
        host, memory = self._costs
        counts = costs.instructions(*self._timed) * (verdict != "same")
        notes = (
            why,
            counts,
            host.note,
            memory.note,
            self._obstacle() or self._disturbance(),
            at_base,
            _whose_test(base[0], head[0]),
        )
        has_moved = {verdict, host.verdict, memory.verdict} - {"same", None}
        change = (after or before) / before - 1
        is_hidden = self._reference_differs or abs(change) > self._threshold
        return replace(
            finding,
            verdict=verdict,
            change=change,
            blind_spot=self._obstacle() if verdict == "unsure" and is_hidden else "",
            threshold=self._threshold,
            note="; ".join(filter(None, notes)),
            host_verdict=host.verdict,
            base_host_seconds=host.base,
            head_host_seconds=host.head,
            memory_verdict=memory.verdict,
            base_extra_bytes=memory.base,
            head_extra_bytes=memory.head,
            kernels=self._kernel_changes() if has_moved else "",
        )

    @property
    def _wrong_after_others(self) -> str:
        """The base ran the same rows in the same order. If it was right, the head is at fault."""
        base, head = (
            [each.message for each in side if WRONG_AFTER_OTHERS in each.flags]
            for side in (self.base, self.head)
        )
        return head[0] if head and not base else ""

    @property
    def _reference_differs(self) -> bool:
        base, head = ({each.reference for each in side} for side in self._timed)
        return bool(base and head and base.isdisjoint(head))

    @property
    def _another_test(self) -> str:
        """Says how the sides' tests differ, if so that no number of processes can settle it."""
        if self._fails_bases_test:
            return self._fails_bases_test
        at_base, at_head = self.base[0].flags, self.head[0].flags
        if OWN_TEST in (*at_base, *at_head) and OTHER_TEST not in at_base:
            return "no one version of the test runs at both commits, and another may ask for less"
        differs = self._reference_differs and self.head[0].job.is_a_test
        return "the test's inputs, reference or options differ between the commits" * differs

    @property
    def _fails_bases_test(self) -> str:
        failed = next((each for each in self.head if FAILS_BASES_TEST in each.flags), None)
        return f"{ONLY_AS_CHANGED}: {failed.message}" if failed else ""

    @cached_property
    def _costs(self) -> tuple[costs.Cost, costs.Cost]:
        base, head = self._timed
        return (
            costs.host_time(base, head, self.thresholds.enqueue, self.false_alarms),
            costs.extra_memory(base, head, self.thresholds.memory),
        )

    def _kernel_changes(self) -> str:
        """An autotuner may choose anew in each process, so each side's usual choice counts."""
        before, after = ([each.kernels for each in side] for side in self._timed)
        found = differences(statistics.mode(before), statistics.mode(after))
        if not found and self._method != "host":
            return "its kernels are unknown"
        return found + "; they vary between processes" * any(len({*s}) > 1 for s in (before, after))

    def _compare(self) -> tuple[Outcome, str]:
        before, after = self._times
        if self._is_far_slower():
            count = self._far_slower()[1]
            some = f"{count} of {len(after)} processes are over {LARGE - 1:.0%} slower"
            return "slower", some if count < len(after) else ""
        if self._obstacle():
            return "unsure", ""
        # However certain, a change that is surely below the threshold is not one to act on.
        interval = self._judge(MISSES_FOR_EACH_FALSE_ALARM * self.false_alarms).interval
        if max(map(abs, interval)) < self._threshold or self._all_agree():
            return self._on_average or ("same", "")
        judged = self._judge(self.false_alarms)
        if judged.outcome in ("slower", "faster"):
            return judged.outcome, ""
        noise = max(_range(before), _range(after))
        if min(len(before), len(after)) < FEWEST_PROCESSES:
            return "unsure", "too few processes gave a time"
        if (doubt := self._levelled.doubt) > noise:
            return "unsure", f"the SMs' clock differed, which may account for {doubt:.1%}"
        return "unsure", f"one commit's own times differ by up to {noise:.1%}"

    @cached_property
    def _on_average(self) -> tuple[Outcome, str] | None:
        """The quickest batches miss a new cost that comes only every so many calls."""
        before, after = (
            [
                time * (each.average_seconds or 0) / (each.seconds or 0)
                for time, each in zip(*side, strict=True)
            ]
            for side in zip(self._times, self._timed, strict=True)
        )
        if not all(before + after):
            return None
        judged = judge(before, after, self._threshold, "host", 1 - self.false_alarms)
        if judged.change < self._threshold:
            return None
        why = f"its quickest calls are the same, but their mean is {judged.change:.0%} longer"
        return "slower" if judged.outcome == "slower" else "unsure", why

    def _judge(self, errors: float) -> Verdict:
        before, after, doubt = self._levelled
        return judge(before, after, self._threshold, self._method, 1 - errors, doubt)

    @cached_property
    def _timed(self) -> list[list[Record]]:
        return comparable(self.base, self.head)

    @cached_property
    def _levelled(self) -> Levelled:
        return at_one_clock(*self._timed)

    @property
    def _times(self) -> tuple[list[float], list[float]]:
        return self._levelled[:2]

    @cached_property
    def _method(self) -> Method:
        return next(record.method for record in self._timed[0] if record.method)

    @cached_property
    def _threshold(self) -> float:
        return self.thresholds.of_time(self._method)

    def _all_agree(self) -> bool:
        """A slowdown of the threshold would have to be hidden by noise of three quarters of it."""
        before, after = self._times
        # A few traced processes may agree by chance, far better than is usual.
        floor = 6 * DEVIATION_SECONDS.get(self._method, 0) / min(before)
        enough = min(len(before), len(after)) >= FEWEST_PROCESSES
        apart = _range(before + after) + self._levelled.doubt
        return enough and max(4 * apart, floor) < self._threshold

    def _far_slower(self) -> tuple[int, int]:
        """How many processes on each side took far longer than is usual at the base."""
        before, after = self._times
        line = statistics.median(before) * max(LARGE, 1 + self._threshold)
        line += TIMERS_DIFFER_SECONDS if self._changed("timer") else 0
        return sum(time > line for time in before), sum(time > line for time in after)

    def _is_far_slower(self) -> bool:
        """Welch's test misses a slowdown that only some processes have, so these are counted."""
        if self._changed("GPU", "versions"):
            return False
        slow, totals = self._far_slower(), map(len, self._times)
        if self._method != "host" and slow[0] == 0 and slow[1] >= FEWEST_PROCESSES:
            return True
        from scipy import stats  # `both_sides` imports it while the commits are installed

        table = [(count, total - count) for count, total in zip(slow, totals, strict=True)]
        return bool(stats.fisher_exact(table, alternative="less").pvalue < self.false_alarms)

    def _obstacle(self) -> str:
        """Says why a small difference could not be attributed to the commit."""
        if self._reference_differs:
            return "the reference changed, or code that it runs, or the inputs or their rules"
        at_base, at_head = map(_disturbances, self._timed)
        one_sided = self._disturbance() if at_base != at_head else ""
        return self._changed("GPU", "timer", "versions") or one_sided

    def _disturbance(self) -> str:
        flags = _disturbances(self._timed[0] + self._timed[1])
        return f"the GPU was {' and '.join(flags)}" if flags else ""

    def _changed(self, *kinds: str) -> str:
        conditions = [
            {"GPU": each.card and each.card.uuid, "timer": each.timer, **each.versions}
            for each in self._timed[0] + self._timed[1]
        ]
        for name in {name: None for each in conditions for name in each}:
            values = dict.fromkeys(str(each.get(name)) for each in conditions)
            if len(values) > 1 and (name if name in ("GPU", "timer") else "versions") in kinds:
                return f"the {name} changed: {' → '.join(values)}"
        return ""


def _whose_test(base: Record, head: Record) -> str:
    if (OTHER_TEST in base.flags) != (OTHER_TEST in head.flags):
        return "each side was timed by its own version of the test"
    side = "head" if HEADS_TEST in base.flags else "base"
    return f"both sides were timed by the {side}'s version of the test" * (OTHER_TEST in base.flags)


def _disturbances(records: Sequence[Record]) -> list[str]:
    return sorted(DISTURBANCES.intersection(flag for each in records for flag in each.flags))


def _range(times: Sequence[float]) -> float:
    return max(times) / min(times) - 1
