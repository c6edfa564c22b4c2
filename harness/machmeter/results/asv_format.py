"""The form of asv's result files, each of which is for one machine, commit and environment."""

import math
from dataclasses import dataclass
from typing import Any, Self

from machmeter.results.rows import RowName, rows_of

METHOD_AXIS = "timing method"  # asv stores it among the versions, and draws a line for each
BUILD_ERROR = "build_error"  # our own key in the header of a commit that did not build
BY_ROW = ("result", "samples", "stats_")  # these columns hold a list, with an item for each row
SKIPPED: dict[str, Any] = {"result": math.nan}  # asv stores the same for a row that is not selected
Columns = dict[str, Any]


@dataclass
class AsvFile:
    header: dict[str, Any]
    benchmarks: dict[str, Columns]
    """The columns that hold for a whole benchmark, such as `version` and `params`."""
    rows: dict[RowName, Columns]

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        file = cls({name: each for name, each in stored.items() if name != "results"}, {}, {})
        for benchmark, values in stored["results"].items():
            columns = dict(zip(stored["result_columns"], values, strict=False))
            by_row = {each: columns.pop(each) for each in [*columns] if each.startswith(BY_ROW)}
            undated = {"version": None, "started_at": 0}  # as `asv update` leaves an old file
            file.benchmarks[benchmark] = columns | {
                n: columns.get(n) or undated[n] for n in undated
            }
            for index, row in enumerate(rows_of(benchmark, columns["params"])):
                file.rows[row] = {each: cells and cells[index] for each, cells in by_row.items()}
        return file

    def to_json(self) -> dict[str, Any]:
        results = {}
        for benchmark, columns in sorted(self.benchmarks.items()):
            rows = [self.rows.get(row, SKIPPED) for row in rows_of(benchmark, columns["params"])]
            results[benchmark] = [
                _column(rows, each) if each.startswith(BY_ROW) else columns.get(each)
                for each in self.header["result_columns"]
            ]
        return self.header | {"results": results}

    @property
    def place(self) -> tuple[str, str, str]:
        """Its machine, its commit and its environment."""
        return self.header["params"]["machine"], self.header["commit_hash"], self.header["env_name"]

    @property
    def versions(self) -> dict[str, str]:
        return {name: v for name, v in self.header["requirements"].items() if name != METHOD_AXIS}


def is_skipped(cells: Columns) -> bool:
    return isinstance(value := cells["result"], float) and math.isnan(value)


def joined(older: Columns, newer: Columns) -> Columns:
    """A benchmark's description with the labels of both, unless it has become another."""
    if older["version"] != newer["version"] or len(older["params"]) != len(newer["params"]):
        return newer
    axes = zip(newer["params"], older["params"], strict=True)
    return newer | {"params": [[*dict.fromkeys(a + b)] for a, b in axes]}


def _column(rows: list[Columns], name: str) -> list[Any] | None:
    cells = [row.get(name) for row in rows]
    return cells if any(cell is not None for cell in cells) else None  # as asv writes it
