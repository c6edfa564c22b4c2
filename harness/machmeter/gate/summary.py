"""What the gate's findings come to, and what they leave out."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import get_args

from machmeter.core.flags import NOT_IN_COMMIT, TOO_LARGE
from machmeter.gate.finding import Finding, Outcome
from machmeter.results.record import Record

ORDER = get_args(Outcome)
NO_OWN_TESTS = (
    "A wheel or a release has no tests or benchmarks of its own, so both sides ran the working "
    "tree's, even if those ask for less"
)


@dataclass(frozen=True)
class Summary:
    findings: Sequence[Finding]
    skipped: Sequence[Record]
    """There is one for each row that ran at neither commit."""
    strict: bool = False
    changed_benchmarks: Collection[str] = ()
    """These files of the benchmarks that both sides ran are not as the base has them."""
    between_sides: Collection[str] = ()
    """The two sides' own versions of these benchmarks or tests differ."""
    unmeasured: Sequence[str] = ()
    """The head changes these files, but both sides read the working tree's."""
    unbuilt: str = ""
    """These lines say which side did not build, and why."""
    other_versions: Sequence[str] = ()
    """The sides have brought these changes of libraries."""
    base_is_packaged: bool = False
    """It is a wheel or a release of the project, which has no tests or adapters of its own."""

    @property
    def status(self) -> int:
        if any(each.faults or (self.strict and each.is_unsure) for each in self.findings):
            return 1
        return 2 if self.gap else 0

    @property
    def gap(self) -> str:
        """Says why the findings are no verdict on the project, if they are not."""
        if self.unbuilt:
            return self.unbuilt.partition("\n")[0]
        own = [finding for finding in self.findings if finding.own]
        ran = {finding.implementation for finding in self.findings}
        for record in sorted(self.skipped, key=lambda each: NOT_IN_COMMIT not in each.flags):
            if record.job.is_a_test and {NOT_IN_COMMIT, TOO_LARGE} & {*record.flags}:
                test = record.job.case.label
                why = record.message.removeprefix(f"{test.partition('[')[0]}: ")
                return f"{test} ran at neither commit: {why}"
            is_missing = NOT_IN_COMMIT in record.flags or (record.job.own and not own)
            if is_missing and (name := record.job.implementation) not in ran:
                return f"{name} ran at neither commit: {record.message}"
        if not self.findings:
            return "none of the selected rows can run here, so there is nothing to judge"
        if self.unmeasured:
            return (
                f"both sides read the working tree's {self.unmeasured[0]}, so its change was "
                "not judged. Install a kernel with the project; keep a reference in the benchmarks"
            )
        if hidden := next((each for each in self.findings if each.blind_spot), None):
            return f"{hidden.row} could not be judged: {hidden.blind_spot}"
        # Nothing tells a function that is new since a package from one that was renamed.
        unjudged = {"unsure", "new"} if self.base_is_packaged else {"unsure"}
        if {each.verdict for each in own or self.findings} <= unjudged:
            return "no row of the project's could be judged; each row's note says why"
        return ""

    @property
    def caveats(self) -> list[str]:
        said = {
            "The benchmarks differ from the base's. Unless a note says otherwise, both sides ran "
            "the working tree's references and cases": self.changed_benchmarks,
            "The head changes these benchmarks or tests": [
                each for each in self.between_sides if each not in self.changed_benchmarks
            ],
            "The sides' libraries differ": self.other_versions,
        }
        lines = [f"{what}: {', '.join(names)}" for what, names in said.items() if names]
        return lines + [NO_OWN_TESTS] * self.base_is_packaged

    @property
    def line(self) -> str:
        counts = Counter(finding.verdict for finding in self.findings)
        if counts["unbuilt"]:
            return "Failed: the head did not build"
        verdicts = ", ".join(f"{counts[each]} {each}" for each in ORDER if counts[each])
        line = f"{('Passed', 'Failed', 'No verdict')[self.status]}: {verdicts or 'no row ran'}"
        for cost in ("host time", "memory"):
            if count := sum(cost in finding.faults for finding in self.findings):
                line += f"; {count} with more {cost}"
        left_out = {
            "unsure": counts["unsure"],
            "unsure of host time or memory": sum(f.is_unsure for f in self.findings)
            - counts["unsure"],
            "with no time at the base": counts["new"],
            "skipped": len(self.skipped),
        }
        if total := sum(left_out.values()):
            kinds = ", ".join(f"{count} {kind}" for kind, count in left_out.items() if count)
            line += f". Not judged: {total} of {len(self.findings) + len(self.skipped)} ({kinds})"
        return line
