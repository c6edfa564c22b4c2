"""Turns stored seconds into rates, shares of the measured ceiling and ratios to the vendor."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Self

from machmeter.asv_glue.selection import SUFFIX
from machmeter.report.history import Point, Series, Track
from machmeter.report.rows import StoredRow

CEILINGS = "ceilings."
DISTURBANCES = frozenset({"throttled", "shared"})
OTHER_TIMER = "not the vendor's timer"


@dataclass
class Ceilings:
    bytes_per_second: float | None = None
    flops_per_second: dict[str, float] = field(default_factory=dict)

    @classmethod
    def by_card(cls, track: Track) -> dict[str, Self]:
        """The best ever stored for each model of card: a slow library must not lower its roof."""
        found: dict[str, Self] = {}
        for series, model, seconds in _times(track, _is_ceiling):
            found.setdefault(model, cls())._raise(series, seconds)
        # A cold copy shows what the memory can do, but not that it can do no more.
        for series, model, seconds in _times(track, _is_cold_copy):
            if model in found and found[model].bytes_per_second:
                found[model]._raise(series, seconds)
        return found

    def least_seconds(self, series: Series) -> float | None:
        """The roofline: the scarcer resource sets the time."""
        flops, precision = series.work["flops"], series.work["precision"]
        if not self.bytes_per_second or (flops and precision not in self.flops_per_second):
            return None
        computing = flops / self.flops_per_second[precision] if flops else 0
        return float(max(computing, series.work["bytes"] / self.bytes_per_second))

    def _raise(self, series: Series, seconds: float) -> None:
        if flops := series.work["flops"]:
            precision = series.work["precision"]
            best = self.flops_per_second.get(precision, 0)
            self.flops_per_second[precision] = max(best, flops / seconds)
        else:
            self.bytes_per_second = max(self.bytes_per_second or 0, series.work["bytes"] / seconds)


def _times(track: Track, wanted: Callable[[Series], bool]) -> Iterator[tuple[Series, str, float]]:
    for series in track.series.values():
        if series.work and wanted(series):
            yield from ((series, model_of(p), p.seconds) for p in series.points if p.seconds)


def _is_ceiling(series: Series) -> bool:
    return series.key[0].startswith(CEILINGS)


def _is_cold_copy(series: Series) -> bool:
    return series.work["cache"] == "cold" and not series.work["flops"] and not is_overhead(series)


def model_of(point: Point) -> str:
    return point.versions.get("gpu", "")


class Rater:
    def __init__(self, track: Track) -> None:
        self.track = track
        self.ceilings = Ceilings.by_card(track)
        self.places = {commit.hash: place for place, commit in enumerate(track.commits)}

    def rows(
        self, series: Series, *, history: bool = False, commit: str = ""
    ) -> Iterator[StoredRow]:
        """The newest point, or every point, or that of one commit."""
        pairs = list(zip(series.points, series.changes(), strict=True))
        if commit:
            pairs = [pair for pair in pairs if pair[0].commit.hash == commit]
        vendor = self.vendor_of(series)
        beside = {each.commit.hash: each for each in vendor.points} if vendor else {}
        for point, changes in pairs if history else pairs[-1:]:
            yardstick = beside.get(point.commit.hash)
            if vendor and not yardstick and not history:  # a run may have selected this row alone
                yardstick = self._nearest(vendor, point)
            yield self._row(series, point, changes, yardstick)

    def vendor_of(self, series: Series) -> Series | None:
        benchmark, case, _ = series.key
        return self.track.series.get((benchmark, case, series.work.get("vendor", "torch")))

    def _nearest(self, series: Series, to: Point) -> Point:
        place = self.places[to.commit.hash]
        return min(series.points, key=lambda each: abs(self.places[each.commit.hash] - place))

    def _row(
        self, series: Series, point: Point, changes: tuple[str, ...], vendor: Point | None
    ) -> StoredRow:
        (benchmark, case, implementation), work = series.key, series.work
        seconds, flags = point.seconds, point.flags
        spread = tflops = gb_per_s = share = ratio = None
        if seconds and point.quartiles:
            spread = (point.quartiles[1] - point.quartiles[0]) / 2 / seconds
        if seconds and work and not is_overhead(series):
            tflops, gb_per_s = work["flops"] / seconds / 1e12 or None, work["bytes"] / seconds / 1e9
            ceilings = self.ceilings.get(model_of(point)) if work["device"] == "cuda" else None
            if ceilings and (least := ceilings.least_seconds(series)):
                share = least / seconds
        if seconds and vendor and vendor.seconds and _comparable(point, vendor):
            ratio = vendor.seconds / seconds
            flags += (OTHER_TIMER,) * (point.method != vendor.method)
        return StoredRow(
            operation=work.get("operation", ""),
            case=case,
            implementation=implementation,
            device=work.get("device", ""),
            cache=work.get("cache", ""),
            status=point.status,
            seconds=seconds,
            spread=spread,
            tflops=tflops,
            gb_per_s=gb_per_s,
            ceiling_share=share,
            vendor_ratio=ratio,
            error=point.error,
            method=point.method,
            flags=flags,
            message=point.message,
            details=point.details,
            benchmark=benchmark.removesuffix(SUFFIX),
            machine=self.track.machine,
            environment=self.track.environment,
            commit=point.commit.hash,
            subject=point.commit.subject,
            card=point.card,
            changes=changes,
        )


def is_overhead(series: Series) -> bool:
    # Records from before the field was stored have only the family's name to go by.
    by_name = series.key[0].startswith(("overhead.", "plan_cache."))
    return bool(series.work.get("overhead", by_name))


def _comparable(one: Point, other: Point) -> bool:
    same_clock = (one.method == "host") == (other.method == "host")
    return same_clock and (one.version, one.versions) == (other.version, other.versions)
