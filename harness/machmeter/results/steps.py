"""Finds the steps in one row's figures. docs/guides/overview.md gives the rule."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from machmeter.results.compare import DEVIATION_SECONDS, THRESHOLD, least_change
from machmeter.results.levels import Array, Indices, Levels, unbridged, unspanned
from machmeter.results.points import Points
from machmeter.results.record import SINGLE_CALLS

Noises = Mapping[str, float]

# A step must be this many standard errors high. A history has only one newest point to be
# misled by, and hundreds of older ones.
STANDARD_ERRORS, STANDARD_ERRORS_IF_NEWEST = 4.2, 3.2
PENALTY = 8  # in units of variance, for each step that ruptures proposes
NEARLY_AS_LIKELY = 4  # in those units; a step may be at any place that fits it this much less well
WINDOW = 500  # ruptures' search is quadratic in the length of a stretch with no step
LEAST_NOISE = 1e-4
# These are each timer's deviations between processes. They hold until a series refutes them.
USUAL_NOISE: Noises = {
    **dict.fromkeys(("graph", SINGLE_CALLS, "trace", "stream"), 0.0025),
    "paced": 0.02,  # the host clock, against a fixed piece of Python
    "host": 0.08,
    "count": LEAST_NOISE,
}
FEWEST_POOLED_JUMPS, FEWEST_POOLED_ROWS = 3, 10


class Step(NamedTuple):
    at: int
    """The first place after it, most likely. That may be any from `earliest` to `latest`."""
    earliest: int
    latest: int
    size: float
    """The logarithm of the ratio, within setups if any spans the step."""
    error: float
    levelled: Array
    """Each point's logarithm without its setup's offset, or NaN if it had no say."""


class Steps(NamedTuple):
    within: list[Step]
    """The same setups measured both sides of these."""
    across: list[Step]
    """These come with a change of setup."""
    unseen: list[int]
    """No step was found at these places, but a setup's offset could have cancelled one."""
    noise: float
    """The newest timer's deviation between processes, as a share of the figure."""
    least_visible: float
    """A rise of this share at the newest place would be found about every time."""


def usual_noise(rows: Iterable[Points]) -> Noises:
    """A short series cannot show that its machine is noisy, but many of them together can."""
    seen = defaultdict(list)
    for points in rows:
        parts = _parts(points.setups, points.timers == points.timers[-1])
        if len(jumps := _jumps(points.logs[each] for each in parts)) >= FEWEST_POOLED_JUMPS:
            seen[points.timers[-1]].append(np.median(jumps))
    pooled = {t: np.median(each) for t, each in seen.items() if len(each) >= FEWEST_POOLED_ROWS}
    return {timer: max(least, float(pooled.get(timer, 0))) for timer, least in USUAL_NOISE.items()}


def find_steps(points: Points, usual: Noises = USUAL_NOISE, threshold: float = THRESHOLD) -> Steps:
    """Compares like with like, and then searches what is left where the setup changed."""
    places, blind = points.places, unbridged(points.places, points.setups)
    found, noise = _search(points, usual, threshold)
    within = [step for step in found if not blind[step.earliest : step.latest + 1].any()]
    left = points.logs - sum(step.size * (places >= step.at) for step in within)

    # A commit that was measured again must not hide what a new library or driver did.
    oldest = points.conditions[np.searchsorted(places, places)]
    is_kept = points.conditions == oldest
    kept = points._replace(logs=left).only(is_kept)
    is_open = blind | unspanned(kept.places, kept.conditions)
    across, peers = [], (points.setups == points.setups[-1]).sum()
    if is_open.any():
        gpus = kept.gpus.copy()
        for first in np.searchsorted(kept.places, np.flatnonzero(is_open)):
            if gpus[first] not in gpus[:first]:  # for want of an offset, it is given none
                gpus[gpus == gpus[first]] = gpus[first - 1]
        merged = kept._replace(gpus=gpus, conditions=0 * gpus)
        found, scatter = _search(merged, usual, threshold, is_open)
        for step in found:
            (levelled := np.full(len(places), np.nan))[is_kept] = step.levelled
            across.append(step._replace(levelled=levelled))
        if is_open[-1]:
            noise, peers = scatter, (gpus == gpus[-1]).sum()
    error = noise * math.sqrt(max(peers, 2) / max(peers - 1, 1))
    least = math.expm1(least_change(STANDARD_ERRORS_IF_NEWEST * error, threshold) + 2 * error)
    shown = {at for step in across for at in range(step.earliest, step.latest + 1)}
    return Steps(within, across, sorted({*np.flatnonzero(blind).tolist()} - shown), noise, least)


def least_between(noise: float) -> float:
    """Two single points differ if their logarithms are this far apart."""
    return least_change(STANDARD_ERRORS_IF_NEWEST * math.sqrt(2) * noise)


def _search(
    points: Points, usual: Noises, threshold: float, is_open: NDArray[np.bool_] | None = None
) -> tuple[list[Step], float]:
    """Each point has a process of its own, so their scatter is the noise between processes."""
    places, timers, noise = points.places, points.timers, np.empty(len(points.logs))
    proposed = {*places[1:][timers[1:] != timers[:-1]].tolist()}
    for timer in np.unique(timers):
        parts = _parts(points.setups, timers == timer)
        launch_gap = DEVIATION_SECONDS.get(timer, 0) / math.exp(points.logs[parts[0][0]])
        starts, noise[timers == timer] = _propose(points.logs, parts, max(usual[timer], launch_gap))
        proposed |= {*places[starts].tolist()}
    closed = np.zeros(places[-1] + 1) if is_open is None else np.where(is_open, 0, -np.inf)
    closed[0], levels = -np.inf, Levels(places, points.setups, points.logs, noise)

    def needed(cuts: Indices, errors: Array) -> Array:
        errors = errors * np.where(cuts == places[-1], STANDARD_ERRORS_IF_NEWEST, STANDARD_ERRORS)
        return np.array([least_change(each, threshold) for each in errors.tolist()])

    # One setup's points place a step only roughly, and may miss one that all of them show.
    cuts, seen = [each for each in sorted(proposed) if not closed[each]], []
    while (cuts := levels.pruned(cuts, needed)) not in seen:
        seen.append(cuts.copy())
        for index in range(len(cuts)):
            cuts[index] = int((levels.gains_of_moving(cuts, index) + closed).argmax())
        if (gains := levels.gains(cuts) + closed).max() > PENALTY:
            cuts = sorted({*cuts, int(gains.argmax())})
    steps, levelled = [], levels.without_offsets(cuts)
    for index, (at, size, error) in enumerate(zip(cuts, *levels.fit(cuts), strict=True)):
        gains = levels.gains_of_moving(cuts, index) + closed
        likely = np.flatnonzero(gains >= gains[at] - NEARLY_AS_LIKELY).tolist()
        steps.append(Step(at, likely[0], likely[-1], float(size), float(error), levelled))
    return steps, float(noise[-1])


def _parts(setups: Indices, is_chosen: NDArray[np.bool_]) -> list[Indices]:
    """The chosen points of each setup."""
    chosen = np.flatnonzero(is_chosen)[np.argsort(setups[is_chosen], kind="stable")]
    return np.split(chosen, np.flatnonzero(np.diff(setups[chosen])) + 1)


def _jumps(parts: Iterable[Array]) -> Array:
    """They are scaled so that their median is the deviation of normal noise."""
    return abs(np.concatenate([each[1:] - each[:-1] for each in parts])) / (0.6745 * math.sqrt(2))


def _propose(logs: Array, parts: Sequence[Indices], usual: float) -> tuple[list[int], float]:
    """Returns the points that begin a level within their setup, and the noise about the levels."""
    # The median passes over the steps, and the padding keeps it so where there are few points.
    jumps = np.append(_jumps(logs[each] for each in parts), [usual] * 3)
    noise = max(float(np.median(jumps)), LEAST_NOISE)
    for _ in range(2):
        split = [list(_stretches(logs, part, noise)) for part in parts]
        noise = _noise_about([logs[each] for part in split for each in part], usual)
    return [int(each[0]) for part in split for each in part[1:]], noise


def _stretches(logs: Array, part: Indices, noise: float) -> Iterator[Indices]:
    for window in (part[start : start + WINDOW] for start in range(0, len(part), WINDOW)):
        scaled = (logs[window] - logs[window].mean()) / noise
        if scaled @ scaled <= PENALTY:
            yield window
        elif len(window) == 2:
            yield from np.split(window, 2)
        else:
            from ruptures import KernelCPD  # it takes over a second, and a first run needs none

            ends = KernelCPD(kernel="linear", min_size=1).fit(scaled).predict(pen=PENALTY)
            yield from np.split(window, ends[:-1])


def _noise_about(stretches: Sequence[Array], usual: float) -> float:
    if not (freedom := sum(len(each) - 1 for each in stretches)):
        return usual
    squares = sum(float(each.var()) * len(each) for each in stretches)
    seen, at_most = math.sqrt(squares / freedom), math.sqrt(squares / _low_chi_square(freedom))
    return max(seen, min(usual, at_most), LEAST_NOISE)


@functools.cache
def _low_chi_square(freedom: int) -> float:
    from scipy import special  # scipy.stats takes three times as long to import

    return float(special.chdtri(freedom, 0.95))
