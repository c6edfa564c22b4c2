"""Reads and writes a folder of results. docs/reference/results.md describes its files.

asv's result files hold the value that stands for each row. machmeter's records hold what asv has
no place for: the whole case, the timing method, the GPU's state and the cause of a failure.
"""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from machmeter.core.errors import BadInput
from machmeter.results.files import write_atomically
from machmeter.results.record import Record
from machmeter.results.rows import RowName, rows_of

# The plugin sets these for the processes that asv starts.
FOLDER_VARIABLE = "MACHMETER_RESULTS"
VERSIONS_VARIABLE = "MACHMETER_VERSIONS"
METHOD_AXIS = "timing method"  # asv stores it among the versions, and draws a line for each
Columns = dict[str, Any]
BY_ROW = ("result", "samples", "stats_")  # these columns hold a list, with an item for each row


@dataclass
class ResultFile:
    """asv's results for one machine, commit and environment."""

    name: Path
    """The path within the folder of results."""
    header: dict[str, Any]
    benchmarks: dict[str, Columns]
    """The columns that hold for a whole benchmark, such as `version` and `params`."""
    rows: dict[RowName, Columns]

    @property
    def machine(self) -> str:
        return str(self.header["params"]["machine"])

    @property
    def commit(self) -> str:
        return str(self.header["commit_hash"])

    @property
    def environment(self) -> str:
        return str(self.header["env_name"])

    @property
    def versions(self) -> dict[str, str]:
        return {name: v for name, v in self.header["requirements"].items() if name != METHOD_AXIS}


class Store:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)

    def benchmarks(self) -> dict[str, Any]:
        """asv's description of each benchmark, by name."""
        listed = _read_json(self.folder / "benchmarks.json")
        return {name: each for name, each in listed.items() if name != "version"}

    def descriptions(self) -> list[Path]:
        """The names of the files that describe the benchmarks and the machines."""
        return self._names("benchmarks.json") + self._names("*/machine.json")

    def result_names(self, commit: str = "") -> list[Path]:
        names = self._names(f"*/{commit[:8]}*.json")
        return [name for name in names if name.name != "machine.json"]

    def record_names(self, commit: str = "") -> list[Path]:
        return self._names(f"records/*/{commit[:8]}*.jsonl")

    def read_result(self, name: Path) -> ResultFile:
        header = _read_json(self.folder / name)
        result = ResultFile(name, header, {}, {})
        for benchmark, values in header.pop("results").items():
            columns = dict(zip(header["result_columns"], values, strict=False))
            by_row = {each: columns.pop(each) for each in [*columns] if each.startswith(BY_ROW)}
            result.benchmarks[benchmark] = columns
            for index, row in enumerate(rows_of(benchmark, columns["params"])):
                result.rows[row] = {each: cells and cells[index] for each, cells in by_row.items()}
        return result

    def readable_results(self) -> Iterator[ResultFile]:
        """A damaged file is passed over with a warning, as asv does."""
        for name in self.result_names():
            try:
                yield self.read_result(name)
            except BadInput as damage:
                print(f"machmeter: {damage}", file=sys.stderr)

    def write_result(self, result: ResultFile) -> None:
        results, unselected = {}, {"result": float("nan")}
        for benchmark, columns in result.benchmarks.items():
            rows = [result.rows.get(r, unselected) for r in rows_of(benchmark, columns["params"])]
            results[benchmark] = [
                [row.get(each) for row in rows] if each.startswith(BY_ROW) else columns.get(each)
                for each in result.header["result_columns"]
            ]
        self.write(result.name, json.dumps(result.header | {"results": results}).encode())

    def records(self, names: Iterable[Path]) -> Iterator[Record]:
        """They come in the order of writing."""
        for name in names:
            yield from _parse(self.read(name), self.folder / name)

    def follow(self) -> Callable[[], Iterator[Record]]:
        """Returns a function that gives the records appended since it was last called."""
        offsets = {name: (self.folder / name).stat().st_size for name in self.record_names()}

        def arrivals() -> Iterator[Record]:
            for name in self.record_names():
                if (self.folder / name).stat().st_size > (start := offsets.get(name, 0)):
                    whole, newline, _ = self.read(name)[start:].rpartition(b"\n")
                    offsets[name] = start + len(whole + newline)
                    yield from _parse(whole, self.folder / name)

        return arrivals

    def append(self, record: Record) -> None:
        # The name does not end in .json, or asv would try to load it as a result file.
        path = self.folder / "records" / record.host / f"{record.commit[:8]}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record.to_json()) + "\n")

    def read(self, name: Path) -> bytes:
        """A file that does not exist is empty."""
        return path.read_bytes() if (path := self.folder / name).exists() else b""

    def write(self, name: Path, content: bytes) -> None:
        if content != self.read(name):
            write_atomically(self.folder / name, content)

    def _names(self, pattern: str) -> list[Path]:
        return sorted(path.relative_to(self.folder) for path in self.folder.glob(pattern))


def _parse(lines: bytes, path: Path) -> Iterator[Record]:
    """A line that a killed process left unfinished is passed over with a warning."""
    for number, line in enumerate(lines.splitlines(), 1):
        try:
            yield Record.from_json(json.loads(line))
        except ValueError:
            if line.strip():
                print(f"machmeter: passing over {path}, line {number}: damaged", file=sys.stderr)


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError:
        raise BadInput(f"{path} is damaged; move it away, and run its commit again") from None
