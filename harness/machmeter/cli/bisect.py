"""`machmeter bisect` finds the commit that made a row slower or wrong."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

import typer

from machmeter.asv_glue.project import load_config
from machmeter.asv_glue.selection import checked_patterns
from machmeter.cli import options
from machmeter.core.errors import BadInput
from machmeter.core.text import printable
from machmeter.results.commits import Commit, Repository


def bisect(
    good: Annotated[str, typer.Argument(help="A commit that is right and fast.")],
    bad: Annotated[str, typer.Argument(help="A later one that is not.")],
    patterns: options.Patterns = None,
    threshold: options.Threshold = "1%",
    host_threshold: options.HostThreshold = "5%",
    enqueue_threshold: options.EnqueueThreshold = "20%",
    memory_threshold: options.MemoryThreshold = "5%",
    rounds: options.Rounds = 5,
    isolated: options.Isolated = False,
) -> None:
    """Find the first commit that the gate would stop. Exit 1 if there is one."""
    from machmeter.gate import bisection, output
    from machmeter.gate.stages import Gate
    from machmeter.gate.summary import Summary
    from machmeter.gate.thresholds import Thresholds

    thresholds = Thresholds.parse(threshold, host_threshold, enqueue_threshold, memory_threshold)
    selection, repository = checked_patterns(patterns), Repository(conf := load_config())
    options.announce_isolation(isolated)
    repository.pull()
    first, last = repository.commit(good), repository.commit(bad)
    if first == last or repository.fork_point(first, last) != first:
        raise BadInput(f"{good} must be an ancestor of {bad}")

    def gate(base: Commit, head: Commit, rows: Sequence[str]) -> Summary:
        return Gate(thresholds, rounds, strict=True).run(conf, base, head, rows)

    commits, doubts = [first, *repository.commits(f"{first.hash}..{last.hash}")[::-1]], []
    for part in bisection.parts_of(commits, selection, gate):
        (base, *later), at_last = part
        if part.has_regressed:
            break
        print(output.render("table", base, later[-1], replace(at_last, strict=not at_last.gap)))
        doubts += [part.doubt] * bool(part.doubt)
    else:
        if doubts:
            raise BadInput(doubts[0])
        print(f"{printable(bad)} is neither slower nor wrong, so there is nothing to find.")
        return
    culprit = bisection.bisect(later, at_last, functools.partial(gate, base))
    print(output.render("table", base, culprit.commits[-1], culprit.summary))
    for doubt in doubts:
        print(printable(f"Earlier in the range, {doubt}"))
    for each in bisection.left_unexplained(at_last, culprit):
        print(printable(f"{each.row} also fails at {later[-1].short}; bisect it alone, with -b."))
    if culprit.commits[1:]:
        print("\nThe first bad commit is one of these. All but the last could not be judged:")
    else:
        print("\nThe first bad commit is:")
    print(*(printable(f"{each.hash} {each.subject}") for each in culprit.commits), sep="\n")
    raise typer.Exit(1)
