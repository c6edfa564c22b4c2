"""Looks briefly at every row, then measures the suspects afresh and decides on that alone."""

import itertools
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from machmeter.asv_glue.scratch import Scratch
from machmeter.asv_glue.selection import selected_rows
from machmeter.core.errors import BadInput
from machmeter.gate.summary import Summary
from machmeter.gate.verdicts import Pair, Thresholds, failure_in, is_absent
from machmeter.results.commits import Commit
from machmeter.results.record import NO_CAUSE, Record, job_named
from machmeter.results.rows import RowName

FIRST_ROUNDS = 2
MOST_PROCESSES = 30
Item = tuple[RowName, str]  # and its environment


@dataclass(frozen=True)
class Gate:
    base: Commit
    head: Commit
    thresholds: Thresholds
    rounds: int
    strict: bool = False

    def run(self, patterns: Sequence[str]) -> Summary:
        first, skipped = self._measure(patterns, FIRST_ROUNDS)
        base_ran = any(record.time for pair in first.values() for record in pair.base)
        head_ran = any(record.time for pair in first.values() for record in pair.head)
        if not head_ran:  # it did not build, which says nothing of rows that cannot run here
            skipped += [pair.base[0] for pair in first.values() if is_absent(pair.base)]
            first = {item: pair for item, pair in first.items() if not is_absent(pair.base)}

        def is_suspect(pair: Pair) -> bool:
            # A crash may be the machine's fault, but a wrong answer counts even if it came once.
            if any(record.status == "wrong" for record in pair.head) or not head_ran:
                return False
            return not pair.is_clear() if base_ran else bool(failure_in(pair.head))

        # The first figures are left out: they were picked for being odd, and would bias the test.
        second = self._again([item for item, pair in first.items() if is_suspect(pair)], "suspects")
        unsure = [item for item, pair in second.items() if pair.needs_more()]
        while unsure:
            for item, more in self._again(unsure, "rows still unsure").items():
                second[item] = second[item].joined(more)
            unsure = [
                item
                for item in unsure
                if second[item].may_be_far_slower() and len(second[item].head) < MOST_PROCESSES
            ]

        findings, own_ran = [], False
        for item, pair in first.items():
            if finding := second.get(item, pair).finding():
                if (failure := failure_in(pair.head)) and not finding.note:
                    finding = replace(finding, note=f"at first, {failure}")
                findings.append(finding)
                own_ran |= any(record.job.own for record in pair.base + pair.head)
            else:
                skipped.append(second.get(item, pair).head[0])
        return Summary(findings, skipped, own_ran, self.strict)

    def _again(self, items: Sequence[Item], which: str) -> dict[Item, Pair]:
        if not items:
            return {}
        print(f"\nmachmeter: measuring again: {len(items)} {which}", file=sys.stderr, flush=True)
        measured, _ = self._measure(sorted({row.pattern for row, _ in items}), self.rounds)
        return {item: measured[item] for item in items}

    def _measure(
        self, patterns: Sequence[str], rounds: int
    ) -> tuple[dict[Item, Pair], list[Record]]:
        """Also returns a skip for each selected row that does not come from a Suite."""
        hashes = [self.base.hash, self.head.hash]
        with tempfile.TemporaryDirectory(prefix="machmeter-gate-") as folder:
            run = Scratch(folder=folder, commits=hashes, patterns=patterns, rounds=rounds)
            if not run.run_apart():
                raise BadInput("asv could not run the benchmarks; the cause is above")
            recorded = defaultdict(list)
            for each in run.store.records(run.store.record_names()):
                recorded[each.commit, each.environment, each.job.key].append(each)
            environments = sorted({each.environment for each in run.store.readable_results()})
            rows = selected_rows(run.store.benchmarks(), patterns)

        pairs, foreign = {}, []
        for row, environment in itertools.product(rows, environments):
            if key := row.key:
                before, after = (recorded[each, environment, key] for each in hashes)
                if self.base == self.head:  # each round has run it twice
                    before, after = before[::2], after[1::2]
                # A process that died, or was never started, has left no record.
                lost = [Record(job=job_named(*key), status="error", message=NO_CAUSE)]
                base, head = (each + lost * (rounds - len(each)) for each in (before, after))
                pairs[row, environment] = Pair(environment, base, head, self.thresholds)
            else:
                job, why = job_named("", "", row.benchmark), "the gate judges only a Suite's rows"
                foreign.append(Record(job=job, status="skipped", message=why))
        return pairs, foreign
