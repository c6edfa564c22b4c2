"""Both sides run the working tree's cases. This finds how the sides' own benchmarks differ."""

from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from machmeter.core.files_of_tests import FilesOfTests
from machmeter.gate.packages import Side, commit_of
from machmeter.results.commits import Repository
from machmeter.results.working_tree import snapshot


class Instrument(NamedTuple):
    changed_benchmarks: Collection[str] = ()
    """These files of the working tree's benchmarks are not as the base has them."""
    changed_by_head: Collection[str] = ()
    """These are all the files that differ between the two sides."""
    between_sides: Collection[str] = ()
    """These of them are benchmarks or tests."""


def have_other_benchmarks(conf: Any, base: Side, head: Side) -> bool:
    """A wheel or a release has none of its own, and so has the working tree's."""
    if not ((one := commit_of(base)) and (other := commit_of(head))):
        return True
    tree, folder = Path(conf.repo).resolve(), Path(conf.benchmark_dir).resolve()
    changed = Repository(conf).changed_files(one, other)
    return any((tree / name).is_relative_to(folder) for name in changed)


def instrument_of(conf: Any, one: Side, other: Side, *, tests: Collection[str]) -> Instrument:
    """`tests` are the files of the rows that are tests."""
    if not (base := commit_of(one)):
        return Instrument()
    repository, head = Repository(conf), commit_of(other)
    by_head = repository.changed_files(base, head) if head else ()
    tree, folder = Path(conf.repo).resolve(), Path(conf.benchmark_dir).resolve()
    if not ((tree / ".git").exists() and folder.is_relative_to(tree)):
        return Instrument((), by_head)  # no commit holds the benchmarks
    left_out = [conf.env_dir, conf.results_dir, conf.html_dir]
    with snapshot(tree, left_out, within=tree if tests else folder) as commit:
        changed = repository.changed_files(base, repository.commit(commit))
    installed = list(Path(conf.env_dir).glob("*/lib/python*/site-packages"))
    files = FilesOfTests([tree], list(tests), installed, {tree / each for each in tests})

    def is_of_it(name: str) -> bool:
        return (tree / name).is_relative_to(folder) or bool(tests and tree / name in files)

    return Instrument(sorted(filter(is_of_it, changed)), by_head, sorted(filter(is_of_it, by_head)))
