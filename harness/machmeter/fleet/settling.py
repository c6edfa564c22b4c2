"""Measures commits on this GPU until each open change has a single one, or none is left to try."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from machmeter.asv_glue.scratch import DISCOVER_ONLY
from machmeter.asv_glue.selection import matching
from machmeter.core.errors import BadInput, check_choice
from machmeter.fleet.here import measured
from machmeter.results.changes import Change, find_changes
from machmeter.results.commits import Commit, Repository
from machmeter.results.history import Track, load_tracks
from machmeter.results.merge import merge_results
from machmeter.results.record import Record
from machmeter.results.rows import Key, RowName, rows_of
from machmeter.results.store import Store


class Settling:
    def __init__(self, conf: Any, machine: str, rounds: int, *, everything: bool) -> None:
        self._store, self._repository = Store(conf.results_dir), Repository(conf)
        self._machine, self._rounds, self._everything = machine, rounds, everything
        self._gave_a_time: dict[tuple[Key, Commit], bool] = {}
        """This holds what has been tried."""
        self._unbuilt: set[tuple[str, str]] = set()
        """This holds the environment and the hash of each stored commit that did not build."""
        self._versions: dict[Key | None, str] = {}
        """This holds asv's version of each row in today's suite."""

    def is_wanted(self, change: Change) -> bool:
        return change.is_open and self._matters(change)

    def open_changes(self, patterns: Sequence[str]) -> list[Change]:
        tracks = self._tracks()
        rows = [RowName.of(key) for track in tracks for key in track.series]
        keys = {row.key for row in (matching(rows, patterns) if patterns else rows)}
        return [c for c in self._changes(tracks) if c.record.job.key in keys and self.is_wanted(c)]

    def settle(self, sought: Sequence[Change]) -> list[Change]:
        """Returns the changes that now lie where those did."""
        bounds = {(c.record.job.key, each) for c in sought for each in self._span(c)[1:]}
        self._list_the_suite(max(self._span(sought[0]), key=lambda c: self._builds(sought[0], c)))
        for row in {RowName.of(c.record.job.key) for c in sought if not self._is_runnable(c)}:
            print(f"machmeter: today's suite lacks {row.text} as it was", file=sys.stderr)
        changes = list(sought)
        while True:
            batches = defaultdict(list)
            for change in changes:
                is_sought = self.is_wanted(change) and self._is_runnable(change)
                if is_sought and (commits := self._next_for(change)):
                    batches[commits].append(change)
            if not batches:
                return list(filter(self._matters, changes))
            for commits, batch in batches.items():
                self._measure(commits, batch)
            found = self._changes(self._tracks())
            changes = [each for each in found if (each.record.job.key, each.commit) in bounds]

    def _matters(self, change: Change) -> bool:
        return self._everything or change.is_pressing

    def _next_for(self, change: Change) -> tuple[Commit, ...]:
        """A step's two ends come first, as only times from one GPU can be compared."""
        key, (first, *between, last) = change.record.job.key, self._span(change)
        ends = [each for each in (first, last) if change.step or change.blame == "undecided"]
        untried = [each for each in (*ends, *between) if (key, each) not in self._gave_a_time]
        untried = [each for each in untried if self._builds(change, each)]
        if not all(self._gave_a_time.get((key, each), True) for each in ends):
            return ()  # as when this machine lacks the row's library
        if ends := [each for each in ends if each in untried]:
            return tuple(ends)
        untried.sort(key=lambda each: abs(between.index(each) - (len(between) - 1) / 2))
        # asv lists the benchmarks at a commit that builds, and the branch's newest may not.
        return (*[first] * (change.kind == "failed"), untried[0]) if untried else ()

    def _builds(self, change: Change, commit: Commit) -> bool:
        return (change.record.environment, commit.hash) not in self._unbuilt

    def _measure(self, commits: Sequence[Commit], batch: Sequence[Change]) -> None:
        jobs = [each.record.job for each in batch]
        # The vendor's row runs too, or the ratio at these commits would be of two GPUs' times.
        vendors = {(*job.key[:2], job.vendor) for job in jobs} & self._versions.keys()
        keys = {job.key for job in jobs} | vendors
        shorts = " and ".join(each.short for each in commits)
        print(f"machmeter: measuring {shorts}", file=sys.stderr, flush=True)
        patterns = sorted(RowName.of(key).pattern for key in keys)
        with measured(commits, patterns, self._machine, self._rounds) as results:
            records = list(results.all_records())
            here, stored = _models_of(records), _models_of(each.record for each in batch)
            if here and stored and here.isdisjoint(stored):
                raise BadInput(
                    f"the GPU here is {min(here)}, and that of {self._machine} was {min(stored)}; "
                    "run this on one of that model"
                )
            merge_results(results, self._store)
        timed = {(each.job.key, each.commit) for each in records if each.status == "ok"}
        self._gave_a_time |= {(k, c): (k, c.hash) in timed for k in keys for c in commits}

    def _list_the_suite(self, commit: Commit) -> None:
        with measured([commit], DISCOVER_ONLY, self._machine) as results:
            for name, each in results.benchmarks().items():
                self._versions |= {r.key: each["version"] for r in rows_of(name, each["params"])}

    def _is_runnable(self, change: Change) -> bool:
        """Today's suite may have dropped its row, or revised that to measure something else."""
        return self._versions.get(change.record.job.key) == change.record.asv_version

    def _span(self, change: Change) -> list[Commit]:
        """From the last commit that is known to be before it, to the first known to be after."""
        line = self._repository.branches[change.branch]
        end = line.index(change.commit) + 1
        return line[end - change.unmeasured - 2 : end]

    def _tracks(self) -> list[Track]:
        if not (
            tracks := load_tracks(self._store, self._repository, self._repository.on_branches())
        ):
            raise BadInput(f"{self._store.folder} has no results; see `machmeter run`")
        check_choice("machine", self._machine, dict.fromkeys(each.machine for each in tracks))
        return [each for each in tracks if each.machine == self._machine]

    def _changes(self, tracks: Sequence[Track]) -> list[Change]:
        self._unbuilt = {
            (t.environment, c.hash) for t in tracks for c in t.commits if c.hash not in t.built
        }
        branches, listed = self._repository.branches, self._store.benchmarks()
        return [each for track in tracks for each in find_changes(track, branches, listed).found]


def _models_of(records: Iterable[Record]) -> set[str]:
    return {each.versions["gpu"] for each in records if "gpu" in each.versions}
