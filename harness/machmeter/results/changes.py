"""Says where each row of a track got slower or faster, broke, vanished or recovered, and why."""

import itertools
import math
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from machmeter.core.kernels import differences
from machmeter.core.text import format_bytes
from machmeter.results import blame, steps
from machmeter.results.blame import Attribution, Blame
from machmeter.results.commits import Commit, Repository
from machmeter.results.compare import least_change
from machmeter.results.history import Series, Track, load_tracks, other_setup, was_ever_run
from machmeter.results.points import SCALES, Figure, Points, comparable, points_of
from machmeter.results.record import Record
from machmeter.results.rows import Key, rows_of
from machmeter.results.store import Store

Kind = Literal[
    "wrong", "failed", "vanished", "slower", "faster", "more", "less", "recovered", "unclear"
]
KINDS: dict[str, Kind] = {
    "wrong": "wrong",
    "error": "failed",
    "skipped": "vanished",
    "ok": "recovered",
}
UNLISTED = "the suite no longer has this row"
HIDDEN = "no step shows, but the GPUs' difference may hide one"
SMALL = 0.02  # a row that might not show this much gets a caveat
NEAR = 20  # this many points on each side of a step are kept, to show it


class Shift(NamedTuple):
    before: float
    after: float
    """These are seconds or bytes, as on the GPU that measured the commit."""
    log: float
    error: float


@dataclass(kw_only=True)
class Change:
    kind: Kind
    branch: str
    commit: Commit
    """This is the first measured commit that shows the change."""
    previous: Commit | None
    """This is the last measured commit that does not."""
    unmeasured: int
    """Any of this many commits between the two may have made it instead."""
    record: Record
    blame: Blame
    causes: tuple[str, ...]
    message: str = ""
    undone_by: Commit | None = None
    figure: Figure | None = None
    kernels: str = ""

    # Only a step has these.
    step: Shift | None = None
    near: tuple[Sequence[float], Sequence[float]] = ((), ())
    is_single_point: bool = False
    """It rests on one run of the newest commit."""
    is_undone_in_doubt: bool = False
    """The step that undid it may be the GPU's, a library's or the timer's."""
    remaining: float | None = None
    """Later commits have left this much of it."""
    repairs: "Change | None" = None

    def undo(self, later: "Change") -> None:
        self.undone_by, self.is_undone_in_doubt = later.commit, later.blame == "undecided"

    @property
    def size(self) -> float | None:
        """0.01 means 1% more. A rise from nothing has no size."""
        return self.step.after / self.step.before - 1 if self.step and self.step.before else None

    @property
    def weight(self) -> float:
        """Halving a time weighs as much as doubling it, and any other cost as much as 1%."""
        of_time = self.step if self.figure == "time" else None
        return abs(of_time.log) if of_time else 0.01 if self.figure else 1

    @property
    def is_open(self) -> bool:
        """More runs could name its commit, or clear that."""
        is_doubtful = self.unmeasured or self.is_single_point or self.blame == "undecided"
        return bool(is_doubtful and self.previous and self.blame != "other")

    @property
    def is_pressing(self) -> bool:
        """It still holds, and is no gain. One that is undecided may hide a loss or a repair."""
        is_gain = self.kind in ("faster", "less", "recovered") and self.blame != "undecided"
        return not (self.undone_by or is_gain)

    @property
    def command(self) -> str:
        if not self.is_open:
            return ""
        # A dot stands for each quote, which the shell would make hard to read.
        benchmark, *labels = self.record.job.key
        case, name = (re.escape(repr(each)[1:-1]).replace(r"\-", "-") for each in labels)
        row = rf"^{re.escape(benchmark)}\(.{case}., .{name}.\)$"
        which = ["--machine", self.record.machine, *["--all"] * (not self.is_pressing), "-b", row]
        return f"machmeter settle {shlex.join(which)}"


@dataclass
class Changes:
    found: list[Change] = field(default_factory=list)
    """The newest comes first, and within a commit the weightiest."""
    noise: dict[Key, float] = field(default_factory=dict)
    """This holds each row that has two times or more."""
    least_visible: dict[Key, float] = field(default_factory=dict)
    """This is infinite for a row that has fewer."""

    def caveats(self, rows: Iterable[Key]) -> list[str]:
        """What finding no step in these rows does not show."""
        said, least = [], [self.least_visible.get(key, 0) for key in rows]
        if unchecked := least.count(math.inf):
            said.append(f"{_rows(unchecked)} fewer than two times, so no step can show.")
        if noisy := [each for each in least if SMALL < each < math.inf]:
            said.append(
                f"{_rows(len(noisy))} too much noise or too few points to be sure of showing "
                f"{SMALL:.0%} at the newest commit; the worst needs {max(noisy):.0%}."
            )
        return said


Searched = list[tuple[Track, Changes]]


def search(store: Store, repository: Repository, only: Iterable[str]) -> Searched:
    """Each track of these commits, with its changes."""
    tracks, benchmarks = load_tracks(store, repository, only), store.benchmarks()
    return [(each, find_changes(each, repository.branches, benchmarks)) for each in tracks]


def find_changes(
    track: Track, branches: Mapping[str, Sequence[Commit]], benchmarks: Mapping[str, Any]
) -> Changes:
    """Each branch is searched apart. What two share is given once, as the first of them has it."""
    listed = {row.key for name, b in benchmarks.items() for row in rows_of(name, b["params"])}
    changes, found = Changes(), dict[tuple[object, ...], Change]()
    least = changes.least_visible
    for name, commits in branches.items():
        branch = _Branch(name, commits, track)
        rows = {key: branch.part_of(each) for key, each in track.series.items()}
        rows = {key: series for key, series in rows.items() if series and was_ever_run(series)}
        own = [c for key, each in rows.items() for c in branch.of_status(each, key in listed)]
        timed = {key: comparable(series) for key, series in rows.items()}
        for figure, scale in SCALES.items():
            lines = {key: line for key in rows if (line := points_of(timed[key], figure))}
            usual = steps.usual_noise(points for _, points in lines.values())
            for key, (records, points) in lines.items():
                seen = steps.find_steps(points, usual, scale.threshold)
                own += _followed(list(branch.of_figure(figure, records, points, seen)))
                if figure == "time":
                    own += branch.of_hidden_steps(records, points, seen.unseen)
                    # Stored seconds are noisier than those at one pace.
                    unpaced = steps.USUAL_NOISE["host"] * bool(records[-1].pace_seconds)
                    changes.noise.setdefault(key, max(seen.noise, unpaced))
                    least[key] = min(seen.least_visible, least.get(key, math.inf))
        for key in rows:
            least.setdefault(key, math.inf)
        for c in own:
            found.setdefault((c.record.job.key, c.commit.hash, c.kind, c.figure, c.blame), c)
    places = {commit.hash: place for place, commit in enumerate(track.commits)}
    changes.found = sorted(found.values(), key=lambda c: (-places[c.commit.hash], -c.weight))
    return changes


class _Branch:
    def __init__(self, name: str, commits: Sequence[Commit], track: Track) -> None:
        self._name, self._commits = name, commits
        self._places = {commit.hash: place for place, commit in enumerate(commits)}
        self._measured = [self._places[c.hash] for c in track.commits if c.hash in self._places]

    def part_of(self, series: Series) -> Series:
        return [record for record in series if record.commit in self._places]

    def of_status(self, series: Series, is_listed: bool) -> list[Change]:
        """A failed build hides the row's own status, so it neither begins nor ends a fault."""
        changes: list[Change] = []
        last: Record | None = None
        built, troubles = last, list[Change]()
        for record in _without_lost_builds(series):
            is_lost, commit = record.is_lost, self._commits[self._places[record.commit]]
            for each in troubles * (not is_lost):
                if each.record.is_lost or each.record.status != record.status:
                    each.undone_by = commit
                    troubles.remove(each)
            old = last if is_lost or record.status == "ok" else built
            if record.status != (old.status if old else "ok"):
                why = blame.of_a_status(old, record)
                changes.append(self._change(KINDS[record.status], old, record, why))
                changes[-1].message = record.message
                troubles += changes[-1:] * (changes[-1].kind != "recovered")
            last, built = record, built if is_lost else record
        later = [place for place in self._measured if place > self._places[series[-1].commit]]
        if last and later and not is_listed and last.status != "skipped":
            gone = self._change("vanished", last, last, Attribution("other", ("the suite",)))
            gone.commit, gone.unmeasured, gone.message = self._commits[later[0]], 0, UNLISTED
            changes.append(gone)
            for each in troubles:
                each.undone_by = gone.commit
        return changes

    def of_figure(
        self, figure: Figure, records: Series, points: Points, seen: steps.Steps
    ) -> Iterator[Change]:
        places, setups, scale = points.places, points.setups, SCALES[figure]
        found = [(each, True) for each in seen.across] + [(each, False) for each in seen.within]
        cuts = sorted({0, *(step.at for step, _ in found), places[-1] + 1})
        for step, is_across in sorted(found, key=lambda each: each[0].at):
            ends = (np.flatnonzero(places == each) for each in (step.earliest - 1, step.latest))
            pairs = list(itertools.product(*ends))
            alike = [(i, j) for i, j in pairs if setups[i] == setups[j]]
            i, j = pairs[0] if is_across else (alike or pairs)[-1]
            old, new = records[i], records[j]
            if is_across:
                is_large = abs(step.size) > math.log1p(scale.offset) + 3 * step.error
                why = blame.across_setups(old, new, is_bridged=bool(alike), is_large=is_large)
            else:
                why = blame.within_a_setup(old, new)
            kinds: tuple[Kind, Kind] = (
                ("faster", "slower") if figure == "time" else ("less", "more")
            )
            change = self._change(kinds[step.size > 0], old, new, why)
            start, at, end = np.searchsorted(places, cuts[cuts.index(step.at) - 1 :][:3])
            level = points.logs[at:end][setups[at:end] == setups[j]].mean()
            before, after = (math.exp(each) - scale.floor for each in (level - step.size, level))
            if scale.is_a_count:
                before, after = (scale.read(each) or 0 for each in (old, new))
            change.figure, change.step = figure, Shift(before, after, step.size, step.error)
            sides = step.levelled[start:at][-NEAR:], step.levelled[at:end][:NEAR]
            change.near = tuple(np.exp(each[~np.isnan(each)]).tolist() for each in sides)
            is_repeated = at + 1 < len(records) or new.earlier or scale.is_a_count
            change.is_single_point = not is_repeated and why.blame != "other"
            change.kernels = differences(old.kernels, new.kernels)
            notes = []
            if is_across and why.blame == "commit" and scale.offset and old.gpu != new.gpu:
                notes.append(f"the GPU changed too, so this may be off by {scale.offset:.0%}")
            if old.job.is_a_test and old.bytes != new.bytes:  # the library may make a test's inputs
                sizes = " → ".join(format_bytes(each.bytes) for each in (old, new))
                notes.append(f"the test's arrays changed too: {sizes}")
            change.message = "; ".join(notes)
            yield change

    def of_hidden_steps(self, timed: Series, points: Points, unseen: list[int]) -> Iterator[Change]:
        for first in np.searchsorted(points.places, unseen):
            old, new = timed[first - 1], timed[first]
            if blame.may_hide_a_step(old, new) and (causes := other_setup(old, new)):
                change = self._change("unclear", old, new, Attribution("undecided", causes))
                change.figure, change.message = "time", HIDDEN
                change.kernels = differences(old.kernels, new.kernels)
                yield change

    def _change(self, kind: Kind, old: Record | None, new: Record, why: Attribution) -> Change:
        start, place = self._places[old.commit] if old else None, self._places[new.commit]
        return Change(
            kind=kind,
            branch=self._name,
            commit=self._commits[place],
            previous=None if start is None else self._commits[start],
            unmeasured=0 if start is None else place - start - 1,
            record=new,
            **why._asdict(),
        )


def _without_lost_builds(series: Series) -> Iterator[Record]:
    """A row begins when it first runs. A failed build before that fails even a row that skips."""
    has_run = any(each.status != "skipped" and not each.is_lost for each in series)
    if not has_run:
        return iter(series[-1:])
    return itertools.dropwhile(lambda r: r.status == "skipped" or r.is_lost, series)


def _followed(changes: list[Change]) -> list[Change]:
    """A step that the next one takes back exactly is a pair with it. The others add up."""
    standing: list[tuple[Change, Shift]] = []
    for change, step in ((c, c.step) for c in changes if c.step and c.blame != "other"):
        may_pair = standing and not _is_surer(change, standing[-1][0])
        if may_pair and abs((last := standing[-1][1]).log + step.log) <= _noise_of(last, step):
            change.repairs = standing.pop()[0]
            change.repairs.undo(change)
        else:
            standing.append((change, step))
    for index, (change, step) in enumerate(standing):
        left, sign = step.log, math.copysign(1, step.log)
        for later, other in standing[index + 1 :]:
            if sign < 0 and _is_surer(later, change):
                continue  # if the gain was the GPU's, the commit's loss stands alone
            if sign * (left := left + other.log) <= _noise_of(step, other):
                change.undo(later)
                break
        else:
            is_less = sign * left < abs(step.log) and change.figure == "time"
            change.remaining = math.expm1(left) if is_less else None
    return changes


def _is_surer(later: Change, earlier: Change) -> bool:
    return (earlier.blame, later.blame) == ("undecided", "commit")


def _noise_of(step: Shift, later: Shift) -> float:
    return min(least_change(3 * math.hypot(step.error, later.error)), abs(step.log) / 2)


def _rows(count: int) -> str:
    return "1 row has" if count == 1 else f"{count} rows have"
