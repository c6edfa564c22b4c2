"""Decides whether two commits differ. Each process counts once, as its samples share a bias."""

import math
import statistics
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from machmeter.core import SAMPLES, Method
from machmeter.results.record import SINGLE_CALLS

THRESHOLD = 0.01  # the change in a GPU's time that we look for, unless told otherwise
HOST_THRESHOLD = 0.05
FEWEST_PROCESSES = 2
WIDEST = 700  # two processes can give an interval whose end would overflow as a ratio
# With these timers a call moves this much from one process to the next. A few processes may agree
# better by chance, which Welch's test would take for precision.
DEVIATION_SECONDS: dict[str | None, float] = {"trace": 1.5e-8, "stream": 5e-8, SINGLE_CALLS: 5e-8}


@dataclass(frozen=True)
class Verdict:
    outcome: Literal["slower", "faster", "same", "unsure"]
    change: float
    """0.01 means that the head takes 1% longer."""
    interval: tuple[float, float]


def process_medians(samples: Sequence[float]) -> list[float]:
    """Returns one figure for each round, from a series' samples as asv stores them."""
    if not samples or len(samples) % SAMPLES:
        raise ValueError(f"{len(samples)} samples are not whole rounds of {SAMPLES}")
    return [statistics.median(samples[i : i + SAMPLES]) for i in range(0, len(samples), SAMPLES)]


def variation(times: Sequence[float]) -> float:
    """The coefficient of variation."""
    return statistics.stdev(times) / statistics.fmean(times)


def least_change(noise: float, threshold: float = THRESHOLD) -> float:
    """A time is slower or faster once it has moved by more than this, in the gate or the history.

    `noise` is the most that chance is thought to move it. The line is at half the threshold, since
    half of all changes of just that size would fall short of the threshold itself.
    """
    return max(noise, threshold / 2)


def judge(
    base: Sequence[float],
    head: Sequence[float],
    threshold: float = THRESHOLD,
    method: Method = "graph",
    confidence: float = 0.99,
    doubt: float = 0,
) -> Verdict:
    """Look for a change of `threshold` between two lists of seconds, one figure a process.

    `doubt` widens the interval, for a bias that may be there.
    """
    from scipy import stats  # it takes a second, and not every importer judges

    before, after = [math.log(t) for t in base], [math.log(t) for t in head]
    change = math.expm1(statistics.fmean(after) - statistics.fmean(before))
    if min(len(base), len(head)) < FEWEST_PROCESSES:
        return Verdict("unsure", change, (-1, math.inf))
    low = high = change
    if statistics.variance(before) or statistics.variance(after):
        # SciPy warns of a side whose times are all equal, as a timer's resolution can make them.
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            welch = stats.ttest_ind(after, before, equal_var=False)
        low, high = (math.expm1(min(end, WIDEST)) for end in welch.confidence_interval(confidence))
    if deviation := DEVIATION_SECONDS.get(method):
        # This is half the interval for processes that vary as much as that timer's do.
        error = deviation * math.sqrt(1 / len(base) + 1 / len(head))
        _, seconds = stats.t.interval(confidence, len(base) + len(head) - 2, scale=error)
        margin = float(seconds) / statistics.fmean(base)
        low, high = min(low, change - margin), max(high, change + margin)
    low, high = low - doubt, high + doubt
    if abs(change) > least_change(change - low if change > 0 else high - change, threshold):
        return Verdict("slower" if change > 0 else "faster", change, (low, high))
    return Verdict("same" if max(-low, high) < threshold else "unsure", change, (low, high))
