"""Makes asv merge what it has measured into the stored results, in place of overwriting them.

asv rewrites a commit's whole file from what it loaded earlier. That would undo a pull made in the
meantime, and drop every row that the suite no longer lists.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from asv import util
from asv.machine import Machine
from asv.results import Results

from machmeter.core.errors import BadInput
from machmeter.results.files import replacing
from machmeter.results.merge import merge_into
from machmeter.results.rows import RowName, rows_of
from machmeter.results.store import MACHINE_VARIABLE, Store

_write_json, _load_machine = util.write_json, Machine.load
_add_result, _remove_result, _save = Results.add_result, Results.remove_result, Results.save
_failed: set[tuple[str, RowName]] = set()  # in this command, by result file


def install() -> None:
    util.write_json, Machine.load = _write_json_atomically, _load_and_announce_machine
    Results.add_result, Results.remove_result = _add_and_note, _remove_and_note
    Results.save, Results.rm = _save_by_merging, _remove_all


@contextmanager
def in_one_line() -> Iterator[None]:
    """asv prints its own kind of error without a traceback."""
    try:
        yield
    except (BadInput, OSError) as error:
        raise util.UserError(str(error)) from None


def _write_json_atomically(path: str, *arguments: Any, **options: Any) -> None:
    with in_one_line(), replacing(Path(path).resolve()) as partial:
        _write_json(str(partial), *arguments, **options)


def _load_and_announce_machine(*arguments: Any, **options: Any) -> Any:
    machine = _load_machine(*arguments, **options)
    os.environ[MACHINE_VARIABLE] = machine.machine
    return machine


def _noted(results: Any, what: str) -> set[Any]:
    noted: set[Any] = vars(results).setdefault(f"machmeter_{what}", set())
    return noted


def _add_and_note(
    results: Any, benchmark: Any, outcome: Any, *arguments: Any, **options: Any
) -> None:
    selected, values = options.get("selected_idx"), list(outcome.result)
    for index, row in enumerate(rows_of(benchmark["name"], benchmark["params"])):
        if selected is None or index in selected:
            _noted(results, "measured").add(row)
            if row.key and results._filename and values[index] is None:
                _failed.add((results._filename, row))
            if (results._filename, row) in _failed:  # a later round cannot make up for it
                values[index] = None
    _add_result(results, benchmark, outcome._replace(result=values), *arguments, **options)


def _remove_and_note(results: Any, benchmark: str) -> None:
    _remove_result(results, benchmark)
    _noted(results, "removed").add(benchmark)


def _remove_all(results: Any, folder: str) -> None:
    for benchmark in list(results.get_all_result_keys()):
        results.remove_result(benchmark)
    results.save(folder)


def _save_by_merging(results: Any, folder: str) -> None:
    measured, removed = _noted(results, "measured"), _noted(results, "removed")
    if not (measured or removed):  # a program has loaded them to save them elsewhere
        _save(results, folder)
        return
    store, name = Store(folder), Path(results._filename)
    with in_one_line(), tempfile.TemporaryDirectory() as scratch, store.locked():
        _save(results, scratch)
        new = Store(scratch).read_result(name)
        new.rows = {row: cells for row, cells in new.rows.items() if row in measured}
        store.note_removal(name, removed)
        merge_into(store, name, [new])
