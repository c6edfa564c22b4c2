"""Reads and writes a folder of results. docs/reference/results.md describes its files.

asv's result files hold the value that stands for each row. machmeter's records hold what asv has
no place for: the whole case, the timing method, the GPU's state and the cause of a failure.
"""

import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import jiter

from machmeter.core.errors import BadInput
from machmeter.results.files import write_atomically
from machmeter.results.record import Record, now
from machmeter.results.rows import RowName, rows_of

# The plugin sets these for the processes that asv starts.
FOLDER_VARIABLE = "MACHMETER_RESULTS"
MACHINE_VARIABLE = "MACHMETER_MACHINE"
VERSIONS_VARIABLE = "MACHMETER_VERSIONS"
METHOD_AXIS = "timing method"  # asv stores it among the versions, and draws a line for each
LISTING = Path("benchmarks.json")
RECORD_START = b'{"format": '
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
        listed = _read_json(self.folder / LISTING)
        return {name: each for name, each in listed.items() if name != "version"}

    def write_benchmarks(self, benchmarks: dict[str, Any]) -> None:
        listed = _read_json(self.folder / LISTING) | benchmarks
        self.write(LISTING, json.dumps(listed, indent=4, sort_keys=True).encode())

    def has_machine(self, name: str) -> bool:
        return (self.folder / name / "machine.json").exists()

    def locked(self) -> AbstractContextManager[object]:
        """Whoever changes a file holds this. Readers need not, as files change in one step."""
        self.folder.mkdir(parents=True, exist_ok=True)
        return filelock.FileLock(self.folder.resolve() / ".lock", is_singleton=True)

    def descriptions(self) -> list[Path]:
        """The names of the files that describe the benchmarks and the machines."""
        return self._names(LISTING.name) + self._names("*/machine.json")

    def result_names(self, commit: str = "") -> list[Path]:
        names = self._names(f"*/{commit[:8]}*.json")
        return [name for name in names if name.name != "machine.json"]

    def record_names(self, commit: str = "") -> list[Path]:
        if not commit:
            return self._names("records/*/*.jsonl")
        # A pattern would list every commit's file for each commit.
        names = (folder / f"{commit[:8]}.jsonl" for folder in self._names("records/*"))
        return [name for name in names if (self.folder / name).exists()]

    def log_names(self) -> list[Path]:
        """The names of all the files that only ever gain lines."""
        return self.record_names() + self._names("records/*/*.removed")

    def removals(self, name: Path) -> dict[str, str]:
        """When `asv rm` last took each benchmark out of a result file."""
        lines = map(json.loads, whole_lines(self.read(_removals_of(name))))
        return {each["benchmark"]: each["time"] for each in sorted(lines, key=lambda e: e["time"])}

    def note_removal(self, name: Path, benchmarks: Iterable[str]) -> None:
        for benchmark in sorted(benchmarks):
            self._append(_removals_of(name), {"time": now(), "benchmark": benchmark})

    def names_with_removals(self) -> set[Path]:
        logs = self._names("records/*/*.removed")
        return {Path(log.parent.name, f"{log.stem}.json") for log in logs}

    def names_with_wrong_answers(self) -> set[Path]:
        wrong = {name.stem for name in self.record_names() if b'"wrong"' in self.read(name)}
        return {name for name in self.result_names() if name.name[:8] in wrong}

    def damaged(self) -> dict[Path, BadInput]:
        found = {}
        for name in (*(descriptions := self.descriptions()), *self.result_names()):
            try:
                _read_json(self.folder / name) if name in descriptions else self.read_result(name)
            except BadInput as damage:
                found[name] = damage
        return found

    def read_result(self, name: Path) -> ResultFile:
        try:
            return self._read_result(name)
        except (KeyError, IndexError, TypeError, AttributeError):
            raise _damaged(self.folder / name) from None

    def _read_result(self, name: Path) -> ResultFile:
        header = _read_json(self.folder / name)
        result = ResultFile(name, header, {}, {})
        for benchmark, values in header.pop("results").items():
            columns = dict(zip(header["result_columns"], values, strict=False))
            by_row = {each: columns.pop(each) for each in [*columns] if each.startswith(BY_ROW)}
            result.benchmarks[benchmark] = columns
            for index, row in enumerate(rows_of(benchmark, columns["params"])):
                result.rows[row] = {each: cells and cells[index] for each, cells in by_row.items()}
        return result

    def readable_results(self, names: Iterable[Path] | None = None) -> Iterator[ResultFile]:
        """A damaged file is passed over with a warning, as asv does."""
        for name in self.result_names() if names is None else names:
            try:
                yield self.read_result(name)
            except BadInput as damage:
                print(f"machmeter: {damage}", file=sys.stderr)

    def write_result(self, result: ResultFile) -> None:
        results, unselected = {}, {"result": float("nan")}
        for benchmark, columns in sorted(result.benchmarks.items()):
            rows = [result.rows.get(r, unselected) for r in rows_of(benchmark, columns["params"])]
            results[benchmark] = [
                _column(rows, each) if each.startswith(BY_ROW) else columns.get(each)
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
        name = Path("records", record.machine or record.host, f"{record.commit[:8]}.jsonl")
        self._append(name, record.to_json())

    def _append(self, name: Path, fields: dict[str, Any]) -> None:
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        with self.locked(), path.open("a+b") as file:
            last = os.pread(file.fileno(), 1, max(file.tell() - 1, 0))
            unfinished = last not in (b"", b"\n")  # a killed process left half a line
            file.write(b"\n" * unfinished + json.dumps(fields).encode() + b"\n")

    def delete(self, name: Path) -> None:
        (self.folder / name).unlink(missing_ok=True)

    def read(self, name: Path) -> bytes:
        """A file that does not exist is empty."""
        return path.read_bytes() if (path := self.folder / name).exists() else b""

    def write(self, name: Path, content: bytes) -> None:
        if content != self.read(name):
            write_atomically(self.folder / name, content)

    def _names(self, pattern: str) -> list[Path]:
        return sorted(path.relative_to(self.folder) for path in self.folder.glob(pattern))


def whole_lines(content: bytes) -> Iterator[bytes]:
    """Leaves out what a killed process did not finish."""
    for _, line in _numbered_lines(content):
        with contextlib.suppress(ValueError):
            json.loads(line)
            yield line


def _numbered_lines(content: bytes) -> Iterator[tuple[int, bytes]]:
    """A record may have been written straight after half of another."""
    for number, line in enumerate(content.splitlines(), 1):
        first, *rest = line.split(RECORD_START)
        if first.strip():
            yield number, first
        for each in rest:
            yield number, RECORD_START + each


def _parse(content: bytes, path: Path) -> Iterator[Record]:
    for number, line in _numbered_lines(content):
        try:
            yield Record.from_json(_loads(line))
        except (ValueError, KeyError, TypeError):
            print(f"machmeter: passing over {path}, line {number}: damaged", file=sys.stderr)


def _column(rows: list[Columns], name: str) -> list[Any] | None:
    cells = [row.get(name) for row in rows]
    return cells if any(cell is not None for cell in cells) else None  # as asv writes it


def _removals_of(name: Path) -> Path:
    return Path("records", name.parent.name, f"{name.stem}.removed")


def _loads(content: bytes) -> Any:
    """jiter halves the time to read a history, but refuses a message with a lone surrogate."""
    return json.loads(content) if b"\\ud" in content else jiter.from_json(content)


def _read_json(path: Path) -> Any:
    try:
        return _loads(path.read_bytes())
    except ValueError:
        raise _damaged(path) from None


def _damaged(path: Path) -> BadInput:
    return BadInput(f"{path} is damaged; move it away, and pull or run its commit again")
