"""Rows of the suite, and the patterns by which asv selects them."""

import ast
import functools
import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from machmeter.errors import BadInput

CORE_SET = r"^(?!(upstream|workloads|cliffs)\.)"
SUFFIX = ".track_seconds"
Key = tuple[str, str, str]  # benchmark, case, implementation


class AsvRow(NamedTuple):
    benchmark: str
    labels: tuple[str, ...]
    """As asv stores them: the repr of each."""

    @property
    def name(self) -> str:
        """What `-b` is matched against."""
        return f"{self.benchmark}({', '.join(self.labels)})" if self.labels else self.benchmark

    @property
    def pattern(self) -> str:
        return f"^{re.escape(self.name)}$"

    @property
    def key(self) -> Key | None:
        """How records name it. None for a benchmark that is not machmeter's."""
        if not self.benchmark.endswith(SUFFIX) or len(self.labels) != 2:
            return None
        return self.benchmark, _text_of(self.labels[0]), _text_of(self.labels[1])


def checked_patterns(patterns: Sequence[str] | None) -> list[str]:
    for pattern in patterns or ():
        try:
            re.compile(pattern)
        except re.error as error:
            raise BadInput(f"-b {pattern!r} is not a regular expression: {error}") from None
    return list(patterns or [CORE_SET])


def load_benchmarks(results_dir: Path) -> dict[str, Any]:
    listed: dict[str, Any] = json.loads((results_dir / "benchmarks.json").read_bytes())
    del listed["version"]  # the file's own
    return listed


def rows_of(benchmark: str, params: Sequence[Sequence[str]]) -> Iterator[AsvRow]:
    return (AsvRow(benchmark, labels) for labels in itertools.product(*params))


def selected_rows(benchmarks: Mapping[str, Any], patterns: Sequence[str]) -> list[AsvRow]:
    compiled = list(map(re.compile, patterns))
    return [
        row
        for name, benchmark in benchmarks.items()
        for row in rows_of(name, benchmark["params"])
        if any(pattern.search(row.name) for pattern in compiled)
    ]


@functools.cache
def _text_of(label: str) -> str:
    return str(ast.literal_eval(label)) if label[:1] in "'\"" else label
