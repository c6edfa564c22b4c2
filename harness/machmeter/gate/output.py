"""The gate's findings as a table, as Markdown for a job summary, or as JSON."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import get_args

from machmeter.core import text
from machmeter.gate.verdicts import BLOCKING, Finding, Outcome
from machmeter.report.tables import table_of
from machmeter.results.commits import Commit

FORMATS = ("table", "markdown", "json")
ORDER = get_args(Outcome)


def blocks(findings: Sequence[Finding]) -> bool:
    return any(finding.verdict in BLOCKING for finding in findings)


def render(style: str, base: Commit, head: Commit, findings: Sequence[Finding]) -> str:
    findings = sorted(
        findings, key=lambda each: (ORDER.index(each.verdict), -abs(each.change or 0))
    )
    if style == "json":
        return json.dumps([vars(finding) for finding in findings], indent=2)
    counts = Counter(finding.verdict for finding in findings)
    verdict = ("Failed: " if blocks(findings) else "Passed: ") + ", ".join(
        f"{count} {outcome}" for outcome, count in counts.items()
    )
    commits = [
        f"{name}: {each.short} {each.subject}" for name, each in (("Base", base), ("Head", head))
    ]
    several = len({finding.environment for finding in findings}) > 1
    lines = [_cells(finding, several) for finding in findings]
    if style == "table":
        return "\n".join(
            [table_of(lines, markdown=False), "", *map(text.printable, commits), verdict]
        )

    moved = [line for line in lines if line["verdict"] != "same"]
    parts = [
        f"### machmeter gate. {verdict}",
        "\n".join(f"- {text.markdown(commit)}" for commit in commits),
        table_of(moved, markdown=True),
    ]
    if same := lines[len(moved) :]:
        table = table_of(same, markdown=True)
        parts.append(f"<details><summary>The same: {len(same)}</summary>\n\n{table}\n\n</details>")
    return "\n\n".join(filter(None, parts))


def _cells(finding: Finding, with_environment: bool) -> dict[str, str]:
    times = {"base": finding.base_seconds, "head": finding.head_seconds}
    return {
        "verdict": finding.verdict,
        "benchmark": finding.benchmark,
        "case": finding.case,
        "implementation": finding.implementation,
        **({"environment": finding.environment} if with_environment else {}),
        **{name: text.format_seconds(time) if time else "" for name, time in times.items()},
        "change": text.show(finding.change, "{:+.2%}"),
        "threshold": text.show(finding.threshold, "{:.1%}"),
        "note": finding.note,
    }
