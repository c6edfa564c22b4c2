"""`machmeter gate` judges a commit, the working tree, a wheel or a release against another."""

import functools
import os
import sys
import tempfile
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from machmeter.asv_glue.project import config_for_packages, has_config, load_config
from machmeter.asv_glue.selection import checked_patterns
from machmeter.cli import options
from machmeter.core.errors import BadInput, check_choice
from machmeter.core.text import printable
from machmeter.gate.packages import Package, Side, package_named
from machmeter.report.tables import messages
from machmeter.results.commits import STAGED_VARIABLE, Commit, Repository
from machmeter.results.working_tree import snapshot


def gate(
    base: Annotated[
        str, typer.Argument(help="What to compare with: a commit, a wheel, or NAME==VERSION.")
    ] = "HEAD",
    head: Annotated[str, typer.Argument(help="What to judge. Default: the working tree.")] = "",
    patterns: options.Patterns = None,
    threshold: options.Threshold = "1%",
    host_threshold: options.HostThreshold = "5%",
    enqueue_threshold: options.EnqueueThreshold = "20%",
    memory_threshold: options.MemoryThreshold = "5%",
    rounds: options.Rounds = 5,
    merge_base: Annotated[
        bool, typer.Option("--merge-base", help="Compare with where HEAD left BASE.")
    ] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on an unsure row too.")] = False,
    style: Annotated[str, typer.Option("--format", help="table, markdown or json.")] = "table",
    summary: Annotated[Path | None, typer.Option(help="A file to add the Markdown to.")] = None,
    isolated: options.Isolated = False,
) -> None:
    """Measure BASE and HEAD side by side. Exit 1 if HEAD is slower, wrong or has lost a row."""
    from machmeter.gate import output
    from machmeter.gate.stages import Gate
    from machmeter.gate.thresholds import Thresholds

    check_choice("format", style := style.lower(), output.FORMATS)
    thresholds = Thresholds.parse(threshold, host_threshold, enqueue_threshold, memory_threshold)
    selection = checked_patterns(patterns)
    options.announce_isolation(isolated)
    with ExitStack() as undo:
        conf, before, after = _sides(base, head, merge_base, undo)
        try:  # now, and not after an hour of measuring
            file = undo.enter_context((summary or Path(os.devnull)).open("a", encoding="utf-8"))
        except OSError as error:
            raise BadInput(f"cannot write {summary}: {error.strerror}") from None
        found = Gate(thresholds, rounds, strict).run(conf, before, after, selection)
        print(output.render("markdown", before, after, found), file=file)
    print(output.render(style, before, after, found))
    if style == "json":  # its rows have no place for these
        notes = [*found.unbuilt.splitlines(), *messages(found.skipped), *found.caveats, found.line]
        print(*map(printable, notes), sep="\n", file=sys.stderr)
    if found.status == 2:
        raise BadInput(found.gap)
    raise typer.Exit(found.status)


def _sides(base: str, head: str, merge_base: bool, undo: ExitStack) -> tuple[Any, Side, Side]:
    one, other = package_named(base), package_named(head)
    if merge_base and (one or other):
        raise BadInput("--merge-base needs two commits; give $(git merge-base A B) as the base")
    if one and other and not has_config():
        folder = undo.enter_context(tempfile.TemporaryDirectory(prefix="machmeter-"))
        return config_for_packages(other.name, folder), one, other
    conf = load_config()

    @functools.cache
    def commit(name: str) -> Commit:
        return Repository(conf).commit(name or undo.enter_context(_working_tree(conf)))

    def completed(package: Package, opposite: str) -> Package:
        """A library that the project uses comes with the same commit as the other side has."""
        return (
            package if package.is_the_project(conf) else package._replace(beside=commit(opposite))
        )

    if not (one and other):
        Repository(conf).pull()
    before = completed(one, "" if other else head) if one else commit(base)
    after = completed(other, "" if one else base) if other else commit(head)
    if merge_base:
        before = Repository(conf).fork_point(commit(base), commit(head))
    if before == after and not head:
        raise BadInput(f"the working tree is the same as {base}, so there is nothing to judge")
    return conf, before, after


def _working_tree(conf: Any) -> AbstractContextManager[str]:
    if not Path(conf.repo, ".git").exists():
        raise BadInput(f"{conf.repo} is not a checkout, so name two commits")
    left_out = [conf.env_dir, conf.results_dir, conf.html_dir]
    return snapshot(Path(conf.repo), left_out, staged=os.environ.get(STAGED_VARIABLE, ""))
