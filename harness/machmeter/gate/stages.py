"""Looks briefly at every row, then measures the suspects afresh until each is decided."""

import os
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from machmeter.asv_glue.selection import matching
from machmeter.core.places import GATE_VARIABLE
from machmeter.gate.finding import Finding
from machmeter.gate.instrument import have_other_benchmarks, instrument_of
from machmeter.gate.output import line_for
from machmeter.gate.packages import Package, Side, commit_of
from machmeter.gate.sides import both_sides, environments_of
from machmeter.gate.summary import Summary
from machmeter.gate.thresholds import Thresholds
from machmeter.gate.verdicts import FALSE_ALARMS, Pair, failure_in, is_absent
from machmeter.report.progress import Progress
from machmeter.results.compare import FEWEST_PROCESSES
from machmeter.results.record import Record, job_named
from machmeter.results.rows import RowName
from machmeter.results.working_tree import SUBJECTS

MOST_PROCESSES = 30
ROLES = ("base", "head")
# A suspect is judged after every round. The two planned looks each have FALSE_ALARMS, and all the
# others share this, so that by Bonferroni's bound the whole stays within 1 in 1,000.
EARLY_FALSE_ALARMS = 0.001 - 2 * FALSE_ALARMS
Round = Callable[[Sequence[RowName]], Iterable[tuple[Record, Record]]]  # the base's and the head's


@dataclass(frozen=True)
class Gate:
    thresholds: Thresholds
    rounds: int
    strict: bool = False

    def run(self, conf: Any, base: Side, head: Side, patterns: Sequence[str]) -> Summary:
        named = [
            side.short if isinstance(side, Package) else side.hash[:12]
            for side in (base, head)
            if side.subject not in SUBJECTS
        ]
        os.environ[GATE_VARIABLE] = command = shlex.join(["machmeter", "gate", *named])
        outcomes: list[tuple[Finding | None, Pair]] = []
        unbuilt, others = "", set[str]()
        own_adapters = have_other_benchmarks(conf, base, head)
        for environment in environments_of(conf):
            with both_sides(conf, environment, base, head, own_adapters=own_adapters) as sides:
                unbuilt += "".join(
                    f"The {role}, {side.short}, did not build: {failure.cause}\n"
                    f"The whole output is in {failure.log}. To repeat it: {command}\n"
                    for role, side, failure in zip(ROLES, (base, head), sides.unbuilt, strict=True)
                    if failure
                )
                if failure := sides.unbuilt[1]:
                    # If neither builds, the cause may well be this machine.
                    found = (
                        [] if sides.unbuilt[0] else [Finding.unbuilt(environment, failure.cause)]
                    )
                    return Summary(found, [], unbuilt=unbuilt)
                selected = matching(list(sides.rows), patterns)
                rows = [row for row in selected if sides.rows[row]]
                tests = {job.file for job in map(sides.rows.get, rows) if job and job.is_a_test}
                instrument = instrument_of(conf, base, head, tests=tests)
                benchmarks_differ = bool(instrument.changed_benchmarks)
                with Progress("Rows decided", len(rows)) as progress:
                    for finding, pair in self.decide(
                        rows, partial(sides.round, self.thresholds), environment, benchmarks_differ
                    ):
                        progress.update(done=1)
                        if finding:
                            progress.say(line_for(finding))
                        outcomes.append((finding, pair))
                others |= _other_versions(*sides.versions)
        why = "the gate judges only a Suite's rows"
        foreign = (job_named("", "", row.benchmark) for row in selected if row not in rows)
        skipped = [Record(job=job, status="skipped", message=why) for job in foreign]
        skipped += [_reason(pair) for finding, pair in outcomes if not finding]
        ran = [record for finding, pair in outcomes if finding for record in pair.base + pair.head]
        findings = [finding for finding, _ in outcomes if finding]
        borrowed = {name for record in ran for name in record.borrowed}
        return Summary(
            findings,
            skipped,
            strict=self.strict,
            changed_benchmarks=instrument.changed_benchmarks,
            between_sides=instrument.between_sides,
            unmeasured=sorted(borrowed.intersection(instrument.changed_by_head)),
            unbuilt=unbuilt,
            other_versions=sorted(others),
            base_is_packaged=not commit_of(base),
        )

    def decide(
        self,
        rows: Sequence[RowName],
        measure: Round,
        environment: str = "",
        benchmarks_differ: bool = False,
    ) -> Iterator[tuple[Finding | None, Pair]]:
        """Gives each row as soon as it is decided. One that ran nowhere has no finding."""
        nothing = Pair(environment, [], [], self.thresholds, benchmarks_differ=benchmarks_differ)
        first = dict.fromkeys(rows, nothing)
        for _ in range(FEWEST_PROCESSES):
            first = self._after_a_round(first, measure)
        base_ran = any(record.time for pair in first.values() for record in pair.base)
        head_ran = any(record.time for pair in first.values() for record in pair.head)

        # The first figures are left out: they were picked for being odd, and would bias the test.
        suspects = {}
        for row, pair in first.items():
            if not head_ran:  # it did not import, which says nothing of rows that cannot run here
                yield None if is_absent(pair.base) else pair.finding(), pair
            elif pair.is_wrong() or (pair.is_clear() if base_ran else not failure_in(pair.head)):
                yield pair.finding(), pair
            else:
                suspects[row] = nothing
        while suspects:
            suspects = self._after_a_round(suspects, measure)
            decided = [row for row in suspects if self._is_decided(first[row], suspects[row])]
            for row in decided:
                finding = (pair := suspects.pop(row)).finding()
                if finding and not finding.note and (failure := failure_in(first[row].head)):
                    finding = replace(finding, note=f"at first, {failure}")
                yield finding, pair

    def _after_a_round(self, pairs: dict[RowName, Pair], measure: Round) -> dict[RowName, Pair]:
        longer = {}
        for (row, pair), (base, head) in zip(pairs.items(), measure([*pairs]), strict=True):
            count = len(pair.head) + 1
            early = EARLY_FALSE_ALARMS * 2 / (count * (count + 1))  # from 2 on, these add up to 1
            # A row that goes on since it is probably slower has had both of its planned looks.
            is_late = count > 2 * self.rounds and not pair.may_be_far_slower()
            longer[row] = replace(
                pair,
                base=[*pair.base, base],
                head=[*pair.head, head],
                false_alarms=early if count % self.rounds or is_late else FALSE_ALARMS,
            )
        return longer

    def _is_decided(self, first: Pair, pair: Pair) -> bool:
        if failure_in(pair.head) or pair.is_wrong() or (count := len(pair.head)) >= MOST_PROCESSES:
            return True
        if count >= 2 * self.rounds:
            return not (pair.may_be_far_slower() or pair.is_probably_slower())
        if count >= self.rounds:
            return not pair.needs_more()
        if count < FEWEST_PROCESSES:
            return False
        # A fault of only some processes could be missed by so few, so the first look must agree.
        alone, together = pair.finding(), pair.joined(first).finding()
        if alone is None or together is None:
            return alone is together
        return alone.verdict == together.verdict and (bool(alone.faults) or not alone.is_unsure)


def _other_versions(base: Mapping[str, str], head: Mapping[str, str]) -> set[str]:
    names = (name for name in {*base, *head} if base and head and base.get(name) != head.get(name))
    return {f"{name} {base.get(name, 'none')} → {head.get(name, 'none')}" for name in names}


def _reason(pair: Pair) -> Record:
    return pair.head[0] if is_absent(pair.head) else pair.base[0]
