"""Draws each GPU row's host time and extra memory in asv's pages, beside its device time.

They come from the records, so no row is measured again and the stored results gain no series.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from asv.graph import GraphSet

from machmeter.results.history import Track
from machmeter.results.record import Record
from machmeter.results.rows import SUFFIX, rows_of

UNITS = {"host_seconds": "seconds", "extra_bytes": "bytes"}


def add_cost_graphs(
    html_dir: str, tracks: Sequence[Track], benchmarks: Any, graphs: Any, revisions: dict[str, int]
) -> None:
    # A graph does not name its environment, but the time that it shows picks out the record.
    recorded: dict[object, dict[object, Record]] = defaultdict(dict)
    for track in tracks:
        for key, series in track.series.items():
            for record in (each for each in series if each.extra_bytes is not None):
                recorded[track.machine, key][revisions[record.commit], record.seconds] = record
    costs = GraphSet()
    for name in [each for each in benchmarks if each.endswith(SUFFIX)]:
        keys = [row.key for row in rows_of(name, benchmarks[name]["params"])]
        for graph in graphs.get_graph_group(name):
            rows = [recorded.get((graph.params["machine"], key), {}) for key in keys]
            for field, unit in UNITS.items() if any(rows) else ():
                cost = f"{name.removesuffix(SUFFIX)}.track_{field}"
                if not graphs.get_graph_group(cost):  # the class may have a benchmark of that name
                    benchmarks[cost] = benchmarks[name] | {"name": cost, "unit": unit}
                    _draw(costs.get_graph(cost, graph.params), graph, rows, field)
    costs.save(html_dir)
    for summary in costs.get_summary_graphs():
        summary.save(html_dir)


def _draw(cost: Any, times: Any, rows: Sequence[dict[object, Record]], field: str) -> None:
    for revision, points in times.data_points.items():
        for point in points:
            records = (row.get((revision, time)) for row, time in zip(rows, point, strict=True))
            cost.add_data_point(revision, [getattr(each, field, None) for each in records])
