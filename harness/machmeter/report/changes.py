"""Puts a history's changes into words, for `report --changes` and the overview alike."""

import json
import shlex
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from machmeter.core import text
from machmeter.core.flags import DISTURBANCES
from machmeter.report.tables import print_csv, print_notes, table_of
from machmeter.results.changes import Change
from machmeter.results.points import SCALES
from machmeter.results.rows import SUFFIX

FIELDS = (
    *("case", "implementation", "commit", "change", "kind", "benchmark", "machine", "environment"),
    *("branch", "subject", "author", "date", "before_seconds", "after_seconds", "causes"),
    *("kernels", "message", "undone_by", "previous_commit", "unmeasured", "command"),
    *("blame", "figure", "before_bytes", "after_bytes"),
)


def print_changes(changes: Sequence[Change], style: str, caveats: Sequence[str]) -> None:
    if style == "json":
        print(json.dumps([dict(zip(FIELDS, _values(c), strict=True)) for c in changes], indent=2))
    elif style == "csv":
        print_csv(FIELDS, map(_values, changes), "\r\n")
    else:
        markdown = style == "markdown"
        print(table_of(list(map(_cells, changes)), markdown=markdown) or "No change was found.")
        print_notes([*to_settle(changes), *caveats], style)


def to_settle(changes: Iterable[Change]) -> Iterator[str]:
    """A line for each machine that has open changes."""
    unsettled = [each for each in changes if each.is_open and each.is_pressing]
    for machine in dict.fromkeys(each.record.machine for each in unsettled):
        blames = [each.blame for each in unsettled if each.record.machine == machine]
        said = f"{len(blames)} change{'s have' if blames[1:] else ' has'} no certain commit yet"
        if count := blames.count("undecided"):
            said += f", and {count} may be due to the GPU, driver, library or timer"
        yield f"{said}. To find out: machmeter settle --machine {shlex.quote(machine)}"


def commits_of(change: Change) -> str:
    is_a_range = change.unmeasured and change.previous
    return f"{is_a_range.short}..{change.commit.short}" if is_a_range else change.commit.short


def size_of(change: Change) -> str:
    size = text.show(change.size, "{:+.1%}") or change.kind
    return size if change.figure in (None, "time") else f"{size} {change.figure}"


def figures_of(change: Change) -> tuple[str, str]:
    """Before and after a step."""
    if not (change.step and change.figure):
        return "", ""
    show: Any = text.format_bytes if SCALES[change.figure].is_a_count else text.format_seconds
    return show(change.step.before), show(change.step.after)


def notes_on(change: Change) -> list[str]:
    opening = "attributed to" if change.blame == "other" else "cannot tell the commit from"
    notes = [f"{opening} {', '.join(change.causes)}"] * bool(change.causes)
    notes += filter(None, (change.message, change.kernels))
    if change.step and (flags := DISTURBANCES.intersection(change.record.flags)):
        notes.append(f"the GPU was {' and '.join(sorted(flags))}")
    if change.figure == "time" and change.record.pace_seconds:
        notes.append("at one pace of the host")
    if change.unmeasured and change.previous and change.blame != "other":
        notes.append(f"any of the {change.unmeasured + 1} commits since {change.previous.short}")
    if change.repairs:
        notes.append(f"undoes {change.repairs.commit.short}")
    if change.undone_by:
        doubt = ", unless the setup made that difference" * change.is_undone_in_doubt
        notes.append(f"until {change.undone_by.short}{doubt}")
    elif change.is_single_point:
        notes.append("measured only once")
    if change.remaining and (left := f"{change.remaining:+.1%}") != size_of(change):
        notes.append(f"{left} is left")
    return notes


def _values(change: Change) -> tuple[Any, ...]:
    record, commit, (benchmark, case, name) = change.record, change.commit, change.record.job.key
    sides, blanks = change.step[:2] if change.step else (None, None), (None, None)
    in_bytes = change.figure and SCALES[change.figure].is_a_count
    return (
        *(case, name, commit.hash, change.size, change.kind, benchmark.removesuffix(SUFFIX)),
        *(record.machine, record.environment, change.branch, commit.subject, commit.author),
        *(commit.date, *(blanks if in_bytes else sides), change.causes, change.kernels),
        *(change.message, *(each and each.hash for each in (change.undone_by, change.previous))),
        *(change.unmeasured, change.command, change.blame, change.figure),
        *(sides if in_bytes else blanks),
    )


def _cells(change: Change) -> dict[str, str]:
    benchmark, case, implementation = change.record.job.key
    commits, is_a_range = commits_of(change), change.unmeasured and change.previous
    named = commits if is_a_range else f"{commits} {change.commit.subject[:40]}"
    return {
        "commit": f"(at {commits})" if change.blame == "other" else named,
        "machine": change.record.machine,
        "benchmark": benchmark.removesuffix(SUFFIX),
        "case": case,
        "implementation": implementation,
        "change": size_of(change),
        **dict(zip(("before", "after"), figures_of(change), strict=True)),
        "notes": "; ".join(notes_on(change)),
    }
