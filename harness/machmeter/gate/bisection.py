"""Finds the first commit at which the gate blocks in the way that it does at the last."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from machmeter.gate.finding import Finding
from machmeter.gate.summary import Summary
from machmeter.results.commits import Commit
from machmeter.results.rows import SUFFIX

Judge = Callable[[Commit, Sequence[str]], Summary]  # one commit against the good one
Compare = Callable[[Commit, Commit, Sequence[str]], Summary]  # a base, a head and the patterns


@dataclass(frozen=True)
class Culprit:
    commits: Sequence[Commit]
    """The fault came with one of these. The last has it, and the others could not be judged."""
    summary: Summary
    """This is the gate's verdict on the last."""


class Part(NamedTuple):
    commits: Sequence[Commit]
    summary: Summary
    """This is the gate's verdict on the last against the first."""

    @property
    def has_regressed(self) -> bool:
        blocking = (each for each in self.summary.findings if each.faults)
        return any(each.base_seconds or not each.base_fails for each in blocking)

    @property
    def doubt(self) -> str:
        """Says why a part that has not been seen to regress may have done so."""
        first, last, findings = self.commits[0].short, self.commits[-1].short, self.summary.findings
        if any(each.faults for each in findings):
            why = (
                "both fail today's benchmarks. Start from an earlier commit, or if those have "
                f"changed since, check out {last} and bisect up to it"
            )
        elif self.summary.status:
            why = self.summary.gap or "a row is unsure"
        else:
            return ""
        return f"{last} cannot be told apart from {first}: {why}"


def parts_of(commits: Sequence[Commit], patterns: Sequence[str], gate: Compare) -> Iterator[Part]:
    """Where a row is new or its test has changed, only parts of the range can be compared."""
    whole = Part(commits, summary := gate(commits[0], commits[-1], patterns))
    is_hidden = any(
        each.blind_spot or each.verdict == "new" or (each.faults and summary.between_sides)
        for each in summary.findings
    )
    if len(commits) == 2 or whole.has_regressed or summary.unbuilt or not is_hidden:
        yield whole
        return
    middle = len(commits) // 2
    print(f"machmeter: dividing the range at {commits[middle].short}", file=sys.stderr)
    yield from parts_of(commits[: middle + 1], patterns, gate)
    yield from parts_of(commits[middle:], patterns, gate)


def left_unexplained(at_last: Summary, culprit: Culprit) -> list[Finding]:
    """These rows block at the last commit for a reason that the culprit did not bring."""
    explained = {_row(each): each.faults for each in culprit.summary.findings}
    return [each for each in at_last.findings if each.faults - explained.get(_row(each), set())]


def bisect(commits: Sequence[Commit], at_last: Summary, judge: Judge) -> Culprit:
    """`commits` follow the good one, the oldest first. `at_last` must have a row that blocks."""
    faults = {_row(each): each.faults for each in at_last.findings if each.faults}
    patterns = sorted({each.pattern for each in at_last.findings if each.faults and each.benchmark})
    suspects, unknown, summary = list(commits), set[Commit](), at_last
    while untried := [each for each in suspects[:-1] if each not in unknown]:
        middle = (len(suspects) - 2) / 2
        commit = min(untried, key=lambda each: abs(suspects.index(each) - middle))
        state = _state(found := judge(commit, patterns), faults)
        if state == "bad":
            suspects, summary = suspects[: suspects.index(commit) + 1], found
        elif state == "good":
            suspects = suspects[suspects.index(commit) + 1 :]
        else:
            unknown.add(commit)
        print(f"machmeter: {commit.short} is {state}; {len(suspects)} left", file=sys.stderr)
    return Culprit(suspects, summary)


def _state(
    summary: Summary, faults: dict[tuple[str, ...], set[str]]
) -> Literal["good", "bad", "stepped over"]:
    """A commit with another fault, such as a failed build, says nothing of the one sought."""
    found = {_row(each): each for each in summary.findings}
    if any(found[row].faults & sought for row, sought in faults.items() if row in found):
        return "bad"
    if {"unbuilt"} in faults.values():
        return "good"
    absent = {(r.job.key[0].removesuffix(SUFFIX), *r.job.key[1:]) for r in summary.skipped}
    is_clear = all(
        found[row].rules_out(sought) if row in found else row[:3] in absent
        for row, sought in faults.items()
    )
    return "good" if is_clear else "stepped over"


def _row(finding: Finding) -> tuple[str, ...]:
    return finding.benchmark, finding.case, finding.implementation, finding.environment
