"""Turns a row's records into the points that are searched for steps, for each of its figures."""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from machmeter.results import clocks
from machmeter.results.compare import THRESHOLD
from machmeter.results.history import Series, setups_of
from machmeter.results.levels import Array, Indices
from machmeter.results.record import Record

Figure = Literal["time", "host time", "extra memory", "spills"]
CLOCK_SLACK = 0.01  # a jump that is this much more than the clock can explain is a step


class Points(NamedTuple):
    places: Indices
    """These count the commits that have a point, from 0. A commit has one for each setup."""
    logs: Array
    timers: NDArray[np.str_]
    """Each has a noise of its own."""
    gpus: Indices
    conditions: Indices
    """Points with one number here had the same driver, libraries and timer."""

    @property
    def setups(self) -> Indices:
        return self.conditions * (int(self.gpus.max()) + 1) + self.gpus

    def only(self, is_kept: NDArray[np.bool_]) -> "Points":
        return Points(*(each[is_kept] for each in self))  # type: ignore[arg-type]


class Scale(NamedTuple):
    read: Callable[[Record], float | None]
    threshold: float
    """The change to look for. Each is the gate's default."""
    floor: float = 0
    """This is added to each figure, as a large share of next to nothing is no cost."""
    is_a_count: bool = False
    """It is exact, and the same on each GPU of a model."""
    offset: float = 0
    """Two machines with one model of GPU may differ by this share."""


def _spilt_bytes(record: Record) -> int | None:
    return sum(kernel.local_bytes for kernel in record.kernels) if record.kernels else None


SCALES: dict[Figure, Scale] = {
    "time": Scale(lambda record: record.seconds, THRESHOLD, offset=0.08),
    "host time": Scale(
        lambda record: record.host_seconds or None, 0.2, 2e-6 / 0.2, offset=math.inf
    ),
    "extra memory": Scale(lambda record: record.extra_bytes, 0.05, 2**16 / 0.05, is_a_count=True),
    "spills": Scale(_spilt_bytes, 0.05, 1, is_a_count=True),
}


def comparable(series: Series) -> Series:
    """Each commit's newest time from each setup, the oldest first.

    Those of a throttled or shared GPU or a busy host are left out, unless that is usual, or has
    lasted to the newest commit and may be a commit's doing. So is a time whose commit was measured
    again by a setup that has both its neighbours, as `settle` does.
    """
    timed = [each for record in series if record.seconds for each in (*record.earlier, record)]
    usual = clocks.usual_pace(timed)
    steady = [record for record in timed if clocks.is_steady(record, usual)]
    if steady and 2 * len(steady) >= len(timed):
        since = list(itertools.takewhile(lambda r: r.commit != steady[-1].commit, timed[::-1]))
        timed = steady + since[::-1] * (len({each.commit for each in since}) > 1)
    places, setups = _numbered(each.commit for each in timed), list(setups_of(timed))
    at: dict[int, dict[Hashable, Record]] = defaultdict(dict)
    for place, setup, record in zip(places.tolist(), setups, timed, strict=True):
        at[place].pop(setup, None)
        at[place][setup] = record
    kept = []
    for place in range(len(at)):
        around = [at[each] for each in (place - 1, place + 1) if each in at]
        whole = [i for i, setup in enumerate(at[place]) if all(setup in each for each in around)]
        kept += list(at[place].values())[max(whole, default=0) :]
    return kept


def points_of(timed: Series, figure: Figure) -> tuple[Series, Points] | None:
    """The records that have the figure and a point for each, unless there is nothing to search."""
    read, _, floor, is_a_count, _ = SCALES[figure]
    records = [each for each in timed if read(each) is not None]
    values = np.array([read(each) for each in records], float)
    if (
        not records
        or records[0].commit == records[-1].commit
        or (is_a_count and not np.ptp(values))
    ):
        return None
    setups, timers = list(setups_of(records)), ["count" if is_a_count else "host"] * len(records)
    gpus = _numbered("" if is_a_count else gpu for gpu, _ in setups)
    if figure == "time":
        usual = clocks.usual_pace(records)
        values, timers = np.array(clocks.at_one_pace(records)), [_timer(r, usual) for r in records]
    elif figure == "host time":
        paces = [each.host_reference_seconds for each in records]
        usual = statistics.median([*filter(None, paces)] or [1])
        values *= [usual / (each or usual) for each in paces]
    places, conditions = _numbered(r.commit for r in records), _numbered(c for _, c in setups)
    points = Points(places, np.log(values + floor), np.array(timers), gpus, conditions)
    if figure == "time" and any(each.clock_mhz for each in records):
        points = _at_one_clock(points, [each.clock_mhz or np.nan for each in records])
    return records, points


def _timer(record: Record, usual_pace: float) -> str:
    """A point whose record is lost has no timer, and may have been on the host clock."""
    is_paced = record.pace_seconds and not clocks.is_off_pace(record, usual_pace)
    return "paced" if is_paced else record.timer or "host"


def _at_one_clock(points: Points, megahertz: Sequence[float]) -> Points:
    """Each setup's times at its mean clock, by a power that is fitted between the steps."""
    setups, clock = points.setups, np.log(megahertz)
    is_known = ~np.isnan(clock) & ~np.isin(points.timers, ("host", "paced"))
    order = np.flatnonzero(is_known)[np.argsort(setups[is_known], kind="stable")]
    x, y = (np.diff(each[order])[np.diff(setups[order]) == 0] for each in (clock, points.logs))
    is_level = abs(y + x / 2) < abs(x) / 2 + CLOCK_SLACK
    power = clocks.power_of_the_clock(x[is_level], y[is_level])
    own = np.unique(setups[order], return_inverse=True)[1]
    logs, means = points.logs.copy(), np.bincount(own, clock[order]) / np.bincount(own)
    logs[order] -= power * (clock[order] - means[own])
    return points._replace(logs=logs)


def _numbered(values: Iterable[Hashable]) -> Indices:
    numbers = defaultdict[Hashable, int](itertools.count().__next__)
    return np.array([numbers[each] for each in values], int)
