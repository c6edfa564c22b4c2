"""Which of the selected rows a commit still lacks."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from asv import util
from asv.results import Results, get_filename

from machmeter.asv_glue import records
from machmeter.asv_glue.project import Commit
from machmeter.asv_glue.selection import AsvRow, rows_of, selected_rows
from machmeter.errors import BadInput


class Ledger:
    """What one machine's stored results hold of the rows that `patterns` select."""

    def __init__(
        self,
        results_dir: Path,
        machine: str,
        environments: Sequence[str],
        benchmarks: Mapping[str, Any],
        patterns: Sequence[str],
    ) -> None:
        self._results_dir, self._machine = results_dir, machine
        self._environments, self._benchmarks = environments, benchmarks
        self._rows = selected_rows(benchmarks, patterns)
        if not self._rows:
            raise BadInput(f"no benchmark matches {' or '.join(patterns)}")

    def missing(self, commit: Commit) -> list[AsvRow]:
        """A failed or skipped row is not missing: it would only fail or skip again."""
        stored = [self._values(commit, environment) for environment in self._environments]
        return [row for row in self._rows if any(row not in values for values in stored)]

    def failed(self, commit: Commit) -> int:
        stored = [self._values(commit, environment) for environment in self._environments]
        return sum(values.get(row, 0) is None for values in stored for row in self._rows)

    def _values(self, commit: Commit, environment: str) -> dict[AsvRow, float | None]:
        path = self._results_dir / get_filename(self._machine, commit.hash, environment)
        if not path.exists():
            return {}
        try:
            result = Results.load(str(path))
        except util.UserError:
            raise BadInput(f"{path} is damaged; move it away, and run its commit again") from None
        file = self._results_dir / "records" / self._machine / f"{commit.short}.jsonl"
        skipped = {
            records.key_of(record)
            for record in (records.read(file) if file.exists() else ())
            if (record["status"], record["environment"]) == ("skipped", environment)
        }
        values = {}
        for name in result.get_result_keys(self._benchmarks):  # of today's version only
            params = result.get_result_params(name)
            for row, value in zip(
                rows_of(name, params), result.get_result_value(name, params), strict=True
            ):
                # asv stores NaN both for a skipped row and for one that was not selected.
                if value is None or not math.isnan(value) or row.key is None or row.key in skipped:
                    values[row] = value
        return values
